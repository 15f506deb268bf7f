"""A face tracker's result."""

from collections.abc import Sequence
from dataclasses import dataclass

from .signals import Array, Features, Seconds, Video


@dataclass(frozen=True, eq=False)
class Face:
    """One person's face track, with a row for each frame of the video."""

    mouth: Video
    """The stabilized mouth crop. It is black in frames where the face is not visible."""
    confidence: Features
    """(time,): the detection confidence, from 0 where the face is not visible, to 1."""
    box: Features
    """(time, 3): the face's center x, center y and width, relative to the frame's longer side."""
    look: Array
    """The face embedding: a unit vector that is similar for one person in different shots."""
    points: Features | None = None
    """(time, 4, 2): both eyes, the nose and the mouth, as x and y in the frame's pixels."""


@dataclass(frozen=True, eq=False)
class MouthRegions:
    """Squares of the video's frames around each mouth, so that cropping needs no decoding."""

    boxes: Array
    """(count, 5), by frame: the frame's index, the left, top and side, and the downscale factor."""
    images: Sequence[bytes]
    """A grayscale JPEG file for each box. It is black outside the frame."""


@dataclass(frozen=True, eq=False)
class Faces:
    """All face tracks of a video."""

    people: Sequence[Face]
    """In order of first appearance, and from left to right within one shot."""
    doubtful: Sequence[Face] = ()
    """Low-confidence tracks. They have no face number, but may belong to a speaker."""
    cuts: Sequence[Seconds] = ()
    """The start time of each shot after the first."""
    regions: MouthRegions | None = None
