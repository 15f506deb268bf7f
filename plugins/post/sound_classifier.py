"""A small network that detects speech, other vocal sounds and music in each frame.

`recipes/sound_classifier.py` trains it.
"""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from avflow import Array, Audio, Features, Stft

from ..common.filters import compute_moving_mean
from ..common.onnx import open_session

SAMPLE_RATE = 16000
STFT = Stft(640, 320)
# The network's output has one frame for every two of the STFT.
FRAME_RATE = 25
CLASS_NAMES = ("speech", "vocal", "music")
BAND_COUNT = 64
FREQUENCY_RANGE_HZ = (60, 7400)
LEVEL_WINDOW_FRAMES = 201
MIN_RELATIVE_POWER = 1e-5
NETWORK_PATH = Path(__file__).with_name("sound_classifier.onnx")


@cache
def build_mel_filters() -> Array:
    """Return triangular filters (bins, BAND_COUNT) that are equally spaced on the mel scale."""
    low_hz, high_hz = FREQUENCY_RANGE_HZ
    edges_hz = np.geomspace(low_hz + 700, high_hz + 700, BAND_COUNT + 2) - 700
    frequencies_hz = np.fft.rfftfreq(STFT.size, 1 / SAMPLE_RATE)
    filters = [
        np.interp(frequencies_hz, edges_hz[index : index + 3], (0, 1, 0))
        for index in range(BAND_COUNT)
    ]
    return np.array(filters, np.float32).T


def compute_mel_powers(samples: Array) -> Array:
    """Return the band powers (frames, BAND_COUNT) of 16 kHz `samples`."""
    return np.square(np.abs(STFT.forward(samples))) @ build_mel_filters()


def compress_powers(powers: Array, level: Array) -> Array:
    """Return the network's input: the logarithm of `powers` relative to the mean power `level`."""
    return np.log(powers / (level + 1e-20) + MIN_RELATIVE_POWER).astype(np.float32) / 4 + 1


@cache
def _load_network() -> Any:
    return open_session(NETWORK_PATH, device="cpu")


def classify_frames(audio: Audio) -> Features:
    """Return the probability (time, CLASS_NAMES) of each class. Several can be present at once."""
    powers = compute_mel_powers(audio.resample(SAMPLE_RATE).samples)
    level = compute_moving_mean(powers.mean(axis=1, dtype=float), LEVEL_WINDOW_FRAMES).clip(0)
    inputs = compress_powers(powers, level[:, None])
    (logits,) = _load_network().run(None, {"powers": inputs[None]})
    probabilities = 0.5 + 0.5 * np.tanh(logits[0] / 2)
    return Features(probabilities, FRAME_RATE, audio.start, CLASS_NAMES)
