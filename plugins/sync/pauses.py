"""Audio-visual evidence from speech pauses, which the canonical correlation ignores."""

import numpy as np

from avflow import Array

from ..common.filters import compute_moving_mean
from .correlation import OFFSETS, shift_frames
from .features import LEVEL_WINDOW_FRAMES

SMOOTHING_FRAMES = 7
# The lip movement of the least expressive speakers.
MIN_SPEECH_MOVEMENT = 0.4
# The probability that a source is active: a priori, and given the state of its speaker's lips.
ACTIVITY_PRIOR = 0.6
ACTIVITY_GIVEN_STILL = 0.2
ACTIVITY_GIVEN_MOVING = 0.75
PAUSE_WEIGHT = 0.5


def compute_pause_log_ratios(
    movement: Array, is_visible: Array, power: Array, mixture_power: Array
) -> Array:
    """Return the log-likelihood ratios (time, OFFSETS) that a face produces a source.

    A source is rarely active while its speaker's lips are still, or silent while they move.

    Args:
        movement: (time,): the face's lip movement.
        is_visible: (time,): the ratio is 0 where this is false.
        power: (time,): the source's power.
        mixture_power: (time,): the power of all sources.
    """
    speech_movement = MIN_SPEECH_MOVEMENT
    if is_visible.any():
        speech_movement = max(np.quantile(movement[is_visible], 0.85), MIN_SPEECH_MOVEMENT)
    relative_movement = compute_moving_mean(movement, SMOOTHING_FRAMES) / speech_movement
    moving = np.interp(relative_movement, (0.25, 0.5), (0, 1))[:, None]
    expected = ACTIVITY_GIVEN_STILL + moving * (ACTIVITY_GIVEN_MOVING - ACTIVITY_GIVEN_STILL)

    mixture_level = compute_moving_mean(mixture_power.astype(float), LEVEL_WINDOW_FRAMES) + 1e-20
    relative_power = compute_moving_mean(power.astype(float), SMOOTHING_FRAMES) / mixture_level
    activity = np.interp(relative_power, (0.02, 0.15), (0, 1))[:, None]
    observed = np.hstack([shift_frames(activity, offset) for offset in OFFSETS.tolist()])

    active_ratios = observed * expected / ACTIVITY_PRIOR
    inactive_ratios = (1 - observed) * (1 - expected) / (1 - ACTIVITY_PRIOR)
    return PAUSE_WEIGHT * is_visible[:, None] * np.log(active_ratios + inactive_ratios)
