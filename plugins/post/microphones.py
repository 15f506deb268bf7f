"""Select the microphones that each have a speaker of their own, and detect that speaker's turns."""

from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Interval

from avflow import Array, Features, Labels, Seconds, node

from ..common.filters import close_gaps, compute_moving_mean

SMOOTHING_FRAMES = 3
# A frame has speech if its power is at least this fraction of the microphone's peak power.
MIN_RELATIVE_POWER = 10**-2.8
# A speaker needs this many frames. An extreme of fewer frames is ignored as an outlier.
MIN_FRAME_COUNT = 8
BLEED_QUANTILE = 0.1
# Reverberation, and the time of flight between microphones, delay bleed by up to this much.
BLEED_DELAY_FRAMES = 3
POWER_FLOOR = 1e-20


@node(stage="microphone_selector")
def select_microphones(
    speech_power: Features,
    mixture_power: Features,
    *,
    margin_db: Annotated[float, Gt(0)] = 10.0,
    min_energy_fraction: Annotated[float, Interval(gt=0, le=1)] = 0.03,
) -> Features:
    """Mark the frames in which a microphone has speech that is not the others' bleed.

    A microphone without such speech, such as a copy, a mix or a distant one, gets only zeros. The
    result does not depend on the microphones' gains.

    speech_power: (time, microphones): the power of the denoised speech.
    mixture_power: (time, microphones): the power before denoising.
    margin_db: how far speech must exceed the bleed that the other microphones predict.
    min_energy_fraction: the fraction of a microphone's speech energy that must do so.
    """
    speech = compute_moving_mean(speech_power.values.astype(float), SMOOTHING_FRAMES).clip(0)
    mixture = compute_moving_mean(mixture_power.values.astype(float), SMOOTHING_FRAMES).clip(0)
    has_speech = speech > MIN_RELATIVE_POWER * _compute_peak_power(speech) + POWER_FLOOR
    margin = 10 ** (margin_db / 10)
    bleed_gains = _estimate_bleed_gains(speech, mixture, has_speech, margin)
    delayed_speech = _hold_peaks(speech)
    speech_energies = speech.sum(axis=0)
    speech_fractions = speech_energies / (mixture.sum(axis=0) + POWER_FLOOR)

    is_selected = np.ones(speech.shape[1], bool)
    while True:
        bleed = delayed_speech @ (bleed_gains * is_selected).T
        is_active = has_speech & is_selected & (speech > margin * bleed)
        has_speaker = (speech * is_active).sum(axis=0) > min_energy_fraction * speech_energies
        has_speaker &= is_active.sum(axis=0) >= MIN_FRAME_COUNT
        redundant = np.flatnonzero(is_selected & ~has_speaker)
        if len(redundant) == 0 or is_selected.sum() == 1:
            return speech_power.with_values(is_active.astype(np.float32))
        # Two copies predict each other, so only one microphone is dropped at a time.
        is_selected[min(redundant[::-1], key=lambda index: speech_fractions[index])] = False


def _compute_peak_power(powers: Array) -> Array:
    """Return the largest of `powers` (time, ...) over time, ignoring outliers."""
    return np.sort(powers, axis=0)[-min(MIN_FRAME_COUNT, len(powers))]


def _hold_peaks(powers: Array) -> Array:
    """Return each frame's maximum over the next frame and `BLEED_DELAY_FRAMES` earlier ones."""
    padded = np.pad(powers, ((BLEED_DELAY_FRAMES, 1), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, BLEED_DELAY_FRAMES + 2, axis=0)
    return windows.max(axis=-1)


def _estimate_bleed_gains(speech: Array, mixture: Array, has_speech: Array, margin: float) -> Array:
    """Return the power gain [i, j] from microphone j's speaker to microphone i, or 0 if i is j."""
    microphone_count = speech.shape[1]
    gains = np.zeros((microphone_count, microphone_count))
    # The ratio of two microphones' powers is lowest where the second one's speaker is alone.
    ratios = mixture[:, :, None] / (speech[:, None, :] + POWER_FLOOR)
    pairs = [(i, j) for i, j in np.ndindex(gains.shape) if i != j and has_speech[:, j].any()]
    for i, j in pairs:
        speech_ratios = np.sort(ratios[has_speech[:, j], i, j])
        gains[i, j] = speech_ratios[:MIN_FRAME_COUNT][-1]

    # That minimum falls with the recording's duration. A quantile over j's speech does not.
    refined_gains = gains.copy()
    for i, j in pairs:
        is_own_speech = has_speech[:, j] & (speech[:, j] > margin * gains[j, i] * speech[:, i])
        if is_own_speech.sum() < MIN_FRAME_COUNT:
            is_own_speech = has_speech[:, j]
        refined_gains[i, j] = np.quantile(ratios[is_own_speech, i, j], BLEED_QUANTILE)
    return refined_gains


@node(stage="turn_detector")
def detect_turns(
    speech_power: Features,
    *,
    range_db: Annotated[float, Gt(0)] = 30.0,
    min_pause: Annotated[Seconds, Ge(0)] = 0.5,
    min_duration: Annotated[Seconds, Ge(0)] = 0.2,
) -> Labels:
    """Return the segments in which a denoised track has speech.

    speech_power: (time, microphones): the track's power, which is summed over the microphones.
    range_db: speech is at most this far below the track's peak.
    min_pause: a shorter pause, in seconds, does not end a turn.
    min_duration: a shorter turn, in seconds, is dropped.
    """
    powers = speech_power.values.sum(axis=1)
    is_speech = powers > 10 ** (-range_db / 10) * _compute_peak_power(powers) + POWER_FLOOR
    window_frames = round(min_pause * speech_power.rate) // 2 * 2 + 1
    # The padding keeps a pause at either end from being closed.
    is_speech = close_gaps(np.pad(is_speech, window_frames), window_frames)
    frame_labels = np.where(is_speech[window_frames:-window_frames], "speech", "").tolist()
    runs = Labels.from_frames(frame_labels, speech_power.rate, speech_power.start)
    return Labels([run for run in runs if run.label and run.end - run.start >= min_duration])
