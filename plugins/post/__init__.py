"""Post-filters for a separator's estimate."""

from .bleed import remove_bleed
from .filters import polish, without_rivals
from .full_band import transfer_gains
from .leveling import level_speakers
from .microphones import detect_turns, select_microphones
from .segment_detection import detect_segments
from .segment_filter import apply_segments

__all__ = [
    "apply_segments",
    "detect_segments",
    "detect_turns",
    "level_speakers",
    "polish",
    "remove_bleed",
    "select_microphones",
    "transfer_gains",
    "without_rivals",
]
