"""Apply one decision to each labeled segment of a model's estimate."""

from typing import Annotated

import numpy as np
from annotated_types import Le

from avflow import Array, Audio, Labels, Seconds, Stft, node

from ..common.filters import box_filter

STFT = Stft(640, 320)
# The crossfades lie outside a segment.
CROSSFADE_DURATION: Seconds = 0.08
# The stationary noise is measured over a segment and this much on either side.
NOISE_CONTEXT: Seconds = 3.0
# A bin's stationary noise is this quantile of its smoothed power, which is about half of the mean.
NOISE_QUANTILE, NOISE_QUANTILE_BIAS = 0.1, 0.5
NOISE_OVERSUBTRACTION = 1.5
SMOOTHING_FRAMES, SMOOTHING_BINS = 3, 5


@node(stage="segment_filter")
def apply_segments(
    estimate: Audio,
    mixture: Audio,
    segments: Labels,
    speech: Audio | None = None,
    *,
    background_gain_db: Annotated[float, Le(0)] = -60.0,
) -> Audio:
    """Give each `background` segment one gain, and restore each `vocal` one.

    estimate: the model's output.
    mixture: the model's input.
    speech: the denoised speech of all speakers. Only `mixture - speech` is restored, so that a
        speaker whom the selector removed stays removed. By default it is `estimate`.
    background_gain_db: the gain of the mixture in a `background` segment.
    """
    mixture = mixture.resample_like(estimate)
    denoised = estimate if speech is None else speech.resample_like(estimate)
    samples = estimate.samples.copy()
    for label, start, end in segments:
        rows = slice(*estimate.find_row_range(start - NOISE_CONTEXT, end + NOISE_CONTEXT))
        if rows.start == rows.stop:
            continue
        if label == "background":
            replacement = 10 ** (background_gain_db / 20) * mixture.samples[rows]
        elif label == "vocal":
            missing = _estimate_missing_sound(mixture.samples[rows], denoised.samples[rows])
            replacement = estimate.samples[rows] + missing
        else:
            continue
        times = estimate.start + np.arange(rows.start, rows.stop) / estimate.rate
        corners = (start - CROSSFADE_DURATION, start, end, end + CROSSFADE_DURATION)
        samples[rows] += np.interp(times, corners, (0, 1, 1, 0)) * (replacement - samples[rows])
    return Audio(samples, estimate.rate, estimate.start)


def _estimate_missing_sound(mixture: Array, denoised: Array) -> Array:
    """Return `mixture - denoised` without its stationary noise, by a Wiener filter."""
    spectrum = STFT.forward(mixture - denoised)
    power = np.square(np.abs(spectrum), dtype=float)
    power = box_filter(power[None], SMOOTHING_FRAMES, SMOOTHING_BINS)[0].clip(1e-30)
    noise_power = np.quantile(power, NOISE_QUANTILE, axis=0) / NOISE_QUANTILE_BIAS
    gains = np.maximum(1 - NOISE_OVERSUBTRACTION * noise_power / power, 0)
    return STFT.inverse(spectrum * gains, len(mixture))
