"""One decision for each turn of an off-screen speaker, so that the voice never cuts in and out."""

import numpy as np

from avflow import Array

from ..common.filters import dilate_mask, list_runs
from ..common.mouths import LIP_FRAME_RATE
from .evidence import Evidence
from .interference import detect_audible_sources

# A longer pause ends a turn.
MAX_PAUSE_FRAMES = 2 * LIP_FRAME_RATE + 1
# The evidence of interference, as a mean over a turn, above which the turn is removed.
MIN_MEAN_ATTENUATION = 0.45
# A speaker this far above the visible one is a voice-over, which is mixed to be heard.
VOICE_OVER_LEVEL_DB = 8.0
# A turn stays audible wherever the lips do not identify its source. The louder the turn is
# relative to the visible speaker, the larger the identified fraction of it must be.
RELATIVE_LEVELS_DB, MIN_IDENTIFIED_FRACTIONS = (-10.0, 0.0, 6.0), (0.5, 0.75, 0.95)


def select_removed_turns(
    evidence: Evidence, is_off_screen: Array, frame_attenuation: Array
) -> Array:
    """Return each source's attenuation (2, time): 1 throughout a removed turn, and otherwise 0.

    Args:
        is_off_screen: (2, time): whether the lips show that the visible speaker is the other
            source. No other frame is removed, since the sources may be permuted there.
        frame_attenuation: (2, time): the attenuation that each frame's own evidence supports.
    """
    attenuation = np.zeros(is_off_screen.shape)
    is_identified = is_off_screen.any(axis=0)
    if not is_identified.any():
        return attenuation
    # An unidentified frame takes the source index of the nearest identified one.
    frame_indices = np.arange(len(is_identified))
    identified_sources = is_off_screen.argmax(axis=0)[is_identified]
    interpolated = np.interp(frame_indices, frame_indices[is_identified], identified_sources)
    source_indices = interpolated.round().astype(int)
    is_audible = np.choose(source_indices, detect_audible_sources(evidence))
    interferer_power = np.choose(source_indices, evidence.loudness)
    target_power = np.choose(1 - source_indices, evidence.loudness)

    # A turn extends into half of the pause on either side.
    for turn in list_runs(dilate_mask(is_audible, MAX_PAUSE_FRAMES)):
        audible_frames = frame_indices[turn][is_audible[turn]]
        power_ratio = interferer_power[turn].sum() / (target_power[turn].sum() + 1e-20)
        level_db = 10 * np.log10(power_ratio)
        min_fraction = np.interp(level_db, RELATIVE_LEVELS_DB, MIN_IDENTIFIED_FRACTIONS)
        if (
            level_db < VOICE_OVER_LEVEL_DB
            and frame_attenuation[:, audible_frames].max(axis=0).mean() > MIN_MEAN_ATTENUATION
            and np.average(is_identified[turn], weights=interferer_power[turn]) > min_fraction
        ):
            attenuation[:, turn] = is_off_screen[:, turn]
    return attenuation
