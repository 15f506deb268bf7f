"""Open a media container without network access, and decode its streams."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import av
from av.container import InputContainer
from av.stream import Disposition

from ..support.errors import MediaError
from ..support.notes import NoteCallback, ignore_note
from ..types.signals import Seconds

StreamType = Literal["audio", "video"]

# Playlists and concat scripts are excluded: they would read other files, or the network.
ALLOWED_FORMATS = (
    "aac,ac3,aiff,amr,asf,au,avi,caf,dv,eac3,flac,flv,h264,hevc,matroska,mov,mp3,mpeg,mpegts,"
    "mpegvideo,mxf,nistsphere,nut,ogg,w64,wav,wv"
)
MAX_FRAME_PIXELS = 8192 * 8192
# FFmpeg searches a WAV's first 32 packets for DTS or MP3 data, which takes longer than decoding a
# short file. Such data starts in the first packet.
WAV_PROBE_PACKET_COUNT = 2
# After a seek, every video frame is decoded from this long before the requested time.
VIDEO_PREROLL: Seconds = 0.3


@contextmanager
def open_container(path: Path) -> Iterator[InputContainer]:
    """Yield the container of the local file `path`.

    Raises:
        MediaError: If the file is missing or empty, or FFmpeg fails anywhere in the block.
    """
    # FFmpeg opens the file itself. The audit event makes it a dependency of the running node.
    sys.audit("open", path, "r", os.O_RDONLY)
    if not path.is_file():
        raise MediaError(f"{path}: no such file")
    if path.stat().st_size == 0:
        raise MediaError(f"{path}: the file is empty")
    container_options = {
        "protocol_whitelist": "file",
        "format_whitelist": ALLOWED_FORMATS,
        "fflags": "+genpts",
    }
    if path.suffix.lower() == ".wav":
        container_options["max_probe_packets"] = str(WAV_PROBE_PACKET_COUNT)
    try:
        with av.open(
            f"file:{path.absolute()}",
            container_options=container_options,
            options={"max_pixels": str(MAX_FRAME_PIXELS)},
        ) as container:
            yield container
    except av.FFmpegError as error:
        raise MediaError(f"{path}: damaged, or not a recording ({error.strerror})") from error


def is_cover_art(stream: Any) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)


def find_default_stream(container: InputContainer, stream_type: StreamType) -> Any:
    """Return the stream that a player would select, or None. Cover art is not video."""
    streams = getattr(container.streams, stream_type)
    playable = [stream for stream in streams if stream.cctx and not is_cover_art(stream)]
    flagged = [stream for stream in playable if stream.disposition & Disposition.default]
    return next(iter(flagged or playable), None)


def decode_frames(
    container: InputContainer,
    stream: Any,
    seek_time: Seconds | None = None,
    on_note: NoteCallback = ignore_note,
    thread_count: int = 1,
) -> Iterator[Any]:
    """Yield the PyAV frames of `stream`. A corrupt packet is skipped, with a note.

    Args:
        container: The open container.
        stream: One of its audio or video streams.
        seek_time: Start at the last key frame before this timestamp.
        on_note: Receives a message for each corrupt frame.
        thread_count: How many frames may be decoded concurrently.
    """
    stream.cctx.thread_count = thread_count
    stream.cctx.thread_type = "AUTO"
    if seek_time is not None:
        container.seek(int(seek_time / stream.time_base), stream=stream)
    # After a seek, frames before the first key frame appear corrupt even in an intact file.
    reports_corruption = seek_time is None
    corruption_message = f"the {stream.type} has a damaged frame"
    last_error = None
    has_frames = False
    for packet in container.demux(stream):
        if seek_time is not None and stream.type == "video" and packet.pts is not None:
            # Between the key frame and the preroll, only reference frames are needed.
            is_early = packet.pts * stream.time_base < seek_time - VIDEO_PREROLL
            stream.cctx.skip_frame = "NONREF" if is_early else "DEFAULT"
        try:
            frames = packet.decode()
        except av.FFmpegError as error:  # each decoder has its own error codes for corruption
            last_error = error
            if reports_corruption:
                on_note(f"{corruption_message}, which leaves a gap")
            continue
        for frame in frames:
            if reports_corruption and frame.is_corrupt:
                on_note(corruption_message)
            reports_corruption = reports_corruption or frame.key_frame
            has_frames = True
            yield frame
    if last_error and seek_time is None and not has_frames:
        raise last_error
