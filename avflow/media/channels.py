"""Distinguish the channels of one stereo microphone from those of separate microphones."""

from pathlib import Path

import numpy as np

from .audio_reader import compute_frame_powers

FRAME_RATE = 10
# The level difference between two channels of one microphone varies by less than this.
MAX_LEVEL_VARIATION_DB = 6.0
RELATIVE_POWER_FLOOR = 1e-4


def detect_microphones(path: Path, track: int) -> list[int | None]:
    """Return the channels of the audio track `track` that should be enhanced independently.

    Returns:
        The indices of the non-silent channels if they come from separate microphones, `[None]` if
        they should be enhanced together, and `[]` if the track is silent.
    """
    powers = compute_frame_powers(path, FRAME_RATE, track)
    active_channels = np.flatnonzero(powers.any(axis=1))
    if len(active_channels) == 0:
        return []
    if len(active_channels) == 1:
        return [None]
    powers = powers[active_channels][:, powers.any(axis=0)]
    floor = RELATIVE_POWER_FLOOR * powers.mean(axis=1, keepdims=True)
    levels_db = 10 * np.log10(powers + floor)
    pairwise_differences_db = levels_db[:, None] - levels_db
    low_db, high_db = np.quantile(pairwise_differences_db, (0.1, 0.9), axis=-1)
    if (high_db - low_db).max() > MAX_LEVEL_VARIATION_DB:
        return [int(channel) for channel in active_channels]
    return [None]
