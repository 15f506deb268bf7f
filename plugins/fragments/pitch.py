"""Pitch candidates, from the stems of the dendritic structures in a correlogram."""

from functools import cache

import numpy as np

from avflow import Array, Audio, Features, Pitches, node

from ..common.compiled import compiled
from ..common.frames import FRAME_RATE
from ..common.gammatone import ChannelCount, compute_center_frequencies
from .correlograms import (
    LAG_COUNT,
    LAG_RATE,
    MAX_DURATION_SECONDS,
    MAX_LAG,
    MIN_LAG,
    analyze_periodicity,
)

CANDIDATE_COUNT = 4
# Adjacent channels are grouped if the cosine similarity of their autocorrelations exceeds this.
GROUPING_THRESHOLD = 0.95
# A candidate explains a group if its autocorrelation there exceeds this fraction of the maximum.
EXPLAINED_THRESHOLD = 0.8
# The factor on the weight of an explained group, when the next candidate is searched.
EXPLAINED_WEIGHT = 0.1
# A candidate's lag must differ from those of the earlier candidates by at least this fraction.
MIN_LAG_SEPARATION = 0.04


@cache
def _build_gabor_filters(channel_count: int) -> Array:
    """Return a Gabor filter at each channel's period: (channels, input lags, output lags)."""
    frequencies_hz = np.minimum(compute_center_frequencies(channel_count), 500)
    periods = LAG_RATE / frequencies_hz[:, None, None]
    lag_differences = np.arange(LAG_COUNT)[:, None] - np.arange(LAG_COUNT)
    carriers = np.cos(2 * np.pi * lag_differences / periods)
    filters = np.exp(-0.5 * (lag_differences / (0.25 * periods)) ** 2) * carriers
    filters[np.abs(filters) < 1e-6] = 0
    gains = (filters * carriers).sum(axis=1, keepdims=True)
    return (filters / gains).astype(np.float32)


@compiled(fastmath=True)
def _group_channels(correlations: Array, frame: int, groups: Array, peaks: Array) -> None:
    """Write each channel's group, named by its lowest channel, and its highest autocorrelation."""
    for channel in range(len(correlations)):
        current = correlations[channel, frame]
        lower = correlations[max(channel - 1, 0), frame]
        dot_product = current_energy = lower_energy = peak = np.float32(0)
        for lag in range(MIN_LAG, LAG_COUNT):
            dot_product += current[lag] * lower[lag]
            current_energy += current[lag] ** 2
            lower_energy += lower[lag] ** 2
            peak = max(peak, current[lag])
        peaks[channel] = peak
        is_similar = dot_product > GROUPING_THRESHOLD * np.sqrt(current_energy * lower_energy)
        groups[channel] = groups[channel - 1] if channel > 0 and is_similar else channel


@compiled(fastmath=True)
def _is_new_lag(lag: int, earlier_lags: Array) -> bool:
    return not (np.abs(earlier_lags - lag) < MIN_LAG_SEPARATION * lag).any()


@compiled(fastmath=True)
def _find_period(summary: Array, earlier_lags: Array) -> tuple[int, float]:
    """Return the lag and height of the best peak in `summary` (lags,), excluding `earlier_lags`."""
    best_lag = MIN_LAG
    best_height = 0.0
    for lag in range(MIN_LAG, MAX_LAG + 1):
        # Multiples of a period are peaks too, so longer lags are penalized.
        height = summary[lag] * (1 - 0.2 * lag / MAX_LAG)
        is_peak = summary[lag - 1] <= summary[lag] >= summary[lag + 1]
        if height > best_height and is_peak and _is_new_lag(lag, earlier_lags):
            best_lag = lag
            best_height = height
    # Another source can raise a multiple above the true period, so test a third and a half.
    for divisor in (3, 2):
        start = best_lag // divisor - 1
        lag = start + int(summary[start : start + 4].argmax())
        is_allowed = lag >= MIN_LAG and _is_new_lag(lag, earlier_lags)
        if is_allowed and summary[lag] > 0.8 * summary[best_lag]:
            return lag, summary[lag]
    return best_lag, best_height


@compiled(fastmath=True)
def _find_candidates(
    correlations: Array, enhanced_correlations: Array, channel_weights: Array
) -> tuple[Array, Array, Array]:
    """Find each frame's candidates by iterative estimation and cancellation.

    Args:
        correlations: (channels, time, lags).
        enhanced_correlations: The same after Gabor filtering.
        channel_weights: (time, channels).

    Returns:
        Lags (time, candidates), strengths (time, candidates) and support (time, candidates,
        channels).
    """
    channel_count, frame_count, _ = correlations.shape
    lags = np.zeros((frame_count, CANDIDATE_COUNT))
    strengths = np.zeros((frame_count, CANDIDATE_COUNT))
    support = np.zeros((frame_count, CANDIDATE_COUNT, channel_count), np.float32)
    groups = np.zeros(channel_count, np.int64)
    peaks = np.zeros(channel_count)
    for frame in range(frame_count):
        _group_channels(correlations, frame, groups, peaks)
        weights = channel_weights[frame] / (channel_weights[frame].sum() + 1e-9)
        for candidate in range(CANDIDATE_COUNT):
            summary = np.zeros(LAG_COUNT, np.float32)
            for channel in range(channel_count):
                for lag in range(LAG_COUNT):
                    summary[lag] += weights[channel] * enhanced_correlations[channel, frame, lag]
            period, strengths[frame, candidate] = _find_period(summary, lags[frame, :candidate])

            # Parabolic interpolation gives the peak's offset, and each channel's value there.
            left, center, right = summary[period - 1], summary[period], summary[period + 1]
            curvature = min(left - 2 * center + right, -1e-9)
            offset = min(max(0.5 * (left - right) / curvature, -0.5), 0.5)
            lags[frame, candidate] = period + offset
            channel_support = support[frame, candidate]
            for channel in range(channel_count):
                left = correlations[channel, frame, period - 1]
                center = correlations[channel, frame, period]
                right = correlations[channel, frame, period + 1]
                slope = right - left + offset * (left - 2 * center + right)
                channel_support[channel] = center + offset * slope / 2

                is_group_end = (
                    channel == channel_count - 1 or groups[channel + 1] != groups[channel]
                )
                if is_group_end:
                    start, end = groups[channel], channel + 1
                    threshold = EXPLAINED_THRESHOLD * peaks[start:end].sum()
                    if channel_support[start:end].sum() > threshold:
                        weights[start:end] *= np.float32(EXPLAINED_WEIGHT)
    return lags, strengths, support


@node(longest=MAX_DURATION_SECONDS)
def candidates(audio: Audio, *, channels: ChannelCount = 32) -> Pitches:
    """Find four pitch candidates between 60 and 400 Hz in each 10 ms frame.

    The channels that a candidate explains are attenuated before the next is searched.

    Args:
        audio: The mixture.
        channels: The number of gammatone filters.
    """
    envelopes, correlations = analyze_periodicity(audio, channels)
    correlations = np.ascontiguousarray(correlations.transpose(2, 0, 1))
    enhanced_correlations = np.maximum(correlations @ _build_gabor_filters(channels), 0)
    # Nearly silent channels and frames carry no pitch information.
    channel_weights = np.minimum(np.cbrt(envelopes), 0.5).astype(np.float32)
    lags, strengths, support = _find_candidates(
        correlations, enhanced_correlations, channel_weights
    )
    strengths *= np.minimum(envelopes.max(axis=1, keepdims=True) / 0.05, 1)
    return Pitches(
        hertz=Features(LAG_RATE / lags, FRAME_RATE, audio.start),
        strength=Features(strengths, FRAME_RATE, audio.start),
        support=Features(support.astype(np.float16), FRAME_RATE, audio.start),
    )
