"""Remove from each speaker's microphone the bleed of the other speakers."""

from itertools import permutations
from typing import Annotated

import numpy as np
from annotated_types import Ge

from avflow import Array, Features, Stft, node

from ..common.filters import box_filter, compute_moving_mean, dilate_mask

# At 16 kHz, the long window covers a room's early reflections, and the short one follows syllables.
CANCELLATION_STFT = Stft(4096, 1024)
SUPPRESSION_STFT = Stft(512, 256)
MIN_SOLO_FRAMES = 6
REWEIGHTING_ITERATIONS = 2
# A frequency whose mixing matrix has a smaller determinant is left to the suppression stage.
MIN_DETERMINANT = 0.2
# The per-frame decay of the bleed's power, which models late reverberation.
REVERBERATION_DECAY = 0.75
# A microphone is muted unless its power exceeds the predicted bleed by this factor nearby.
GATE_POWER_RATIO = 5.0
GATE_HOLD_FRAMES = 31
GATE_FADE_FRAMES = 5
MAX_RATIO_SPREAD = 4.0
POWER_FLOOR = 1e-20


@node(stage="bleed_filter")
def remove_bleed(
    microphones: Features, activity: Features, *, suppression: Annotated[float, Ge(0)] = 1.0
) -> Features:
    """Cancel the bleed between microphones with linear filters, and suppress what remains.

    Both stages are estimated from the frames in which only one speaker is active.

    microphones: (time, microphones) samples at 16 kHz.
    activity: (time, microphones): 1 where a microphone's own speaker is active.
    suppression: the factor on the remaining bleed's predicted power. At 0, it is not suppressed.
    """
    samples = microphones.values.T
    is_solo = _find_solo_frames(microphones, activity, CANCELLATION_STFT)
    spectra = _cancel_bleed(_compute_spectra(samples, CANCELLATION_STFT), is_solo)
    samples = _invert_spectra(spectra, CANCELLATION_STFT, len(microphones))
    if suppression:
        is_solo = _find_solo_frames(microphones, activity, SUPPRESSION_STFT)
        spectra = _compute_spectra(samples, SUPPRESSION_STFT)
        spectra *= _compute_suppression_gains(np.abs(spectra) ** 2, is_solo, suppression)
        samples = _invert_spectra(spectra, SUPPRESSION_STFT, len(microphones))
    return microphones.with_values(samples.T)


def _compute_spectra(samples: Array, stft: Stft) -> Array:
    return np.array([stft.forward(channel) for channel in samples])


def _invert_spectra(spectra: Array, stft: Stft, length: int) -> Array:
    return np.array([stft.inverse(spectrum, length) for spectrum in spectra], np.float32)


def _find_solo_frames(microphones: Features, activity: Features, stft: Stft) -> Array:
    """Return (microphones, frames): whether that speaker, and no other one nearby, is active."""
    frame_count = -(-len(microphones) // stft.hop) + 1
    times = microphones.start + np.arange(frame_count) * stft.hop / microphones.rate
    is_active = activity.at(times).T > 0.5
    is_nearby = np.array([dilate_mask(frames, 5) for frames in is_active])
    is_solo = is_active & (is_nearby.sum(axis=0) == 1)
    # Speakers who never pause have only single frames to estimate from.
    has_too_few = is_solo.sum(axis=1) < MIN_SOLO_FRAMES
    is_solo[has_too_few] = (is_active & (is_active.sum(axis=0) == 1))[has_too_few]
    return is_solo


def _cancel_bleed(spectra: Array, is_solo: Array) -> Array:
    """Invert each frequency's mixing matrix. `spectra` is (microphones, frames, bins)."""
    microphone_count, _, bin_count = spectra.shape
    identity = np.eye(microphone_count, dtype=spectra.dtype)
    mixing = np.tile(identity, (bin_count, 1, 1))
    for target_index, source_index in permutations(range(microphone_count), 2):
        frames = is_solo[source_index]
        if frames.sum() >= MIN_SOLO_FRAMES:
            mixing[:, target_index, source_index] = _estimate_transfer_function(
                spectra[source_index, frames], spectra[target_index, frames]
            )
    mixing[np.abs(np.linalg.det(mixing)) < MIN_DETERMINANT] = identity
    return (np.linalg.inv(mixing) @ spectra.transpose(2, 0, 1)).transpose(1, 2, 0)


def _estimate_transfer_function(source: Array, target: Array) -> Array:
    """Return the filter (bins,) from `source` to `target` (frames, bins), by least squares.

    Frames are reweighted by their error, so that the target's own speech has little influence.
    """
    source_power = np.abs(source).astype(float) ** 2
    cross_power = target * source.conj()
    error_power = np.abs(target).astype(float) ** 2
    for _ in range(REWEIGHTING_ITERATIONS + 1):
        smoothed_error = box_filter(error_power[None], 1, 17)[0].clip(0)
        error_floor = np.quantile(smoothed_error, 0.25, axis=0)
        weights = 1 / (smoothed_error + error_floor + POWER_FLOOR)
        weighted_source_power = (weights * source_power).sum(axis=0) + POWER_FLOOR
        transfer = (weights * cross_power).sum(axis=0) / weighted_source_power
        error_power = np.abs(target - transfer * source) ** 2
    # An estimate that is no larger than its standard error shrinks to 0.
    variance = (weights**2 * source_power * error_power).sum(axis=0) / weighted_source_power**2
    shrinkage = 1 - 2 * variance / (np.abs(transfer) ** 2 + POWER_FLOOR)
    return transfer * shrinkage.clip(0)


def _compute_suppression_gains(powers: Array, is_solo: Array, suppression: float) -> Array:
    """Return Wiener gains for `powers` (microphones, frames, bins), with the same shape."""
    reverberant_powers = powers.copy()
    for frame_index in range(1, powers.shape[1]):
        reverberant_powers[:, frame_index] += (
            REVERBERATION_DECAY * reverberant_powers[:, frame_index - 1]
        )

    bleed = np.zeros_like(powers)
    for target_index, source_index in permutations(range(len(powers)), 2):
        frames = is_solo[source_index]
        if frames.sum() >= MIN_SOLO_FRAMES:
            source_power = reverberant_powers[source_index]
            gain = _estimate_power_gain(source_power[frames], powers[target_index, frames])
            bleed[target_index] += suppression * gain * source_power

    gains = (1 - bleed / (box_filter(powers, 3, 3).clip(0) + POWER_FLOOR)).clip(0)
    for index, (power, bleed_power) in enumerate(zip(powers, bleed, strict=True)):
        frame_power = compute_moving_mean(power.sum(axis=1), GATE_FADE_FRAMES)
        frame_bleed = compute_moving_mean(bleed_power.sum(axis=1), GATE_FADE_FRAMES)
        is_open = dilate_mask(frame_power > GATE_POWER_RATIO * frame_bleed, GATE_HOLD_FRAMES)
        gains[index] *= compute_moving_mean(is_open.astype(np.float32), GATE_FADE_FRAMES)[:, None]
    return gains


def _estimate_power_gain(source_power: Array, target_power: Array) -> Array:
    """Return the power gain (bins,) from the source to the target, both (frames, bins)."""
    ratios = target_power.sum(axis=1) / (source_power.sum(axis=1) + POWER_FLOOR)
    # An unusually high ratio indicates the target's own speech, which `activity` missed.
    is_bleed = ratios <= MAX_RATIO_SPREAD * np.quantile(ratios, 0.25)
    return target_power[is_bleed].sum(axis=0) / (source_power[is_bleed].sum(axis=0) + POWER_FLOOR)
