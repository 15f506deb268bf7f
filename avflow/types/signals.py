"""Sampled signals. Each has a rate and a start time, so that signals are aligned by time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

type Seconds = float
"""A time or a duration, in seconds."""
type Array = NDArray[Any]
"""A NumPy array of any shape and dtype."""


class Signal:
    """An array whose row `i` covers the time from `start + i / rate` to the next row."""

    rate: float
    """Rows per second."""
    start: Seconds
    _array_field: ClassVar[str]
    """The name of the subclass's field that contains the rows."""

    def __post_init__(self) -> None:
        object.__setattr__(self, self._array_field, np.asarray(self._rows))
        if not self.rate > 0:
            raise ValueError(f"rate must be above 0, got {self.rate}")

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def duration(self) -> Seconds:
        return len(self) / self.rate

    @property
    def end(self) -> Seconds:
        return self.start + self.duration

    @property
    def times(self) -> Array:
        """(time,): the center of each row, in seconds."""
        return self.start + (np.arange(len(self)) + 0.5) / self.rate

    def find_row_range(self, start: Seconds, end: Seconds) -> tuple[int, int]:
        """Return the half-open range of the rows whose centers lie from `start` to `end`."""
        positions = (np.array([start, end]) - self.start) * self.rate
        positions = np.clip(positions, 0, len(self))
        start_index, end_index = np.floor(positions + 0.5 + 1e-6).astype(int).tolist()
        return start_index, max(start_index, end_index)

    def slice(self, start: Seconds, end: Seconds) -> Self:
        """Return the segment from `start` to `end`. Its rows keep their times."""
        start_index, end_index = self.find_row_range(start, end)
        rows = self._rows[start_index:end_index]
        return self._replace(rows, self.start + start_index / self.rate)

    def shifted(self, by: Seconds) -> Self:
        """Return the same rows, starting `by` seconds later."""
        return self._replace(self._rows, self.start + by)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Concatenate consecutive `parts`. The result has the first part's rate and start."""
        rows = np.concatenate([part._rows for part in parts])
        return parts[0]._replace(rows, parts[0].start)

    @property
    def _rows(self) -> Array:
        return getattr(self, self._array_field)

    def _replace(self: Any, rows: Array, start: Seconds) -> Any:
        return replace(self, **{self._array_field: rows}, start=start)


@dataclass(frozen=True, eq=False)
class Audio(Signal):
    """Mono audio. `samples` is float32 of shape (time,), with full scale at 1."""

    samples: Array
    rate: int
    start: Seconds = 0.0
    _array_field = "samples"

    def __post_init__(self) -> None:
        object.__setattr__(self, "samples", np.asarray(self.samples, np.float32))
        super().__post_init__()
        if self.samples.ndim != 1:
            raise ValueError(f"samples must have shape (time,), got {self.samples.shape}")

    def resample(self, rate: int) -> Audio:
        """Return the audio at `rate` samples per second."""
        if rate == self.rate:
            return self
        from ..algorithms.resampling import resample

        return Audio(resample(self.samples, self.rate, rate), rate, self.start)

    def at_source_rate(self) -> Audio:
        """Return a file's audio at the file's own sample rate if that is lower, and else `self`."""
        return self

    def resample_like(self, other: Audio) -> Audio:
        """Return the audio at the sample rate of `other`, trimmed or zero-padded to its length."""
        samples = self.resample(other.rate).samples[: len(other)]
        return Audio(np.pad(samples, (0, len(other) - len(samples))), other.rate, self.start)


@dataclass(frozen=True, eq=False)
class Video(Signal):
    """Upright grayscale video. `frames` is uint8 of shape (time, height, width)."""

    frames: Array
    rate: float
    start: Seconds = 0.0
    _array_field = "frames"

    @property
    def size(self) -> tuple[int, int]:
        """A frame's width and height, in pixels."""
        return self.frames.shape[2], self.frames.shape[1]

    def stream(self, longest_side: int | None = None, *, colour: bool = False) -> Iterator[Array]:
        """Yield one frame at a time. A video file is decoded in constant memory.

        Args:
            longest_side: Downscale a file's frames to this many pixels. Frames that are already in
                memory keep their size.
            colour: Yield (height, width, 3) RGB instead of (height, width) grayscale.
        """
        if colour:
            return (np.dstack([frame] * 3) for frame in self.frames)
        return iter(self.frames)


@dataclass(frozen=True, eq=False)
class Features(Signal):
    """Frame-level features. `values` has shape (time, ...), and `names` may label its columns."""

    values: Array
    rate: float
    start: Seconds = 0.0
    names: tuple[str, ...] = ()
    _array_field = "values"

    def at(self, times: Array) -> Array:
        """Interpolate the values linearly at `times`. The first and last rows extend outward."""
        positions = np.clip((times - self.start) * self.rate - 0.5, 0, len(self) - 1)
        before = positions.astype(int)
        after = np.minimum(before + 1, len(self) - 1)
        weights = (positions - before).astype(np.float32)
        weights = weights.reshape(-1, *[1] * (self.values.ndim - 1))
        return self.values[before] * (1 - weights) + self.values[after] * weights

    def with_values(self, values: Array, names: Sequence[str] = ()) -> Features:
        """Return `Features` with new `values` and `names`, and the same rate and start."""
        return Features(values, self.rate, self.start, tuple(names))


def get_stored_type(value: object) -> type:
    """Return the class that `value` is serialized as. For a lazy file, that is its signal's."""
    return getattr(type(value), "stored_as", type(value))


def get_field_values(value: Any) -> dict[str, Any]:
    """Return a dataclass's constructor arguments, without the copies that `asdict` makes."""
    names = [field.name for field in fields(get_stored_type(value)) if field.init]
    return {name: getattr(value, name) for name in names}
