"""The segment detector's shipped network, and its filter, on real speech, music and noise."""

import re

import numpy as np
import pytest
from scipy.io import wavfile

import avflow
from avflow import Audio
from avflow_plugins import post

SAMPLE_RATE = 16000


@pytest.fixture(scope="module")
def read_clip(shared):
    """A function that returns the first seconds of a recording, at an RMS of 0.05."""

    def read(name, seconds):
        samples = avflow.open_audio(shared / "data" / name, 0, seconds).samples
        return 0.05 * samples / samples.std()

    return read


@pytest.fixture(scope="module")
def speech(read_clip):
    return read_clip("footage/dev/p17_1.mp4", 6)


@pytest.fixture(scope="module")
def noise(read_clip):
    return 0.1 * read_clip("noise/test/storm.opus", 10)


def measure_gains_db(estimate, reference):
    """Return the power ratio in each half second."""
    count = len(reference) // 8000
    powers = [np.square(x[: 8000 * count]).reshape(count, -1).sum(1) for x in (estimate, reference)]
    return 10 * np.log10(powers[0] / powers[1] + 1e-12)


def process_segments(mixture, estimate, denoised):
    inputs = {"mixture": mixture, "estimate": estimate, "speech": denoised}
    inputs = {name: Audio(samples, SAMPLE_RATE) for name, samples in inputs.items()}
    return post.apply_segments(**inputs, segments=post.detect_segments(**inputs)).samples


def synthesize_laugh(speech):
    """Return 2 s of the loudest vowel of `speech`, higher and five times a second."""
    center = np.convolve(speech**2, np.ones(1600), "same").argmax()
    bursts = []
    for sample_rate in range(26000, 21000, -500):
        vowel = Audio(speech[center - 1300 : center + 1300], sample_rate).resample(SAMPLE_RATE)
        bursts.append(np.pad(vowel.samples * np.hanning(len(vowel)), (0, 3200 - len(vowel))))
    return np.concatenate(bursts)


def test_intro_music_is_removed_evenly_or_kept(cli, read_clip, speech):
    music = read_clip("music/test/vibe_ace.opus", 11)[5 * SAMPLE_RATE :]
    wavfile.write("in.wav", SAMPLE_RATE, np.concatenate([music, speech]))

    result = cli("enhance", "in.wav", "-o", "out.wav", "-j1")

    assert re.search(r"music was removed at 0\.\d-[56]\.\d s;", result.err)
    output = avflow.open_audio("out.wav").samples
    assert np.ptp(measure_gains_db(output, music)[:11]) < 3
    assert measure_gains_db(output, music)[:11].max() < -50
    assert output[len(music) :] @ speech > 0.9 * speech @ speech

    assert cli("enhance", "in.wav", "-o", "out.wav", "-j1", "--keep=music").code == 0
    assert measure_gains_db(avflow.open_audio("out.wav").samples, music)[:11].min() > -1


def test_speech_over_music_is_unchanged(read_clip, speech):
    mixture = speech + read_clip("music/test/vibe_ace.opus", 6)

    assert process_segments(mixture, speech, speech) @ speech > 0.99 * speech @ speech


@pytest.mark.parametrize("sound", ["laugh", "words"])
def test_deleted_vocal_sound_is_restored_without_noise(read_clip, speech, noise, sound):
    deleted = synthesize_laugh(speech)
    if sound == "words":
        deleted = read_clip("footage/dev/p20_1.mp4", 2.8)[-2 * SAMPLE_RATE :]  # ends in a pause
    denoised = np.pad(speech, (0, 4 * SAMPLE_RATE))
    deleted = np.pad(deleted, (7 * SAMPLE_RATE, SAMPLE_RATE))

    restored = process_segments(denoised + deleted + noise, denoised, denoised) - denoised

    assert restored @ deleted > 0.9 * deleted @ deleted
    assert restored @ noise < 0.1 * noise @ noise


def test_speaker_removed_by_selector_is_not_restored(read_clip, speech, noise):
    target = np.pad(speech, (0, 4 * SAMPLE_RATE))
    interferer = np.pad(synthesize_laugh(speech), (7 * SAMPLE_RATE, SAMPLE_RATE))

    output = process_segments(target + interferer + noise, target, target + 0.3 * interferer)

    assert abs(output @ interferer) < 0.01 * interferer @ interferer


@pytest.mark.parametrize("name", ["coffee-shop", "storm", "train", "waves"])
def test_noise_is_one_background_segment(read_clip, name):
    mixture = Audio(read_clip(f"noise/test/{name}.opus", 10), SAMPLE_RATE)
    silence = Audio(0 * mixture.samples, SAMPLE_RATE)

    assert list(post.detect_segments(mixture, silence, silence)) == [("background", 0, mixture.end)]
