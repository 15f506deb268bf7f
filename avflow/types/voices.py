"""The values of audio-only separation, and of speaker selection by lip features."""

from collections.abc import Sequence
from dataclasses import dataclass

from .labels import Labels
from .signals import Audio, Features, Seconds


@dataclass(frozen=True, eq=False)
class Voices:
    """Denoised speech, separated into two sources. Either may be silent."""

    first: Audio
    second: Audio
    swaps: Features
    """(time,): the probability that the permutation of the sources changes at this frame."""

    @property
    def speech(self) -> Audio:
        """The sum of both sources."""
        return Audio(self.first.samples + self.second.samples, self.first.rate, self.first.start)


@dataclass(frozen=True, eq=False)
class LipCue:
    """Each person's lip features. They are 0 in frames where the face is not visible."""

    shape: Features
    """(time, people, size): mouth features that correlate with the person's speech."""
    movement: Features
    """(time, people): the amount of motion: about 0.7 in speech, and under 0.2 at rest."""


@dataclass(frozen=True, eq=False)
class Choice:
    """A selector's result."""

    audio: Audio
    """The sum of the selected sources."""
    example: Audio
    """Up to 2 s of enrollment audio of the target speaker. It is empty without interference."""


@dataclass(frozen=True, eq=False)
class Speaker:
    """One person's separated speech."""

    audio: Audio
    """It is empty if the person does not speak."""
    turns: Labels
    """The segments in which the person speaks."""
    view: tuple[Seconds, float, float, float] | None = None
    """The time of the best frame for a thumbnail, followed by `Face.box` at that time."""


@dataclass(frozen=True, eq=False)
class Speakers:
    people: Sequence[Speaker]
    """Those who are seen and then those who are not, each in order of first appearance."""
    face_count: int = 0
    """How many of `people` are seen, anywhere in the recording."""
