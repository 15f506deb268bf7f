"""Decode a media file's audio. All times are on the file's `Timeline`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import av
import numpy as np

from ..support.errors import MediaError
from ..support.notes import NoteCallback, ignore_note, note_if_collecting
from ..types.signals import Array, Audio, Seconds
from .audio_encoder import is_float_pcm
from .container import decode_frames, open_container
from .timeline import read_timeline

# Containers round timestamps, so only a longer jump is a real gap.
MIN_GAP: Seconds = 0.04
TIMESTAMP_TOLERANCE: Seconds = 0.001
# The decoder and the resampler need this much audio before the first requested sample.
AUDIO_PREROLL: Seconds = 1.0
# Functions that stream a whole track hold this much of it at a time.
BUFFER_SECONDS = 10
# A codec's frames are so short that handling each in NumPy costs more than decoding it.
OUTPUT_FRAME_SECONDS: Seconds = 0.5
POWER_SAMPLE_RATE = 8000
# The mean of the channels is not used if it has less than this fraction of the loudest's power.
MIN_DOWNMIX_POWER_RATIO = 0.3


@dataclass(frozen=True)
class AudioFormat:
    sample_rate: int
    channel_count: int
    is_float: bool
    """Whether samples may exceed full scale."""
    end: Seconds | None
    """The time at which the container trims the last packet, if it does."""


def resolve_track(path: Path, track: int | None) -> int:
    """Return the audio track index `track`, or for None that of the default track.

    Raises:
        MediaError: If there is no such track. The message counts from 1, as `--track` does.
    """
    timeline = read_timeline(path)
    if not timeline.tracks:
        raise MediaError(f"{path}: the file has no audio stream")
    if track is None:
        return timeline.default_track
    if track not in timeline.tracks:
        track_numbers = ", ".join(str(index + 1) for index in timeline.tracks)
        raise MediaError(f"{path}: no audio track {track + 1}; it has {track_numbers}")
    return track


def read_audio_format(path: Path, track: int | None = None) -> AudioFormat:
    track = resolve_track(path, track)
    with open_container(path) as container:
        stream: Any = container.streams.audio[track]
        has_edit_list = container.format.name.startswith("mov")
        end = read_timeline(path).tracks[track].end if has_edit_list else None
        return AudioFormat(stream.cctx.rate, stream.cctx.channels, is_float_pcm(stream), end)


def decode_audio(
    path: Path,
    sample_rate: int,
    start: Seconds = 0.0,
    track: int | None = None,
    on_note: NoteCallback = ignore_note,
) -> Iterator[Array]:
    """Yield consecutive float32 buffers of shape (channels, time). Gaps become silence.

    Args:
        path: The media file.
        sample_rate: The rate to resample to, in Hz.
        start: The time of the first sample.
        track: The audio track's index, or None for the default track.
        on_note: Receives messages about corrupt frames and changes of the channel layout.
    """
    track = resolve_track(path, track)
    origin = read_timeline(path).origin
    seek_time = origin + start - AUDIO_PREROLL if start > AUDIO_PREROLL else None
    position = round(start * sample_rate)
    with open_container(path) as container:
        stream: Any = container.streams.audio[track]
        frames = decode_frames(container, stream, seek_time, on_note)
        resampler = _TimedResampler(stream.cctx.layout, sample_rate, origin, on_note)
        for timestamp, samples in resampler.resample_frames(frames):
            # This is negative where the buffer starts before `position`.
            gap_length = round((timestamp - origin) * sample_rate) - position
            for filled_length in range(0, gap_length, sample_rate):
                silence_length = min(sample_rate, gap_length - filled_length)
                yield np.zeros((len(samples), silence_length), np.float32)
            samples = samples[:, max(0, -gap_length) :]
            position += max(0, gap_length) + samples.shape[1]
            yield np.where(np.isfinite(samples), samples, 0)


class _TimedResampler:
    """Converts frames to one layout and sample rate, and tracks their container timestamps.

    Between discontinuities it counts samples and ignores the timestamps, which are rounded.
    """

    def __init__(
        self, layout: Any, sample_rate: int, origin: Seconds, on_note: NoteCallback
    ) -> None:
        self._layout = layout
        self._sample_rate = sample_rate
        self._on_note = on_note
        self._resampler: Any = None
        self._input_time = origin
        self._output_time = origin

    def resample_frames(self, frames: Iterator[Any]) -> Iterator[tuple[Seconds, Array]]:
        """Yield each output buffer's timestamp, and its samples of shape (channels, time)."""
        previous_format = None
        for frame in frames:
            frame_format = (frame.sample_rate, frame.format.name, frame.layout.name)
            jump = 0 if frame.time is None else abs(frame.time - self._input_time)
            if frame_format != previous_format or jump > MIN_GAP:
                yield from self._resample(None)
                if jump > TIMESTAMP_TOLERANCE:
                    self._input_time = frame.time
                self._restart(frame.layout.nb_channels)
                previous_format = frame_format
            self._input_time += frame.samples / frame.sample_rate
            yield from self._resample(frame)
        yield from self._resample(None)

    def _restart(self, input_channel_count: int) -> None:
        # The format is packed, because PyAV cannot read eight or more planes.
        frame_size = math.ceil(OUTPUT_FRAME_SECONDS * self._sample_rate)
        self._resampler = av.AudioResampler("flt", self._layout, self._sample_rate, frame_size)
        self._output_time = self._input_time
        if input_channel_count != self._layout.nb_channels:
            self._on_note(
                f"a segment has {input_channel_count} channels, "
                f"and is remixed to {self._layout.nb_channels}"
            )

    def _resample(self, frame: Any) -> Iterator[tuple[Seconds, Array]]:
        """Resample `frame`, or flush the resampler if it is None."""
        if self._resampler is None:
            return
        for output in self._resampler.resample(frame):
            yield self._output_time, output.to_ndarray().reshape(output.samples, -1).T
            self._output_time += output.samples / self._sample_rate


class SampleReader:
    """Reads ranges of a track's samples in one forward pass. See `decode_audio` for arguments."""

    def __init__(
        self,
        path: Path,
        sample_rate: int,
        track: int | None = None,
        on_note: NoteCallback = ignore_note,
    ) -> None:
        audio_format = read_audio_format(path, track)
        self.channel_count = audio_format.channel_count
        self._decoded = decode_audio(path, sample_rate, 0, track, on_note)
        self._max_index = math.inf
        if audio_format.end is not None:
            self._max_index = round(audio_format.end * sample_rate)
        self._buffer = np.zeros((self.channel_count, 0), np.float32)
        self._buffer_start = 0

    def read(self, start_index: int, end_index: int) -> Array:
        """Return the samples of a half-open range as (channels, time), or fewer at the end.

        `start_index` must not be less than in the previous call.
        """
        end_index = int(min(end_index, self._max_index))
        buffers = [self._buffer[:, start_index - self._buffer_start :]]
        position = self._buffer_start + self._buffer.shape[1]
        while position < end_index:
            samples = next(self._decoded, None)
            if samples is None:
                break
            if position + samples.shape[1] > start_index:
                buffers.append(samples[:, max(0, start_index - position) :])
            position += samples.shape[1]
        self._buffer = np.concatenate(buffers, axis=1)
        self._buffer_start = position - self._buffer.shape[1]
        return self._buffer[:, : max(0, end_index - start_index)]


def compute_frame_powers(path: Path, frame_rate: int, track: int | None = None) -> Array:
    """Return each frame's mean power below 4 kHz, with shape (channels, frames).

    Args:
        path: The media file.
        frame_rate: Frames per second. It must divide 8000.
        track: The audio track's index, or None for the default track.
    """
    reader = SampleReader(path, POWER_SAMPLE_RATE, track)
    frame_length = POWER_SAMPLE_RATE // frame_rate
    buffer_length = BUFFER_SECONDS * POWER_SAMPLE_RATE
    powers = []
    for start_index in count(0, buffer_length):
        samples = reader.read(start_index, start_index + buffer_length)
        padded = np.pad(samples, ((0, 0), (0, -samples.shape[1] % frame_length))).astype(float)
        powers.append(np.square(padded).reshape(len(samples), -1, frame_length).mean(axis=2))
        if samples.shape[1] < buffer_length:
            break
    return np.hstack(powers)


def read_mono_audio(
    path: Path,
    sample_rate: int,
    start: Seconds = 0.0,
    end: Seconds = math.inf,
    channel: int | None = None,
    track: int | None = None,
) -> Audio:
    """Decode the segment from `start` to `end`. The arguments are those of `open_audio`.

    Raises:
        MediaError: If the segment is empty, or `channel` or `track` does not exist.
    """
    requested_length = (end - start) * sample_rate
    buffers = []
    length = 0
    for samples in decode_audio(path, sample_rate, start, track, note_if_collecting):
        buffers.append(samples)
        length += samples.shape[1]
        if length >= requested_length:
            break
    if not length:
        raise MediaError(f"{path}: no audio could be decoded")

    channel_count = len(buffers[0])
    if channel is None or channel_count == 1:
        weights = compute_downmix_weights(buffers)
    elif channel < channel_count:
        weights = np.eye(channel_count, dtype=np.float32)[channel]
    else:
        raise MediaError(f"{path}: no channel {channel}; its channels are 0 to {channel_count - 1}")
    mono = np.concatenate([weights @ samples for samples in buffers])
    return Audio(mono[: round(min(requested_length, length))], sample_rate, start)


def compute_downmix_weights(buffers: list[Array]) -> Array:
    """Average the channels, or select the loudest if averaging would cancel or dilute it."""
    channel_count = len(buffers[0])
    mean_weights = np.full(channel_count, 1 / channel_count, np.float32)
    if channel_count == 1:
        return mean_weights
    gram_matrix = np.sum([samples @ samples.T for samples in buffers], axis=0, dtype=float)
    channel_powers = gram_matrix.diagonal()
    downmix_power = mean_weights @ gram_matrix @ mean_weights
    if downmix_power < MIN_DOWNMIX_POWER_RATIO * channel_powers.max():
        return np.eye(channel_count, dtype=np.float32)[channel_powers.argmax()]
    return mean_weights
