"""Several microphones in one track, and a separate recorder."""

from pathlib import Path

import numpy as np
import pytest
from scipy.signal import resample

from avflow import Audio
from avflow.demo.examples import create_example
from avflow.media.channels import detect_microphones
from avflow_plugins import metrics

SAMPLE_RATE = 16000


@pytest.mark.parametrize(
    ("setup", "expected"),
    [("stereo pair", [None]), ("lapel and camera", [0, 1]), ("two speakers", [0, 1])],
)
def test_detect_microphones_splits_only_independent_channels(write_media, setup, expected):
    first, second = (create_example(seed)["audio"].samples[:40000] for seed in (0, 1))
    noise = np.random.default_rng(0).normal(0, 0.02, (2, len(first)))
    channels = {
        "stereo pair": [first + noise[0], 0.3 * (np.roll(first, 9) + noise[1])],
        "lapel and camera": [first, 0.3 * first + noise[0]],
        "two speakers": [first, second],
    }[setup]
    write_media("in.wav", channels, SAMPLE_RATE, "pcm_s16le")

    assert detect_microphones(Path("in.wav"), 0) == expected


@pytest.fixture(scope="module")
def long_speech(bandpass):
    """41.6 s of speech below 4 kHz."""
    samples = np.concatenate([create_example(seed)["audio"].samples for seed in range(16)])
    return bandpass(samples, SAMPLE_RATE, 0, 4000)


@pytest.mark.parametrize(("head_start", "drift"), [(7.3, 200e-6), (-4.0, -80e-6)])
def test_recorder_audio_is_synchronized_with_camera(
    halving, write_media, read_samples, long_speech, head_start, drift
):
    reference = long_speech[10 * SAMPLE_RATE : 40 * SAMPLE_RATE]
    camera_noise = np.random.default_rng(0).normal(0, reference.std(), len(reference))
    write_media("camera.wav", [reference + camera_noise], SAMPLE_RATE, "pcm_f32le")
    recorded = long_speech[round((10 - head_start) * SAMPLE_RATE) :]
    recorded = resample(recorded, round(len(recorded) * (1 + drift)))
    write_media("recorder.wav", [recorded, -recorded], SAMPLE_RATE, "pcm_f32le")

    result = halving("camera.wav", "-o", "out.wav", "--sound=recorder.wav")

    output = read_samples("out.wav", SAMPLE_RATE)
    assert output.shape == (2, len(reference))
    assert ("misses 4.0 s" in result.err) == (head_start < 0)
    recorded_part = slice(5 * SAMPLE_RATE, None)
    estimate = Audio(output[0, recorded_part], SAMPLE_RATE)
    assert metrics.si_sdr(estimate, Audio(reference[recorded_part], SAMPLE_RATE)) > 15
    assert output[0, :SAMPLE_RATE].any()


@pytest.fixture
def unrelated_recording(write_media):
    noise = np.random.default_rng(0).normal(0, 0.1, (1, 5 * SAMPLE_RATE))
    return write_media("recorder.wav", noise, SAMPLE_RATE, "pcm_s16le")


def test_unrelated_recorder_audio_is_rejected(halving, clip, unrelated_recording):
    assert "does not match" in halving(clip, "-o", "out.mkv", "--sound", unrelated_recording).err


def test_recorder_file_is_never_overwritten(halving, clip, unrelated_recording):
    result = halving(clip, "-o", unrelated_recording, "--sound", unrelated_recording, "--overwrite")

    assert result.code == 2
    assert "inputs are never overwritten" in result.err
