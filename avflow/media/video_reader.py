"""Decode a media file's video as upright frames at a constant frame rate."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from ..support.errors import MediaError
from ..support.notes import note_if_collecting
from ..types.signals import Array, Seconds
from .container import MAX_FRAME_PIXELS, decode_frames, find_default_stream, open_container
from .timeline import read_file_signature, read_timeline

FALLBACK_FRAME_RATE = 25
# A frame this close to the requested time is used without interpolation.
TIME_TOLERANCE: Seconds = 0.005
# Frames that are further apart than this are not interpolated.
MAX_INTERPOLATION_GAP: Seconds = 0.25
# The first plane of these formats is the luma. Reading it is five times as fast as converting.
PLANAR_FORMATS = ("yuv420p", "yuv422p", "yuv444p")
ASPECT_RATIO_TOLERANCE = 0.03
# For smaller frames, synchronizing decoder threads costs as much as they save.
MIN_THREADED_PIXELS = 640 * 480


class _TimedFrame(NamedTuple):
    time: Seconds
    frame: Any


def decode_video(
    path: Path,
    frame_rate: float,
    start: Seconds,
    frame_count: int,
    *,
    longest_side: int | None = None,
    is_color: bool = False,
    thread_count: int = 1,
) -> Iterator[Array]:
    """Yield uint8 frames, resampled by their timestamps. Frames outside the stream are black.

    Args:
        path: A media file that has a video stream.
        frame_rate: Output frames per second.
        start: The time of the first frame, on the file's `Timeline`.
        frame_count: The number of frames to yield.
        longest_side: Downscale the frames to at most this many pixels.
        is_color: Yield (height, width, 3) RGB instead of (height, width) grayscale.
        thread_count: The number of decoder threads for large frames.
    """
    timeline = read_timeline(path)
    video_start, video_end = timeline.streams["video"]
    with open_container(path) as container:
        stream = find_default_stream(container, "video")
        pixel_count = stream.cctx.width * stream.cctx.height
        if not 0 < pixel_count <= MAX_FRAME_PIXELS:
            raise MediaError(f"{path}: the video is damaged, or larger than 8192x8192")
        if pixel_count < MIN_THREADED_PIXELS:
            thread_count = 1
        converter = _FrameConverter(stream, longest_side, is_color)
        seek_time = timeline.origin + start if start > 0 else None
        frames = decode_frames(container, stream, seek_time, note_if_collecting, thread_count)
        timed_frames = _assign_times(frames, stream, timeline.origin)
        following = next(timed_frames, None)
        if following is None:
            raise MediaError(f"{path}: no video frame could be decoded")

        current = following
        for time in start + np.arange(frame_count) / frame_rate:
            while following is not None and following.time <= time + TIME_TOLERANCE:
                current, following = following, next(timed_frames, None)
            image = converter.convert(current.frame)
            elapsed = time - current.time
            gap = following.time - current.time if following else 0
            if not video_start - 1 / frame_rate < time < video_end + 1 / frame_rate:
                yield np.zeros_like(image)
            elif following and TIME_TOLERANCE < elapsed < gap < MAX_INTERPOLATION_GAP:
                weight = elapsed / gap
                next_image = converter.convert(following.frame)
                yield cv2.addWeighted(image, 1 - weight, next_image, weight, 0)
            else:
                yield image


def read_frame_size(path: Path) -> tuple[int, int]:
    """Return the width and height of an upright frame. It is cached until the file changes."""
    return _measure_frame_size(path, read_file_signature(path))


@lru_cache(maxsize=16)
def _measure_frame_size(path: Path, _signature: object) -> tuple[int, int]:
    height, width = next(decode_video(path, frame_rate=1, start=0, frame_count=1)).shape
    return width, height


def _assign_times(frames: Iterator[Any], stream: Any, origin: Seconds) -> Iterator[_TimedFrame]:
    """Use each frame's timestamp, or the nominal frame period if that is missing or regresses."""
    period = 1 / float(stream.guessed_rate or FALLBACK_FRAME_RATE)
    time = -period
    for frame in frames:
        is_valid = frame.time is not None and (frame.time - origin > time or time < 0)
        time = frame.time - origin if is_valid else time + period
        yield _TimedFrame(time, frame)


class _FrameConverter:
    """Converts a stream's frames to arrays of one size, with square pixels and rotation applied."""

    def __init__(self, stream: Any, longest_side: int | None, is_color: bool) -> None:
        self._pixel_format = "rgb24" if is_color else "gray"
        self._coded_aspect_ratio = stream.cctx.width / stream.cctx.height
        display_width = stream.cctx.width * float(stream.sample_aspect_ratio or 1)
        scale = min(1, (longest_side or np.inf) / max(display_width, stream.cctx.height))
        self._width = max(1, round(display_width * scale))
        self._height = max(1, round(stream.cctx.height * scale))
        self._reformatter = VideoReformatter()
        self._quarter_turns: int | None = None
        self._cached: tuple[Any, Array] | None = None

    def convert(self, frame: Any) -> Array:
        # Frame rate conversion requests most frames twice in a row.
        if self._cached is None or self._cached[0] is not frame:
            self._cached = frame, self._rotate(self._scale(frame), frame)
        return self._cached[1]

    def _scale(self, frame: Any) -> Array:
        """Letterbox a frame whose aspect ratio has changed, since stretching distorts faces."""
        width, height = self._width, self._height
        aspect_change = frame.width / frame.height / self._coded_aspect_ratio
        needs_letterbox = abs(aspect_change - 1) > ASPECT_RATIO_TOLERANCE
        if needs_letterbox:
            width = max(1, round(width * min(1, aspect_change)))
            height = max(1, round(height * min(1, 1 / aspect_change)))

        has_luma_plane = frame.format.name in PLANAR_FORMATS and frame.planes[0].line_size > 0
        if self._pixel_format == "gray" and has_luma_plane and width <= frame.width:
            image = _extract_luma(frame, width, height)
        else:
            image = self._reformatter.reformat(
                frame, width, height, format=self._pixel_format, interpolation="AREA", threads=1
            ).to_ndarray()
        if not needs_letterbox:
            return image
        margins = (self._height - height, self._width - width, 0)[: image.ndim]
        return np.pad(image, [(margin // 2, margin - margin // 2) for margin in margins])

    def _rotate(self, image: Array, frame: Any) -> Array:
        if self._quarter_turns is None:
            self._quarter_turns = round(frame.rotation / 90)
        if self._quarter_turns:
            image = np.rot90(image, self._quarter_turns)
        return np.ascontiguousarray(image)


def _extract_luma(frame: Any, width: int, height: int) -> Array:
    """Return the luma plane as (height, width), expanded to the full range from 0 to 255."""
    plane = frame.planes[0]
    strides = (plane.line_size, 1)
    luma: Array = np.ndarray((frame.height, frame.width), np.uint8, plane, 0, strides)
    if luma.shape != (height, width):
        luma = cv2.resize(luma, (width, height), interpolation=cv2.INTER_AREA)
    black, white = (0, 255) if frame.color_range == ColorRange.JPEG else (16, 235)
    gain = 255 / (white - black)
    return cv2.addWeighted(luma, gain, luma, 0, -black * gain)
