"""Mel-frequency cepstral coefficients (MFCCs)."""

from functools import cache
from typing import Annotated

import numpy as np
import scipy
from annotated_types import Interval

from avflow import Array, Audio, Features, Stft, node

from ..common.frames import FRAME_RATE, HOP_LENGTH, SAMPLE_RATE, append_deltas, normalize_level

STFT = Stft(3 * HOP_LENGTH, HOP_LENGTH)
MEL_BAND_COUNT = 26
PREEMPHASIS = 0.97
# About 55 dB below the speech, so that studio noise and digital silence give similar features.
POWER_FLOOR = 1e-3


@cache
def _build_mel_filters() -> Array:
    """Return triangular filters (bins, bands) that are equally spaced on the mel scale."""
    bin_mels = np.log1p(np.fft.rfftfreq(STFT.size, 1 / SAMPLE_RATE) / 700)
    edges, spacing = np.linspace(0, bin_mels[-1], MEL_BAND_COUNT + 2, retstep=True)
    distances = np.abs(bin_mels[:, None] - edges[1:-1]) / spacing
    return np.maximum(1 - distances, 0).astype(np.float32)


@node(stage="front_end")
def mfcc(
    audio: Audio,
    *,
    keep: Annotated[int, Interval(ge=1, le=MEL_BAND_COUNT)] = 13,
    deltas: Annotated[int, Interval(ge=0, le=2)] = 2,
) -> Features:
    """Compute MFCCs (time, keep * (deltas + 1)) of 30 ms windows, every 10 ms.

    Args:
        audio: The signal. Its level is normalized first.
        keep: The number of cepstral coefficients.
        deltas: The highest order of delta features to append.
    """
    samples = normalize_level(audio)
    emphasized = samples - PREEMPHASIS * np.append(samples[:1], samples[:-1])
    # The offset of half a hop centers each window on its 10 ms frame.
    frame_count = len(samples) // HOP_LENGTH
    spectrum = STFT.forward(emphasized[HOP_LENGTH // 2 :])[:frame_count]
    mel_power = np.square(np.abs(spectrum)) @ _build_mel_filters()
    cepstra = scipy.fft.dct(np.log(mel_power + POWER_FLOOR), norm="ortho")[:, :keep]
    return Features(append_deltas(cepstra, deltas), FRAME_RATE, audio.start)
