"""Labeled time segments: words, phones or visemes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from .signals import Array, Seconds

# These mean silence in every label set. "S" does not: it is also a spelled letter and a phone.
SILENCES = frozenset({"", "sil", "sp"})
"""The labels that mean silence among words and phones."""
SILENT_VISEME = "S"
BOUNDARY_TOLERANCE_SECONDS = 1e-6


class Segment(NamedTuple):
    """A label, and its start and end in seconds."""

    label: str
    start: Seconds
    end: Seconds


@dataclass(frozen=True)
class Labels:
    """Segments in time order. The labels `sil` and `sp` mean silence."""

    segments: Sequence[Segment]
    silence: str | None = field(default=None, compare=False)
    """An additional label that means silence in this label set, such as the viseme `S`."""
    confidences: Sequence[float] | None = field(default=None, compare=False)
    """From a recognizer, the probability that each segment's label is right."""
    # Seconds that `slice` removed from the first and from the last segment, for `join`.
    _trimmed: tuple[Seconds, Seconds] = field(
        default=(0.0, 0.0), init=False, compare=False, repr=False
    )

    def __post_init__(self) -> None:
        segments = tuple(
            Segment(str(label), float(start), float(end)) for label, start, end in self.segments
        )
        object.__setattr__(self, "segments", segments)
        if self.confidences is not None and len(self.confidences) != len(segments):
            raise ValueError(
                f"confidences must have one value for each of {len(segments)} segments, "
                f"got {len(self.confidences)}"
            )

    def __iter__(self) -> Iterator[Segment]:
        return iter(self.segments)

    def __len__(self) -> int:
        return len(self.segments)

    @classmethod
    def from_frames(cls, labels: Sequence[str], rate: float, start: Seconds = 0.0) -> Labels:
        """Return one segment for each run of equal labels."""
        frames = [
            Segment(label, start + index / rate, start + (index + 1) / rate)
            for index, label in enumerate(labels)
        ]
        return cls(frames).merged()

    @classmethod
    def join(cls, parts: Sequence[Labels]) -> Labels:
        """Concatenate consecutive parts. Repeated words remain separate segments.

        Segments are merged only at the boundary between parts, and only if they are silence or
        the two halves of a segment that `slice` divided.
        """
        parts = [part for part in parts if part]
        segments: list[Segment] = []
        confidences: list[float] = []
        for index, part in enumerate(parts):
            first, *rest = part
            previous_trimmed = parts[index - 1]._trimmed[1]
            if index > 0 and part._continues(segments[-1], previous_trimmed):
                first = first._replace(start=segments.pop().start)
            elif index > 0 and part._repeats_transition(segments[-2:], previous_trimmed):
                first = rest.pop(0)._replace(start=segments.pop().start)
            # A merged segment has the confidence of its later half.
            confidences[len(segments) :] = (part.confidences or ())[-1 - len(rest) :]
            segments += [first, *rest]
        silence = next((part.silence for part in parts if part.silence), None)
        has_confidences = bool(parts) and all(part.confidences for part in parts)
        return cls(segments, silence, confidences if has_confidences else None)

    def _continues(self, previous: Segment, previous_trimmed: Seconds) -> bool:
        """Return whether the first segment is the remainder of the segment `previous`."""
        first = self.segments[0]
        if first.label != previous.label:
            return False
        if abs(first.start - previous.end) > BOUNDARY_TOLERANCE_SECONDS:
            return False
        if first.label in self.silences:
            return True
        # Chunks are decoded independently, so their times for one word differ slightly.
        previous_end = previous.end + previous_trimmed
        first_start = first.start - self._trimmed[0]
        overlap = min(previous_end, first.end) - max(previous.start, first_start)
        min_duration = min(previous_end - previous.start, first.end - first_start)
        return overlap > max(min_duration / 2, BOUNDARY_TOLERANCE_SECONDS)

    def _repeats_transition(self, previous: Sequence[Segment], previous_trimmed: Seconds) -> bool:
        """Return whether this part starts with the two segments that end the previous part.

        That happens if each of two chunks puts one transition on its own side of their boundary.
        """
        if len(previous) < 2:
            return False
        if [segment.label for segment in previous] != [s.label for s in self.segments[:2]]:
            return False
        last, first = previous[-1], self.segments[0]
        return (
            abs(first.start - last.end) <= BOUNDARY_TOLERANCE_SECONDS
            and previous_trimmed > last.end - last.start
            and self._trimmed[0] > first.end - first.start
        )

    @staticmethod
    def infer_silence(class_names: Iterable[str]) -> str | None:
        """Return `S` if a frame classifier with these classes uses it for silence, or else None.

        Every frame has a class, so one class is silence. That is `S` unless `sil` is a class.
        """
        names = set(class_names)
        if SILENT_VISEME in names and SILENCES.isdisjoint(names):
            return SILENT_VISEME
        return None

    @property
    def end(self) -> Seconds:
        return self.segments[-1].end if self.segments else 0.0

    @property
    def silences(self) -> frozenset[str]:
        """All labels that mean silence in this label set."""
        return SILENCES if self.silence is None else SILENCES | {self.silence}

    @property
    def spoken(self) -> list[str]:
        """The labels without silence."""
        silences = self.silences
        return [segment.label for segment in self if segment.label not in silences]

    def merged(self) -> Labels:
        """Return a copy in which each run of equal labels is one segment, without confidences."""
        runs = [list(run) for _, run in groupby(self, key=lambda segment: segment.label)]
        segments = [run[0]._replace(end=run[-1].end) for run in runs]
        return replace(self, segments=segments, confidences=None)

    def at(self, times: Array) -> Array:
        """Return the label of the last segment that starts by each time, or of the first one."""
        index = np.searchsorted([segment.start for segment in self], times, side="right") - 1
        return np.array([segment.label for segment in self])[np.maximum(index, 0)]

    def slice(self, start: Seconds, end: Seconds) -> Labels:
        """Return the segments from `start` to `end`, clipped to that interval."""
        # The second condition keeps a zero-length segment that lies exactly at `start`.
        indices = [
            index
            for index, segment in enumerate(self)
            if segment.start < end and (segment.end > start or segment.start == start)
        ]
        selected = [self.segments[index] for index in indices]
        confidences = self.confidences and [self.confidences[index] for index in indices]
        clipped = [
            Segment(segment.label, max(segment.start, start), min(segment.end, end))
            for segment in selected
        ]
        result = replace(self, segments=clipped, confidences=confidences)
        if selected:
            trimmed = (clipped[0].start - selected[0].start, selected[-1].end - clipped[-1].end)
            object.__setattr__(result, "_trimmed", trimmed)
        return result

    def shifted(self, by: Seconds) -> Labels:
        """Return a copy with `by` seconds added to every time."""
        segments = [Segment(label, start + by, end + by) for label, start, end in self]
        result = replace(self, segments=segments)
        object.__setattr__(result, "_trimmed", self._trimmed)
        return result
