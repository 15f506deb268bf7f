"""Measure a media file's streams from their packets, because headers are often wrong."""

import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, get_args

import av
from av.container import InputContainer

from ..support.errors import MediaError
from ..types.signals import Seconds
from .container import StreamType, find_default_stream, open_container

# Even in an intact file, the streams end a few frames before the declared duration.
TRUNCATION_TOLERANCE: Seconds = 0.5
# Audio packets are in time order, to within a few frames.
MAX_TIMESTAMP_REGRESSION: Seconds = 1.0
# Other formats estimate their duration from the bit rate or the file size.
FORMATS_WITH_EXACT_DURATION = ("mov", "matroska", "flac")


class TimeRange(NamedTuple):
    start: Seconds
    end: Seconds

    @property
    def duration(self) -> Seconds:
        return self.end - self.start


@dataclass(frozen=True)
class Timeline:
    """The time ranges of a file's streams. Time 0 is the start of the earlier default stream."""

    origin: Seconds
    """The container timestamp of time 0."""
    streams: dict[StreamType, TimeRange]
    """The default audio stream and the default video stream, if the file has them."""
    tracks: dict[int, TimeRange]
    """Each decodable audio track, by its index among the audio streams."""
    default_track: int

    @property
    def duration(self) -> Seconds:
        return max(time_range.end for time_range in self.streams.values())


def read_timeline(path: Path) -> Timeline:
    """Return the timeline of `path`. It is cached until the file changes.

    Raises:
        MediaError: If the file is unreadable or truncated, or its timestamps restart.
    """
    return _measure_timeline(path, read_file_signature(path))


def read_file_signature(path: Path) -> tuple[int, int, int] | None:
    """Return a cache key that changes with the file, or None if `path` is not a file."""
    if not path.is_file():
        return None
    status = path.stat()
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size


@lru_cache(maxsize=64)
def _measure_timeline(path: Path, _signature: object) -> Timeline:
    with open_container(path) as container:
        packet_ranges = _scan_packets(path, container)

        def measure_stream(stream: Any) -> TimeRange:
            start, end = packet_ranges[stream.index]
            # `start_time` excludes what an edit list or the codec delay hides.
            if stream.start_time is not None:
                start = float(stream.start_time * stream.time_base)
            return TimeRange(start, end)

        streams: dict[StreamType, TimeRange] = {}
        for stream_type in get_args(StreamType):
            stream = find_default_stream(container, stream_type)
            if stream and stream.index in packet_ranges:
                streams[stream_type] = measure_stream(stream)
        if not streams:
            raise MediaError(f"{path}: the file has no audio stream and no video stream")
        _check_truncation(path, container, max(end for _, end in packet_ranges.values()))

        tracks = {}
        default_track = 0
        if "audio" in streams:
            audio_streams: list[Any] = list(container.streams.audio)
            default_track = audio_streams.index(find_default_stream(container, "audio"))
            for track, stream in enumerate(audio_streams):
                if stream.cctx and stream.index in packet_ranges:
                    tracks[track] = measure_stream(stream)

    origin = min(start for start, _ in streams.values())

    def shift_to_origin(time_range: TimeRange) -> TimeRange:
        return TimeRange(max(0.0, time_range.start - origin), time_range.end - origin)

    return Timeline(
        origin,
        {stream_type: shift_to_origin(times) for stream_type, times in streams.items()},
        {track: shift_to_origin(times) for track, times in tracks.items()},
        default_track,
    )


def _scan_packets(path: Path, container: InputContainer) -> dict[int, TimeRange]:
    """Return the range of container timestamps that each stream covers, by stream index."""
    max_regression_ticks = {
        stream.index: MAX_TIMESTAMP_REGRESSION / (stream.time_base or 1)
        for stream in container.streams.audio
    }
    tick_ranges: dict[int, tuple[int, int]] = {}
    for packet in container.demux():
        packet_start = packet.dts if packet.pts is None else packet.pts
        if packet_start is None or packet.is_discard:
            continue
        packet_end = packet_start + (packet.duration or 0)
        start, end = tick_ranges.get(packet.stream_index, (packet_start, packet_end))
        if end - packet_end > max_regression_ticks.get(packet.stream_index, math.inf):
            elapsed = float((end - start) * packet.time_base)
            raise MediaError(
                f"{path}: its timestamps restart after {elapsed:.1f} s, "
                "as in concatenated files; give the parts separately"
            )
        tick_ranges[packet.stream_index] = (min(start, packet_start), max(end, packet_end))

    time_ranges = {}
    for index, (start, end) in tick_ranges.items():
        time_base = float(container.streams[index].time_base or 0)
        time_ranges[index] = TimeRange(start * time_base, end * time_base)
    return time_ranges


def _check_truncation(path: Path, container: InputContainer, end: Seconds) -> None:
    if container.duration and container.format.name.startswith(FORMATS_WITH_EXACT_DURATION):
        declared_end = container.duration / av.time_base
        if end < declared_end - TRUNCATION_TOLERANCE:
            raise MediaError(f"{path}: truncated: it ends at {end:.1f} s of {declared_end:.1f} s")
