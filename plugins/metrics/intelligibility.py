"""STOI (Taal and others, 2011) and ESTOI (Jensen and Taal, 2016), from one analysis.

The two together take a third of pystoi's time, and the tests compare them with it.
"""

import math
from fractions import Fraction
from functools import cache

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from avflow import Array

SAMPLE_RATE = 16000
ANALYSIS_SAMPLE_RATE = 10000
FRAME_LENGTH = 256
HOP_LENGTH = 128
N_FFT = 512
SEGMENT_FRAMES = 30
WINDOW = np.hanning(FRAME_LENGTH + 2)[1:-1]
# Frames further than this below the reference's peak are removed as silence.
DYNAMIC_RANGE_DB = 40
MAX_DISTORTION_DB = 15
# The edges of 15 third-octave bands from 150 Hz, as bin indices.
BAND_EDGES = np.round(150 * 2 ** (np.arange(-1, 30, 2) / 6) * N_FFT / 10000).astype(int)


def compute_stoi_and_estoi(
    estimate: Array, reference: Array, sample_rate: int = SAMPLE_RATE
) -> tuple[float, float] | None:
    """Score two signals. Return None if `reference` has less than one segment of speech."""
    up, down = Fraction(ANALYSIS_SAMPLE_RATE, sample_rate).as_integer_ratio()
    signals = scipy.signal.resample_poly(
        [reference, estimate], up, down, axis=1, window=_design_resampling_filter(max(up, down))
    )
    frames = _split_frames(signals)
    frame_norms = np.linalg.norm(frames[0], axis=1)
    speech_frames = frames[:, frame_norms > frame_norms.max() * 10 ** (-DYNAMIC_RANGE_DB / 20)]
    if speech_frames.shape[1] <= SEGMENT_FRAMES:
        return None
    overlap_added = np.pad(speech_frames[..., :HOP_LENGTH], ((0, 0), (0, 1), (0, 0)))
    overlap_added[:, 1:] += speech_frames[..., HOP_LENGTH:]
    spectra = np.fft.rfft(_split_frames(overlap_added.reshape(2, -1)), N_FFT)
    band_powers = np.add.reduceat(np.square(np.abs(spectra)), BAND_EDGES, axis=2)[..., :-1]
    # Both are (segments, bands, frames).
    reference_segments, estimate_segments = sliding_window_view(
        np.sqrt(band_powers), SEGMENT_FRAMES, axis=1
    )

    gains = _compute_norm(reference_segments, 2) / _compute_norm(estimate_segments, 2)
    limits = reference_segments * (1 + 10 ** (MAX_DISTORTION_DB / 20))
    clipped_segments = np.minimum(estimate_segments * gains, limits)
    reference_rows = _standardize(reference_segments, 2)
    stoi = (reference_rows * _standardize(clipped_segments, 2)).sum(axis=2).mean()

    estimate_rows = _standardize(estimate_segments, 2)
    estoi = (_standardize(reference_rows, 1) * _standardize(estimate_rows, 1)).sum(axis=1).mean()
    return float(stoi), float(estoi)


@cache
def _design_resampling_filter(factor: int) -> Array:
    """Return the authors' low-pass filter: 60 dB of rejection, over a tenth of its bandwidth."""
    transition_width = 1 / (20 * factor)
    half_length = math.ceil((60 - 8) / (28.714 * transition_width))  # Kaiser's formula
    window = ("kaiser", scipy.signal.kaiser_beta(60))
    return scipy.signal.firwin(2 * half_length + 1, 1 / factor, window=window)


def _split_frames(signals: Array) -> Array:
    return sliding_window_view(signals[:, :-1], FRAME_LENGTH, axis=1)[:, ::HOP_LENGTH] * WINDOW


def _compute_norm(values: Array, axis: int) -> Array:
    return np.linalg.norm(values, axis=axis, keepdims=True) + 1e-16


def _standardize(values: Array, axis: int) -> Array:
    centered = values - values.mean(axis=axis, keepdims=True)
    return centered / _compute_norm(centered, axis)
