"""Media files as `Audio` and `Video` that are decoded on first use.

The decoders are imported on first use too, so that planning a run loads neither PyAV nor OpenCV.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..support.errors import MediaError
from ..types.signals import Array, Audio, Seconds, Signal, Video
from .array_video import ARRAY_SUFFIXES, read_frame_array

SAMPLE_RATE = 16000
FRAME_RATE = 25
BLANK_FRAME_SIDE = 16
MAX_VIDEO_BYTES = 4 << 30


class _FileSignal(Signal):
    """A segment of a media file."""

    stored_as: type
    """The in-memory signal class."""
    path: Path
    offset: Seconds
    """The start of the segment on the file's timeline."""
    max_duration: Seconds | None

    def __init__(self, *, start: Seconds = 0.0, **attributes: Any) -> None:
        # `Audio` and `Video` are frozen, so ordinary assignment raises.
        vars(self).update(attributes, start=start)

    def __repr__(self) -> str:
        return f"<{self.stored_as.__name__} from {self.path}>"

    @property
    def duration(self) -> Seconds:
        from .timeline import read_timeline

        remaining = max(0.0, read_timeline(self.path).duration - self.offset)
        return remaining if self.max_duration is None else min(remaining, self.max_duration)

    def slice(self, start: Seconds, end: Seconds) -> Self:
        if self._is_decoded:
            return super().slice(start, end)
        row_indices = np.round(np.subtract([start, end], self.start) * self.rate)
        relative_start, relative_end = (row_indices / self.rate).clip(0, self.duration)
        return self._copy_lazily(
            offset=self.offset + relative_start,
            max_duration=relative_end - relative_start,
            start=self.start + relative_start,
        )

    def shifted(self, by: Seconds) -> Self:
        if self._is_decoded:
            return super().shifted(by)
        return self._copy_lazily(start=self.start + by)

    @property
    def _is_decoded(self) -> bool:
        return self._array_field in vars(self)

    def _copy_lazily(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    def _replace(self, rows: Array, start: Seconds) -> Any:
        return self.stored_as(rows, self.rate, start)


class _AudioFile(_FileSignal, Audio):
    stored_as = Audio
    channel: int | None
    track: int | None

    @cached_property
    def samples(self) -> Array:
        from .audio_reader import read_mono_audio

        end = math.inf if self.max_duration is None else self.offset + self.max_duration
        audio = read_mono_audio(self.path, self.rate, self.offset, end, self.channel, self.track)
        return audio.samples

    @property
    def duration(self) -> Seconds:
        return len(self) / self.rate if self._is_decoded else super().duration

    def at_source_rate(self) -> Audio:
        from .audio_reader import read_audio_format

        source_rate = read_audio_format(self.path, self.track).sample_rate
        if source_rate >= self.rate:
            return self
        attributes = {name: value for name, value in vars(self).items() if name != "samples"}
        return _AudioFile(**attributes | {"rate": source_rate})


class _VideoFile(_FileSignal, Video):
    """A file without a video stream gives blank frames."""

    stored_as = Video
    thread_count: int

    def __len__(self) -> int:
        return max(1, round(self.duration * self.rate))

    @property
    def size(self) -> tuple[int, int]:
        from .video_reader import read_frame_size

        if not self._has_video_stream():
            return BLANK_FRAME_SIDE, BLANK_FRAME_SIDE
        return read_frame_size(self.path)

    def stream(self, longest_side: int | None = None, *, colour: bool = False) -> Iterator[Array]:
        from .video_reader import decode_video

        if not self._has_video_stream():
            return create_blank_video(self).stream(colour=colour)
        return decode_video(
            self.path,
            self.rate,
            self.offset,
            len(self),
            longest_side=longest_side,
            is_color=colour,
            thread_count=self.thread_count,
        )

    @cached_property
    def frames(self) -> Array:
        frames = self.stream()
        first_frame = next(frames)
        if first_frame.nbytes * len(self) > MAX_VIDEO_BYTES:
            raise MediaError(f"{self.path}: its frames would take over 4 GB; use Video.stream()")
        return np.stack([first_frame, *frames])

    def _has_video_stream(self) -> bool:
        from .timeline import read_timeline

        return "video" in read_timeline(self.path).streams


def open_audio(
    path: Path | str,
    start: Seconds = 0.0,
    end: Seconds | None = None,
    *,
    rate: int = SAMPLE_RATE,
    channel: int | None = None,
    track: int | None = None,
) -> Audio:
    """Return a media file's audio as mono. It is decoded on first use, and its `start` is 0.

    Args:
        path: A local file.
        start: The start of the segment to read, in seconds.
        end: The end of the segment, or None for the end of the file.
        rate: The sample rate to resample to, in Hz.
        channel: The index of one channel, or None to downmix all of them.
        track: The index of an audio track, or None for the one that a player would select.
    """
    max_duration = None if end is None else end - start
    return _AudioFile(
        path=Path(path),
        rate=rate,
        offset=start,
        max_duration=max_duration,
        channel=channel,
        track=track,
    )


def open_video(
    path: Path | str,
    start: Seconds = 0.0,
    end: Seconds | None = None,
    *,
    rate: float = FRAME_RATE,
    thread_count: int = 1,
) -> Video:
    """Return a media file's video, time-aligned with `open_audio`. It is decoded on first use.

    Args:
        path: A local file. A `.npy` or `.npz` file of frames is read at once, as 25 a second.
        start: The start of the segment to read, in seconds.
        end: The end of the segment, or None for the end of the file.
        rate: The constant frame rate to resample to, in frames per second.
        thread_count: The number of decoder threads. An intact file gives the same frames with any.
    """
    if Path(path).suffix.lower() in ARRAY_SUFFIXES:
        video = Video(read_frame_array(Path(path)), FRAME_RATE)
        video = video.slice(start, video.end if end is None else end)
        frame_indices = np.arange(round(video.duration * rate)) * FRAME_RATE // rate
        return Video(video.frames[frame_indices.astype(int)], rate)
    max_duration = None if end is None else end - start
    return _VideoFile(
        path=Path(path),
        rate=rate,
        offset=start,
        max_duration=max_duration,
        thread_count=thread_count,
    )


def create_blank_video(video: Video) -> Video:
    """Return small black frames with the length, rate and start of `video`."""
    frames = np.zeros((len(video), BLANK_FRAME_SIDE, BLANK_FRAME_SIDE), np.uint8)
    return Video(frames, video.rate, video.start)
