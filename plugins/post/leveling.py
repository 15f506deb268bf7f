"""Bring the speakers of enhanced audio to one level, without identifying them."""

from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt
from numpy.lib.stride_tricks import sliding_window_view

from avflow import Array, Features, node

from ..common.filters import compute_moving_mean

# A frame has speech if the enhancer retains this fraction of its power, it is in this range below
# the recording's peak, and it exceeds a nearby frame by this much, which steady noise does not.
MIN_RETAINED_FRACTION = 0.1
SPEECH_RANGE_DB = 40.0
MIN_MODULATION_DB = 12.0
MODULATION_CONTEXT_FRAMES = 6
PEAK_FRAME_COUNT = 8
# A turn's level is the mean power of the frames that are at most this far below its peak.
TURN_RANGE_DB = 20.0
LEVEL_STEP_DB = 2.0
# The standard deviations of a frame's level above and below its speaker's level.
UPPER_DEVIATION_DB = 3.0
LOWER_DEVIATION_DB = 9.0
# Any speaker has weak frames, so their cost is limited.
MAX_LOWER_COST = 2.0
FADE_FRAMES = 3
POWER_FLOOR = 1e-20


@node(stage="leveler")
def level_speakers(
    speech_power: Features,
    mixture_power: Features,
    *,
    max_gain_db: Annotated[float, Ge(0)] = 30.0,
    change_cost: Annotated[float, Gt(0)] = 10.0,
) -> Features:
    """Return amplitude gains that raise every microphone and every turn to the loudest's level.

    A turn is a segment of constant speech level. It gets one gain, which keeps its dynamics.

    speech_power: (time, microphones): the power of the enhanced audio.
    mixture_power: (time, microphones): the power before enhancement.
    max_gain_db: the limit on the gain.
    change_cost: the negative log probability of a change of level. More gives longer turns.
    """
    powers = speech_power.values.astype(float)
    max_gain = 10 ** (max_gain_db / 10)

    microphone_levels = np.array([_measure_level(column) for column in powers.T])
    microphone_gains = microphone_levels.max() / (microphone_levels + POWER_FLOOR)
    has_speech = powers.sum(axis=0) > MIN_RETAINED_FRACTION * mixture_power.values.sum(axis=0)
    microphone_gains = np.where(has_speech, microphone_gains.clip(1, max_gain), 1)

    total_power = powers @ microphone_gains
    is_retained = (
        total_power > MIN_RETAINED_FRACTION * (mixture_power.values * has_speech) @ microphone_gains
    )
    turn_gains = _compute_turn_gains(total_power, is_retained, change_cost)
    gains = (turn_gains[:, None] * microphone_gains).clip(max=max_gain)
    fades = np.exp(compute_moving_mean(np.log(gains), FADE_FRAMES))
    # A fade lies within the turn with the higher gain, so that it amplifies no louder neighbor.
    return speech_power.with_values(np.sqrt(np.minimum(gains, fades)).astype(np.float32))


def _compute_peak_power(powers: Array) -> float:
    return float(np.sort(powers)[-PEAK_FRAME_COUNT:].mean())


def _measure_level(powers: Array) -> float:
    return float(powers[powers >= _compute_peak_power(powers) / 10 ** (TURN_RANGE_DB / 10)].mean())


def _compute_turn_gains(powers: Array, is_retained: Array, change_cost: float) -> Array:
    """Return the power gain for each frame of `powers` (time,)."""
    peak_power = _compute_peak_power(powers) + POWER_FLOOR
    levels_db = 10 * np.log10(powers / peak_power + POWER_FLOOR)
    padded_db = np.pad(levels_db, MODULATION_CONTEXT_FRAMES, "edge")
    floors_db = sliding_window_view(padded_db, 2 * MODULATION_CONTEXT_FRAMES + 1).min(axis=1)
    thresholds_db = np.maximum(floors_db + MIN_MODULATION_DB, -SPEECH_RANGE_DB)
    speech_indices = np.flatnonzero(is_retained & (levels_db > thresholds_db))
    if len(speech_indices) == 0:
        return np.ones(len(powers))

    states = _decode_levels(levels_db[speech_indices], change_cost)
    change_indices = np.flatnonzero(np.diff(states)) + 1
    turns = np.split(powers[speech_indices], change_indices)
    turn_levels = np.array([_measure_level(turn) for turn in turns])
    # The target is the median level by energy, which a short loud turn does not raise.
    energies = [turn.sum() for turn in turns]
    target_level = np.quantile(turn_levels, 0.5, weights=energies, method="inverted_cdf")
    speech_gains = np.repeat(target_level / turn_levels, [len(turn) for turn in turns])
    # The frames between two turns get the lower of their gains.
    next_indices = np.searchsorted(speech_indices, np.arange(len(powers)))
    previous_indices = np.searchsorted(speech_indices, np.arange(len(powers)), side="right") - 1
    return np.minimum(
        speech_gains.take(previous_indices, mode="clip"),
        speech_gains.take(next_indices, mode="clip"),
    )


def _decode_levels(levels_db: Array, change_cost: float) -> Array:
    """Return each frame's state in the Viterbi path through a grid of speech levels."""
    state_levels_db = np.arange(0, -SPEECH_RANGE_DB, -LEVEL_STEP_DB)
    differences_db = levels_db[:, None] - state_levels_db
    upper_costs = (differences_db / UPPER_DEVIATION_DB) ** 2 / 2
    lower_costs = np.minimum((differences_db / LOWER_DEVIATION_DB) ** 2 / 2, MAX_LOWER_COST)
    costs = np.where(differences_db > 0, upper_costs, lower_costs)
    for index in range(1, len(costs)):
        costs[index] += np.minimum(costs[index - 1], costs[index - 1].min() + change_cost)

    states = costs.argmin(axis=1)
    for index in range(len(costs) - 2, -1, -1):
        if costs[index, states[index + 1]] <= costs[index].min() + change_cost:
            states[index] = states[index + 1]
    return states
