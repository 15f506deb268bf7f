"""Back off from a recognizer-guided speech estimate where the recording contradicts the recognizer.

A recognizer's posteriors are confident even on a speaker whom it does not know. So its result is
tested on the recording itself, by the spectra that it predicts. The test needs no fitted value.
"""

from dataclasses import dataclass

import numpy as np

from avflow import Array, Audio, Features, note

from .exemplar_denoising import apply_ramp, compute_denoising_gains
from .filters import compute_moving_mean
from .gammatone import compute_center_frequencies
from .patches import FRAME_RATE, MIN_NOISE_FRAMES, SAMPLE_RATE, STFT

BAND_COUNT = 16
# Spectra are compared as cube roots of amplitudes, like a ratemap.
POWER_EXPONENT = 1 / 6
# Fractions of the highest predicted level in a window: of the compressed one, and of the power.
SPEECH_LEVEL_FRACTION = 0.5
PAUSE_POWER_FRACTION = 0.003
WINDOW_FRAMES = round(4 * FRAME_RATE)
WINDOW_HOP_FRAMES = WINDOW_FRAMES // 4
# The agreements at which the guided estimate's weight is 0 and 1, chosen on dev. A recognizer that
# has the audio as an input agrees with it more by chance.
VISUAL_AGREEMENT_RAMP = (0.5, 0.7)
ACOUSTIC_AGREEMENT_RAMP = (0.8, 1.0)
# A frame loses at most this factor times this quantile of the power in the predicted pauses.
MAX_REMOVAL_FACTOR = 4.0
PAUSE_POWER_QUANTILE = 0.75
REMOVAL_SMOOTHING_FRAMES = 5


@dataclass(frozen=True)
class Guide:
    """What a recognizer claims about a recording."""

    magnitudes: Features
    """(time, bins): the predicted clean spectra, from 0 to 8 kHz, at any scale. Pauses are 0."""
    agreement_ramp: tuple[float, float]
    reliability: Features | None = None
    """(time,): a further factor of the guided estimate's weight, from 0 to 1."""
    allow_overlap: bool = False
    """Whether it may remove interference that is absent from the pauses."""


def apply_back_off(mixture: Audio, guided: Audio, guide: Guide) -> Audio:
    """Interpolate, in each frame, between `guided` and a speaker-independent estimate.

    Args:
        mixture: The noisy audio, at 16 kHz.
        guided: The speech estimate that relies on `guide`, with the same rate and length.
    """
    spectrum = STFT.forward(mixture.samples)
    if not spectrum.any():
        return mixture
    guided_spectrum = STFT.forward(guided.samples)
    denoised_spectrum = spectrum * compute_denoising_gains(spectrum)
    times = STFT.times(mixture)
    predicted_power = _pool_power(guide.magnitudes.at(times))

    agreement = _track_agreement(_pool_power(denoised_spectrum), predicted_power)
    weights = apply_ramp(agreement, guide.agreement_ramp)
    if guide.reliability is not None:
        weights *= guide.reliability.at(times)
    if weights.max() < 0.5:
        note("the recognizer does not fit this recording, so only stationary noise is removed")
    if not guide.allow_overlap:
        weights *= _limit_removal(spectrum, guided_spectrum, predicted_power.sum(axis=1))

    estimate = denoised_spectrum + weights[:, None] * (guided_spectrum - denoised_spectrum)
    return Audio(STFT.inverse(estimate, len(mixture)), SAMPLE_RATE, mixture.start)


def _pool_power(spectrum: Array) -> Array:
    """Return the power (time, bands) of `spectrum` (time, bins) in ERB-spaced bands."""
    edges_hz = compute_center_frequencies(BAND_COUNT + 2)[1:]
    edges = np.round(edges_hz / (SAMPLE_RATE / 2) * (spectrum.shape[1] - 1)).astype(int)
    return np.add.reduceat(np.square(np.abs(spectrum), dtype=float), edges, axis=1)[:, :-1]


def _list_windows(frame_count: int) -> list[slice]:
    """Return overlapping windows of equal length that cover all frames."""
    last_start = max(0, frame_count - WINDOW_FRAMES)
    starts = [*range(0, last_start, WINDOW_HOP_FRAMES), last_start]
    return [slice(start, min(start + WINDOW_FRAMES, frame_count)) for start in starts]


def _interpolate_windows(windows: list[slice], values: list[float]) -> Array:
    """Return a value for each frame, from one at each window's center."""
    centers = [(window.start + window.stop) / 2 for window in windows]
    return np.interp(np.arange(windows[-1].stop), centers, values)


def _track_agreement(observed_power: Array, predicted_power: Array) -> Array:
    """Return the agreement (time,): the lower of each window's and the whole recording's."""
    observed, predicted = observed_power**POWER_EXPONENT, predicted_power**POWER_EXPONENT
    windows = _list_windows(len(observed))
    agreements = [compute_agreement(observed[window], predicted[window]) for window in windows]
    overall_agreement = compute_agreement(observed, predicted)
    return np.minimum(_interpolate_windows(windows, agreements), overall_agreement)


def compute_agreement(observed: Array, predicted: Array) -> float:
    """Compare two compressed spectrograms (time, bands). The result is 2 at most, and 0 by chance.

    It is the sum of two correlations over time: of the bands' levels, which tests when there is
    speech, and of the spectral shapes during the predicted speech, which tests what is said. The
    second may rest on few frames, so it counts at most as much as the first.
    """
    predicted_levels = predicted.mean(axis=1)
    is_speech = predicted_levels > SPEECH_LEVEL_FRACTION * predicted_levels.max()
    if not is_speech.any():
        return 0.0
    level_correlation = _correlate_bands(observed, predicted)
    observed_shapes = observed / (observed.mean(axis=1, keepdims=True) + 1e-20)
    predicted_shapes = predicted / (predicted_levels[:, None] + 1e-20)
    shape_correlation = _correlate_bands(observed_shapes[is_speech], predicted_shapes[is_speech])
    return level_correlation + min(level_correlation, shape_correlation)


def _correlate_bands(first: Array, second: Array) -> float:
    """Return the mean of the columns' correlations, weighted by both standard deviations."""
    covariances = ((first - first.mean(axis=0)) * (second - second.mean(axis=0))).mean(axis=0)
    return float(covariances.sum() / (first.std(axis=0) @ second.std(axis=0) + 1e-12))


def _limit_removal(spectrum: Array, guided_spectrum: Array, predicted_power: Array) -> Array:
    """Return weights (time,) that keep the removed power near the noise that the pauses show.

    This retains a word that a mostly correct recognizer misses.
    """
    power = np.square(np.abs(spectrum), dtype=float).sum(axis=1)

    def estimate_noise_power(window: slice) -> float:
        is_pause = predicted_power[window] <= PAUSE_POWER_FRACTION * predicted_power[window].max()
        if is_pause.sum() < MIN_NOISE_FRAMES:
            return float(np.sort(power[window])[:MIN_NOISE_FRAMES].mean())
        return float(np.quantile(power[window][is_pause], PAUSE_POWER_QUANTILE))

    windows = _list_windows(len(power))
    noise_power = _interpolate_windows(windows, list(map(estimate_noise_power, windows)))
    removed_power = np.square(np.abs(spectrum - guided_spectrum), dtype=float).sum(axis=1)
    removed_power = compute_moving_mean(removed_power, REMOVAL_SMOOTHING_FRAMES)
    return np.minimum(MAX_REMOVAL_FACTOR * noise_power / np.maximum(removed_power, 1e-30), 1)
