"""Microphone selection, bleed removal, turn detection and leveling, against known sources."""

import numpy as np
import pytest
from scipy.signal import fftconvolve

from avflow import Features
from avflow.demo.examples import create_example
from avflow_plugins import post

SAMPLE_RATE = 16000
FRAME_RATE = 25
TURN_LENGTH = len(create_example(0)["audio"])


def create_speakers(speaker_count):
    """Return (speakers, time) samples in which the speakers take two turns each."""
    speakers = np.zeros((speaker_count, 2 * speaker_count, TURN_LENGTH))
    for turn_index in range(2 * speaker_count):
        speakers[turn_index % speaker_count, turn_index] = create_example(turn_index)[
            "audio"
        ].samples
    return speakers.reshape(speaker_count, -1)


def reverberate(samples, gain_db, seed=0):
    """Apply a delay of 4 ms, and reverberation of 0.3 s with half of the power."""
    length = round(0.3 * SAMPLE_RATE)
    tail = np.random.default_rng(seed).normal(size=length) * np.logspace(0, -3, length)
    response = np.concatenate([np.zeros(64), [1], tail / np.linalg.norm(tail)]) / np.sqrt(2)
    return 10 ** (gain_db / 20) * fftconvolve(samples, response)[: len(samples)]


def add_bleed(speakers, gain_db):
    others = speakers.sum(axis=0) - speakers
    return speakers + [reverberate(row, gain_db, seed) for seed, row in enumerate(others)]


def compute_powers(channels):
    frames = np.reshape(channels, (len(channels), -1, SAMPLE_RATE // FRAME_RATE))
    return Features(np.square(frames).mean(axis=2).T, FRAME_RATE)


def compute_snr_db(estimates, references):
    errors = np.square(estimates - references).sum(axis=-1)
    return 10 * np.log10(np.square(references).sum(axis=-1) / errors)


def select_microphones(channels):
    powers = compute_powers(channels)
    return post.select_microphones(powers, powers)


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("no bleed", [0, 1]),
        ("bleed", [0, 1]),
        ("low gain", [0, 1]),
        ("quiet speaker", [0, 1]),
        ("mix and lapels", [1, 2]),
        ("camera and lapels", [1, 2]),
        ("copies", [0]),
    ],
)
def test_selection_keeps_one_microphone_per_speaker(setup, expected):
    speakers = create_speakers(2)
    lapels = add_bleed(speakers, -15)
    channels = {
        "no bleed": speakers,
        "bleed": lapels,
        "low gain": lapels * [[1], [0.05]],
        "quiet speaker": add_bleed(speakers * [[1], [0.08]], -15),
        "mix and lapels": [speakers.sum(axis=0), *speakers],
        "camera and lapels": [reverberate(speakers.sum(axis=0), 6, seed=5), *lapels],
        "copies": [speakers.sum(axis=0)] * 2,
    }[setup]

    activity = select_microphones(channels)

    assert np.flatnonzero(activity.values.any(axis=0)).tolist() == expected


@pytest.mark.parametrize(("speaker_count", "shift"), [(2, 0), (3, 0), (2, TURN_LENGTH // 2)])
def test_bleed_removal_improves_every_microphone_by_10_db(speaker_count, shift):
    speakers = create_speakers(speaker_count)
    speakers[1] = np.roll(speakers[1], -shift)
    microphones = add_bleed(speakers, -12)

    isolated = post.remove_bleed(
        Features(microphones.T, SAMPLE_RATE), select_microphones(microphones)
    )

    improvement_db = compute_snr_db(isolated.values.T, speakers) - compute_snr_db(
        microphones, speakers
    )
    assert improvement_db.min() > 10


def test_bleed_removal_preserves_overlapped_speech_without_bleed():
    speakers = create_speakers(2)
    speakers[1] = np.roll(speakers[1], -TURN_LENGTH // 2)

    isolated = post.remove_bleed(Features(speakers.T, SAMPLE_RATE), select_microphones(speakers))

    assert compute_snr_db(isolated.values.T, speakers).min() > 30


def test_turn_detection_bridges_short_pauses_and_drops_clicks():
    powers = np.full((250, 1), 1e-6)
    powers[5:50] = powers[57:100] = powers[150:152] = powers[200:245] = 1

    turns = post.detect_turns(Features(powers, FRAME_RATE))

    assert [(turn.start, turn.end) for turn in turns] == [(0.2, 4.0), (8.0, 9.8)]


@pytest.mark.parametrize("channel_count", [1, 2])
def test_leveling_raises_quiet_speaker_to_loud_one(channel_count):
    speakers = create_speakers(2)
    turns = speakers.reshape(2, 4, -1)
    turns *= 0.04 / turns.sum(axis=0).std(axis=1, keepdims=True)
    attenuated = speakers * [[1], [10 ** (-22 / 20)]]
    powers = compute_powers(attenuated if channel_count == 2 else [attenuated.sum(axis=0)])

    gains = post.level_speakers(powers, powers).values

    leveled_energies = (compute_powers(attenuated).values * gains**2).sum(axis=0)
    errors_db = 10 * np.log10(leveled_energies / compute_powers(speakers).values.sum(axis=0))
    assert np.abs(errors_db).max() < 2


def test_leveling_leaves_silence_and_removed_noise_unamplified():
    speech = create_speakers(1)[0]
    residue = np.random.default_rng(0).normal(0, 0.003, len(speech))
    speech_power = compute_powers([speech, residue, 0 * speech])
    mixture_power = compute_powers([speech, 30 * residue, 0 * speech])

    gains = post.level_speakers(speech_power, mixture_power)

    np.testing.assert_allclose(gains.values, 1, atol=0.05)


def test_leveling_does_not_amplify_steady_noise_in_long_pause():
    speech = create_example(0)["audio"].samples
    samples = np.concatenate([speech, 0 * speech, speech])
    powers = compute_powers([samples + np.random.default_rng(0).normal(0, 0.003, len(samples))])

    gains = post.level_speakers(powers, powers)

    np.testing.assert_allclose(gains.values, 1, atol=0.05)
