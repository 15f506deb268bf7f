"""The values that pass between the steps of speech fragment decoding."""

from dataclasses import dataclass

from .labels import Labels
from .signals import Features


@dataclass(frozen=True, eq=False)
class Ratemap(Features):
    """(time, channels): the compressed envelope of each auditory filter, never below 0."""


@dataclass(frozen=True)
class Pitches:
    """The pitch candidates of each frame."""

    hertz: Features
    """(time, candidates): f0 in Hz, in descending order of strength."""
    strength: Features
    """(time, candidates): the approximate fraction of the spectrum that each one explains."""
    support: Features
    """(time, candidates, channels): each channel's autocorrelation at each candidate's period."""


@dataclass(frozen=True)
class Fragments:
    """Regions of a ratemap that each belong to one source."""

    numbers: Features
    """(time, channels): each cell's fragment number, from 1, or 0 for an unassigned cell."""
    confidence: Features
    """(time, channels): the probability, from 0.5 to 1, that the cell has its fragment's source."""


@dataclass(frozen=True)
class Explanation:
    """A fragment decoder's result."""

    labels: Labels
    """The target speaker's words."""
    mask: Features
    """(time, channels): the probability that the target speaker dominates each cell."""
    prediction: Features | None = None
    """(time, channels): the target's clean ratemap according to the decoded states."""
