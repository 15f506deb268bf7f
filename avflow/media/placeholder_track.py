"""Give a video without audio a silent track, which a separate recording can then replace."""

import heapq
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from ..support.errors import MediaError
from ..types.signals import Array, Seconds
from .audio_encoder import encode_audio
from .container import open_container
from .timeline import read_timeline

SAMPLE_RATE = 48000


def add_placeholder_track(video_path: Path, duration: Seconds, directory: Path) -> Path:
    """Copy the video into `directory` with `duration` of silence, and return the copy's path.

    Raises:
        MediaError: If the video cannot be copied.
    """
    origin = read_timeline(video_path).origin
    with open_container(video_path) as source:
        # Only the QuickTime family stores edit lists. Matroska stores any other codec.
        is_quicktime = source.format.name.startswith("mov")
        path = directory / video_path.name
        if not is_quicktime:
            path = path.with_suffix(".mkv")
        try:
            with av.open(f"file:{path}", "w", "mov" if is_quicktime else "matroska") as output:
                output.metadata.update(source.metadata)
                video_stream = output.add_stream_from_template(source.streams.video[0], opaque=True)
                audio_stream = output.add_stream("aac", rate=SAMPLE_RATE, layout="mono")
                packets = heapq.merge(
                    _copy_video_packets(source, video_stream, origin),
                    encode_audio(audio_stream, _generate_silence(duration), SAMPLE_RATE),
                    key=lambda packet: (packet.dts or 0) * packet.time_base,
                )
                for packet in packets:
                    output.mux(packet)
        except (av.FFmpegError, ValueError) as error:
            raise MediaError(f"{video_path}: cannot be given an audio track ({error})") from error
    return path


def _copy_video_packets(source: Any, output_stream: Any, origin: Seconds) -> Iterator[Any]:
    for packet in source.demux(source.streams.video[0]):
        if not packet.size:
            continue
        origin_ticks = round(origin / packet.time_base)
        if packet.pts is not None:
            packet.pts -= origin_ticks
        if packet.dts is not None:
            packet.dts -= origin_ticks
        packet.stream = output_stream
        yield packet


def _generate_silence(duration: Seconds) -> Iterator[Array]:
    sample_count = round(duration * SAMPLE_RATE)
    for start_index in range(0, sample_count, SAMPLE_RATE):
        yield np.zeros((1, min(SAMPLE_RATE, sample_count - start_index)), np.float32)
