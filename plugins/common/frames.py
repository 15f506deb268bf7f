"""The word recognizers' frame rate, level normalization and delta features."""

import numpy as np
import scipy

from avflow import Array, Audio, Features

SAMPLE_RATE = 16000
FRAME_RATE = 100
HOP_LENGTH = SAMPLE_RATE // FRAME_RATE
# The frames on either side of a delta's regression window.
DELTA_CONTEXT_FRAMES = 2


def normalize_level(audio: Audio) -> Array:
    """Return samples at 16 kHz, padded to whole frames, with a speech RMS of 1.

    Each frame's RMS is weighted by itself, so the duration of the pauses has little effect.
    """
    samples = audio.resample(SAMPLE_RATE).samples
    samples = np.pad(samples, (0, -len(samples) % HOP_LENGTH))
    frame_rms = np.sqrt(np.square(samples.reshape(-1, HOP_LENGTH), dtype=float).mean(axis=1))
    gain = frame_rms.sum() / (frame_rms @ frame_rms + 1e-30)
    return samples * np.float32(gain)


def append_deltas(frames: Array, order: int) -> Array:
    """Append `order` orders of deltas to `frames` (time, size): (time, (order + 1) * size)."""
    lags = np.arange(-DELTA_CONTEXT_FRAMES, DELTA_CONTEXT_FRAMES + 1)
    kernel = lags / (lags @ lags)
    blocks = [frames]
    for _ in range(order):
        blocks.append(scipy.ndimage.correlate1d(blocks[-1], kernel, axis=0, mode="nearest"))
    return np.hstack(blocks, dtype=np.float32)


def resample_features(features: Features, frame_rate: float = FRAME_RATE) -> Features:
    """Interpolate `features` to `frame_rate` frames a second."""
    frame_count = max(1, round(features.duration * frame_rate))
    times = features.start + (np.arange(frame_count) + 0.5) / frame_rate
    return Features(features.at(times), frame_rate, features.start)
