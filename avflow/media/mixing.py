"""Read, mix and write streams of (channels, time) buffers, in constant memory."""

from collections.abc import Iterator, Sequence
from itertools import count, zip_longest
from pathlib import Path

import av
import numpy as np

from ..types.signals import Array
from .audio_encoder import encode_audio
from .audio_reader import BUFFER_SECONDS, SampleReader, read_audio_format
from .timeline import read_timeline

MIX_BUFFER_LENGTH = 1 << 18


def read_buffers(path: Path, sample_rate: int, track: int | None = None) -> Iterator[Array]:
    """Yield a whole track at `sample_rate`. All buffers but the last have the same length."""
    reader = SampleReader(path, sample_rate, track)
    buffer_length = BUFFER_SECONDS * sample_rate
    for start_index in count(0, buffer_length):
        samples = reader.read(start_index, start_index + buffer_length)
        if not samples.size:
            return
        yield samples


def mix_buffers(streams: Sequence[Iterator[Array]], channel_count: int) -> Iterator[Array]:
    """Yield the sum of `streams`, which lasts as long as the longest.

    A mono stream is added to every channel, and any other to the first channels.
    """
    for items in zip_longest(*map(_rebuffer, streams)):
        buffers = [buffer for buffer in items if buffer is not None]
        length = max(buffer.shape[1] for buffer in buffers)
        mixture = np.zeros((channel_count, length), np.float32)
        for buffer in buffers:
            channels = slice(None) if len(buffer) == 1 else slice(len(buffer))
            mixture[channels, : buffer.shape[1]] += buffer
        yield mixture


def _rebuffer(buffers: Iterator[Array]) -> Iterator[Array]:
    """Yield the same samples in buffers of `MIX_BUFFER_LENGTH`, and a shorter last one."""
    pending = None
    for buffer in buffers:
        pending = buffer if pending is None else np.hstack([pending, buffer])
        while pending.shape[1] >= MIX_BUFFER_LENGTH:
            yield pending[:, :MIX_BUFFER_LENGTH]
            pending = pending[:, MIX_BUFFER_LENGTH:]
    if pending is not None and pending.size:
        yield pending


def compute_peaks(path: Path, point_count: int) -> Array:
    """Return the largest amplitude in each of `point_count` equal segments of a file's audio."""
    sample_rate = read_audio_format(path).sample_rate
    points_per_sample = point_count / (read_timeline(path).duration * sample_rate)
    peaks = np.zeros(point_count, np.float32)
    position = 0
    for buffer in read_buffers(path, sample_rate):
        sample_indices = np.arange(position, position + buffer.shape[1])
        point_indices = (sample_indices * points_per_sample).astype(int).clip(max=point_count - 1)
        np.maximum.at(peaks, point_indices, np.abs(buffer).max(axis=0))
        position += buffer.shape[1]
    return peaks


def write_float_wav(
    path: Path, buffers: Iterator[Array], sample_rate: int, channel_count: int
) -> None:
    """Write `buffers` without quantization or clipping. The file may exceed 4 GB."""
    with av.open(f"file:{path.absolute()}", "w", options={"rf64": "auto"}) as container:
        stream = container.add_stream("pcm_f32le", rate=sample_rate, layout=f"{channel_count}c")
        for packet in encode_audio(stream, buffers, sample_rate):
            container.mux(packet)
