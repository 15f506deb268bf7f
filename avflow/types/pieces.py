"""The result of a `cut` step, which splits an utterance into any number of new ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .signals import Seconds


@dataclass(frozen=True, eq=False)
class Piece:
    """A segment of an utterance that becomes a corpus item."""

    start: Seconds = 0.0
    """On the utterance's timeline."""
    end: Seconds | None = None
    """None means the end of the utterance."""
    columns: Mapping[str, Any] = field(default_factory=dict)
    """Fields of the new corpus row, in addition to those inherited from the utterance."""
    value: Any = None
    """Any further data for later steps."""
    dropped: str = ""
    """The reason for excluding the segment from the corpus, or "" to include it."""
