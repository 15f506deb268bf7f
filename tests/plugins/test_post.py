"""The post-filter, on pure tones."""

import numpy as np
import pytest

from avflow import Audio
from avflow_plugins import post

TIMES = np.arange(32000) / 16000
SPEECH = np.sin(2 * np.pi * 300 * TIMES)
NOISE = np.sin(2 * np.pi * 5000 * TIMES)


def measure_gain(component, *, estimate, mixture):
    """Return the amplitude of `component` in the post-filter's output."""
    output = post.polish(Audio(estimate, 16000), Audio(mixture, 16000)).samples
    return output @ component / (component @ component)


def test_post_filter_partly_restores_attenuated_speech():
    gain = measure_gain(SPEECH, estimate=0.8 * SPEECH, mixture=SPEECH + NOISE)
    assert gain == pytest.approx(0.8 + 0.4 * 0.8**2 * 0.2, abs=0.005)


def test_post_filter_does_not_restore_loud_noise():
    gain = measure_gain(NOISE, estimate=0.8 * SPEECH, mixture=SPEECH + NOISE)
    assert gain == pytest.approx(0, abs=0.005)


@pytest.mark.parametrize(("component", "expected"), [(SPEECH, 1), (NOISE, 0.01)])
def test_post_filter_restores_residual_below_threshold(component, expected):
    gain = measure_gain(component, estimate=SPEECH, mixture=SPEECH + 0.01 * NOISE)
    assert gain == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize(
    ("frequency_hz", "high_pass_hz", "min_gain", "max_gain"),
    [(12, 50, 0, 0.1), (110, 50, 0.95, 1.05), (12, 0, 0.99, 1.01)],
)
def test_high_pass_removes_rumble_and_keeps_low_f0(frequency_hz, high_pass_hz, min_gain, max_gain):
    tone = Audio(np.sin(2 * np.pi * frequency_hz * np.arange(32000) / 16000), 16000)
    output = post.polish(tone, tone, high_pass_hz=high_pass_hz).samples
    assert min_gain <= output[4000:-4000].std() / tone.samples.std() <= max_gain
