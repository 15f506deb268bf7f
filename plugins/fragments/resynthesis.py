"""Resynthesize the target speech from the fragment decoder's mask."""

from typing import Annotated

import numpy as np
import scipy
from annotated_types import Interval

from avflow import REJECTED, Array, Audio, Explanation, Features, Stft, node

from ..common.back_off import ACOUSTIC_AGREEMENT_RAMP, Guide, apply_back_off
from ..common.exemplar_denoising import apply_ramp
from ..common.filters import compute_moving_mean, compute_moving_sum
from ..common.frames import FRAME_RATE, HOP_LENGTH, SAMPLE_RATE
from ..common.gammatone import compute_center_frequencies

STFT = Stft(4 * HOP_LENGTH, HOP_LENGTH)
# A ratemap lags its audio by the group delay of the filters and of their smoothing.
RATEMAP_DELAY_SECONDS = 0.008
MASK_SMOOTHING_CELLS = 0.7
# A mask that labels the predicted speech as background explains nothing. These are the mask's means
# over that speech, in a window, at which its reliability is 0 and 1.
MEAN_MASK_RAMP = (0.55, 0.62)
MEAN_MASK_WINDOW_FRAMES = 4 * FRAME_RATE
FADE_FRAMES = FRAME_RATE // 10


@node
def resynthesise(
    audio: Audio,
    explanation: Explanation,
    *,
    floor: Annotated[float, Interval(ge=0, le=1)] = 0.03,
    back_off: bool = True,
) -> Audio:
    """Estimate the target speech by applying the fragment decoder's mask to the mixture.

    Args:
        audio: The mixture.
        explanation: The result of `fragments.decode`.
        floor: The minimum amplitude gain.
        back_off: Where the recording contradicts the explanation's `prediction`, or the words are
            rejected, use a speaker-independent estimate instead. Without it, an unknown speaker is
            erased.
    """
    mixture = audio.resample(SAMPLE_RATE)
    spectrum = STFT.forward(mixture.samples)
    times = STFT.times(mixture) + RATEMAP_DELAY_SECONDS
    mask = explanation.mask.at(times)
    channels_to_bins = _build_interpolation_matrix(mask.shape[1])
    channel_gains = scipy.ndimage.gaussian_filter(mask, MASK_SMOOTHING_CELLS)
    gains = np.maximum(channel_gains @ channels_to_bins, floor)

    # A soft mask is below 1 even where it is the target's, which would lower the target's level.
    target_power = np.square(np.abs(spectrum), dtype=float) * (gains > 0.5)
    if target_power.any():
        gains /= np.average(gains, weights=target_power)
    estimate = Audio(STFT.inverse(spectrum * gains, len(mixture)), SAMPLE_RATE, audio.start)

    if back_off and explanation.prediction is not None:
        envelopes = explanation.prediction.at(times) ** 3
        is_accepted = explanation.labels.at(times) != REJECTED
        reliability = _compute_reliability(mask, envelopes, is_accepted)
        start = audio.start - 0.5 / FRAME_RATE
        guide = Guide(
            Features(envelopes @ channels_to_bins, FRAME_RATE, start),
            ACOUSTIC_AGREEMENT_RAMP,
            Features(reliability, FRAME_RATE, start),
            allow_overlap=True,
        )
        estimate = apply_back_off(mixture, estimate, guide)
    return estimate.resample_like(audio)


def _build_interpolation_matrix(channel_count: int) -> Array:
    """Return the matrix (channels, bins) that interpolates gammatone channels to STFT bins."""
    center_frequencies = compute_center_frequencies(channel_count)
    bin_frequencies = np.fft.rfftfreq(STFT.size, 1 / SAMPLE_RATE)
    return np.array(
        [np.interp(bin_frequencies, center_frequencies, row) for row in np.eye(channel_count)]
    )


def _compute_reliability(mask: Array, envelopes: Array, is_accepted: Array) -> Array:
    """Return the reliability (time,) of `mask`, given predicted `envelopes` (time, channels)."""
    masked_sums = compute_moving_sum((mask * envelopes).sum(axis=1), MEAN_MASK_WINDOW_FRAMES)
    sums = compute_moving_sum(envelopes.sum(axis=1), MEAN_MASK_WINDOW_FRAMES)
    reliability = apply_ramp(masked_sums / (sums + 1e-20), MEAN_MASK_RAMP)
    return compute_moving_mean(reliability * is_accepted, FADE_FRAMES)
