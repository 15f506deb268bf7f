"""Post-filter nodes, which run after separation and selection."""

from typing import Annotated

import numpy as np
from annotated_types import Ge, Interval

from avflow import Array, Audio, Stft, node

from ..common.filters import box_filter
from ..common.post_filtering import apply_post_filter

SAMPLE_RATE = 16000
STFT = Stft(640, 320)
SMOOTHING_FRAMES = 5
SMOOTHING_BINS = 9


@node(stage="post_filter", context=2)
def polish(
    audio: Audio,
    noisy: Audio,
    *,
    restoring: Annotated[float, Interval(ge=0, le=1)] = 0.4,
    sharpening: Annotated[float, Ge(0)] = 0.0,
    harmless_db: Annotated[float, Ge(0)] = 32.0,
    high_pass_hz: Annotated[float, Ge(0)] = 0.0,
) -> Audio:
    """Restore the part of a separator's residual that is probably target speech.

    audio: the separator's estimate.
    noisy: the separator's input. The residual is `noisy - audio`.
    restoring: the fraction of the residual that is restored where speech dominates.
    sharpening: the exponent of the separator's mask, which is applied a second time.
    harmless_db: a residual this far below the input is restored completely.
    high_pass_hz: the cutoff below which rumble is removed, or 0 to keep it.
    """
    mixture_audio = noisy.resample(SAMPLE_RATE)
    mixture = STFT.forward(mixture_audio.samples)[None]
    estimate = STFT.forward(audio.resample_like(mixture_audio).samples)[None]

    power_ratio = _smooth_power(estimate) / (np.abs(_smooth_power(mixture)) + 1e-30)
    speech_fraction = np.clip(power_ratio, 0, 1).astype(np.float32)
    estimate = estimate + restoring * speech_fraction * (mixture - estimate)
    estimate = apply_post_filter(estimate, mixture, sharpening, harmless_db)
    if high_pass_hz:
        # This is a separate step, so that rumble does not make clean speech count as noisy.
        frequencies_hz = np.fft.rfftfreq(STFT.size, 1 / SAMPLE_RATE).astype(np.float32)
        high_passed = estimate * np.clip(frequencies_hz / high_pass_hz - 0.5, 0, 1)
        estimate = apply_post_filter(high_passed, estimate, 0, harmless_db)

    samples = STFT.inverse(estimate[0], len(mixture_audio))
    return Audio(samples, SAMPLE_RATE, audio.start).resample_like(audio)


def _smooth_power(spectrum: Array) -> Array:
    return box_filter(np.abs(spectrum).astype(float) ** 2, SMOOTHING_FRAMES, SMOOTHING_BINS)


@node
def without_rivals(noisy: Audio, speech: Audio, kept: Audio) -> Audio:
    """Subtract the interfering speakers from a recording, and leave its noise.

    speech: the denoised speech of all speakers.
    kept: the target speakers' part of `speech`.
    """
    interference = speech.resample_like(noisy).samples - kept.resample_like(noisy).samples
    return Audio(noisy.samples - interference, noisy.rate, noisy.start)
