"""Detect one speaker whom the separator has split across both sources."""

import numpy as np

from avflow import Array, Voices

from ..common.filters import compute_moving_mean
from ..common.mouths import LIP_FRAME_RATE

WINDOW_FRAMES = 2 * LIP_FRAME_RATE + 1
# Across this range of leakage, two sources go from usable to one speaker or a failed separation.
LEAKAGE_RANGE = (0.22, 0.35)


def compute_leakage(voices: Voices, frame_count: int) -> Array:
    """Return the fraction (frame_count,) of the weaker source's power that copies the stronger.

    Two speakers' waveforms are uncorrelated, so their leakage is near 0.
    """
    frame_length = round(voices.first.rate / LIP_FRAME_RATE)
    sample_count = frame_count * frame_length
    first, second = (
        np.pad(source.samples, (0, sample_count))[:sample_count].reshape(frame_count, frame_length)
        for source in (voices.first, voices.second)
    )
    powers = np.square([first, second]).sum(axis=2, dtype=float)
    cross_power = (first * second).sum(axis=1, dtype=float).clip(0)
    leaked_power = cross_power**2 / (powers.max(axis=0) + 1e-30)
    weaker_power = compute_moving_mean(powers.min(axis=0), WINDOW_FRAMES)
    return compute_moving_mean(leaked_power, WINDOW_FRAMES) / (weaker_power + 1e-30)
