"""The results of stages, other than plain signals and labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from .labels import Labels
from .signals import Array, Audio, Features, Video


@dataclass(frozen=True, eq=False)
class Lips:
    """A lip tracker's result, with one row for each frame of the video."""

    mouth: Video
    """The stabilized mouth crop."""
    points: Features
    """(time, points, 2): x and y within the crop, in pixels."""
    confidence: Features
    """(time,): the detection confidence, from 0 where no face is visible, to 1."""
    face: int | None = None
    """The number of the tracked face, from the left, or None if there was only one."""


@dataclass(frozen=True, eq=False)
class Bigram:
    """A language model: `joint[i, j]` is the probability of `names[i]` followed by `names[j]`."""

    names: tuple[str, ...]
    joint: Array


@dataclass(frozen=True, eq=False)
class Decoding:
    """A decoder's result: the best segments, and each label's probability in each frame.

    The class `S` is the silent viseme, unless `sil` is also a class or `labels.silence` is set.
    """

    labels: Labels
    posteriors: Features

    def __post_init__(self) -> None:
        if self.labels.silence is None:
            class_names = [*self.posteriors.names, *(segment.label for segment in self.labels)]
            labels = replace(self.labels, silence=Labels.infer_silence(class_names))
            object.__setattr__(self, "labels", labels)


@dataclass(frozen=True, eq=False)
class Masker:
    """An interfering speaker, and their relation to the target speaker, such as `same gender`."""

    audio: Audio
    pairing: str


@dataclass(frozen=True)
class Table:
    """Rows of plain values, written as CSV."""

    rows: Sequence[dict[str, Any]]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row))


@dataclass(frozen=True)
class Picture:
    """A PNG image, for the report or for a file."""

    png: bytes
    svg: bytes = b""
    """The same figure as SVG, or empty."""


@dataclass(frozen=True)
class File:
    """The content of a file, which is written unchanged."""

    suffix: str
    content: bytes
