"""Render a model's chunked 16 kHz estimates as one track at the file's sample rate and channels.

The track streams through the step `full_band` in short blocks, so memory use is constant.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..media.audio_reader import AudioFormat, SampleReader, read_audio_format
from ..media.lazy import SAMPLE_RATE, open_audio
from ..support.errors import AvflowError
from ..support.notes import NoteCallback, collected_notes, ignore_note
from ..support.threads import map_with_prefetch
from ..types.chunks import Chunk, split_into_chunks
from ..types.signals import Array, Audio, Features, Seconds
from .command_steps import CommandStep
from .sources import AudioSource, ChunkLoader

BLOCK_DURATION: Seconds = 10.0
# A block has this much context at each edge, and this much overlap for the crossfade.
OVERLAP: Seconds = 0.1
MAX_CLIPPED_FRACTION = 0.001
POWER_FRAME_RATE = 25

# The estimates for one track: one for its downmix, or one for each microphone's channel.
type TrackEstimates = Mapping[AudioSource, ChunkLoader]


class _ModelAudio(NamedTuple):
    """A model's input and output at 16 kHz, on the file's timeline."""

    channels: slice
    """The channels of the track that they apply to."""
    mixture: Audio
    estimate: Audio


class _Block(NamedTuple):
    original: Features
    """(time, channels): the leading context, the core, the overlap and the trailing context."""
    core_offset: int
    core_length: int
    model_audio: list[_ModelAudio]
    is_model_input: bool
    """Whether the model's input was the whole track, without resampling or downmixing."""


def read_track_format(estimates: TrackEstimates) -> AudioFormat:
    source = next(iter(estimates))
    return read_audio_format(source.audio_path, source.audio_track)


def compute_retained_power_fraction(estimates: TrackEstimates) -> float:
    """Return the largest ratio of an estimate's power to its mixture's."""
    fractions = []
    for source, load_chunks in estimates.items():
        mixture_energy = estimate_energy = 0.0
        for chunk, estimate in load_chunks():
            audio = load_model_audio(source, chunk, estimate)
            mixture_energy += float(np.square(audio.mixture.samples).sum())
            estimate_energy += float(np.square(audio.estimate.samples).sum())
        fractions.append(estimate_energy / (mixture_energy + 1e-30))
    return max(fractions)


def measure_frame_powers(estimates: Mapping[AudioSource, ChunkLoader]) -> tuple[Features, Features]:
    """Return the power of the estimates and of their mixtures, each of shape (time, sources)."""
    estimate_columns = []
    mixture_columns = []
    for source, load_chunks in estimates.items():
        estimate_powers = []
        mixture_powers = []
        for chunk, estimate in load_chunks():
            audio = load_model_audio(source, chunk, estimate)
            estimate_powers.append(_compute_core_powers(audio.estimate, chunk))
            mixture_powers.append(_compute_core_powers(audio.mixture, chunk))
        estimate_columns.append(np.concatenate(estimate_powers))
        mixture_columns.append(np.concatenate(mixture_powers))
    return _stack_powers(estimate_columns), _stack_powers(mixture_columns)


def _compute_core_powers(audio: Audio, chunk: Chunk) -> Array:
    samples = audio.slice(chunk.core_start, chunk.core_end).samples
    frame_length = SAMPLE_RATE // POWER_FRAME_RATE
    padded = np.pad(samples, (0, -len(samples) % frame_length))
    return np.square(padded).reshape(-1, frame_length).mean(axis=1)


def _stack_powers(columns: list[Array]) -> Features:
    frame_count = max(map(len, columns))
    padded = [np.pad(column, (0, frame_count - len(column))) for column in columns]
    return Features(np.column_stack(padded), POWER_FRAME_RATE)


@dataclass(frozen=True)
class TrackRenderer:
    step: CommandStep
    strength: float = 1.0
    """The weight of the enhanced audio in the output. The original has the remaining weight."""
    thread_count: int = 1

    def render(
        self,
        estimates: TrackEstimates,
        on_note: NoteCallback = ignore_note,
        sample_rate: int | None = None,
    ) -> Iterator[tuple[Array, Array]]:
        """Yield consecutive (channels, time) buffers of the original and of the enhanced track.

        Args:
            sample_rate: The rate to resample the track to. By default it keeps its own.
        """
        audio_format = read_track_format(estimates)
        if sample_rate:
            audio_format = replace(audio_format, sample_rate=sample_rate)
        overlap_length = round(OVERLAP * audio_format.sample_rate)
        fade_in = np.linspace(0, 1, overlap_length, dtype=np.float32)
        previous_overlap: Array = np.zeros((audio_format.channel_count, 0), np.float32)
        clipped_count = sample_count = 0
        blocks = _read_blocks(estimates, audio_format, on_note)
        for block, enhanced, notes in map_with_prefetch(self._enhance, blocks, self.thread_count):
            for message in notes:
                on_note(message)
            original = block.original.values.T
            clipped_count += _count_clipped_samples(original, audio_format.is_float)
            sample_count += original.size

            output = self.strength * enhanced + (1 - self.strength) * original
            output = output[:, block.core_offset :]
            fade_length = previous_overlap.shape[1]
            weights = fade_in[:fade_length]
            output[:, :fade_length] *= weights
            output[:, :fade_length] += previous_overlap * (1 - weights)
            previous_overlap = output[:, block.core_length : block.core_length + overlap_length]
            core = slice(block.core_offset, block.core_offset + block.core_length)
            yield original[:, core], output[:, : block.core_length]
        if clipped_count > MAX_CLIPPED_FRACTION * sample_count:
            on_note("the audio is clipped, and enhancement does not undo that distortion")

    def _enhance(self, block: _Block) -> tuple[_Block, Array, list[str]]:
        """Return `block`, its enhanced (channels, time) samples, and the node's notes."""
        enhanced = block.original.values.T.copy()
        notes: list[str] = []
        with collected_notes.set(notes):
            for channels, mixture, estimate in block.model_audio:
                enhanced[channels] = self.step.transform_features(
                    original=block.original.with_values(block.original.values[:, channels]),
                    mixture=mixture,
                    estimate=estimate,
                    is_model_input=block.is_model_input,
                ).values.T
        return block, enhanced, notes


def _count_clipped_samples(samples: Array, is_float: bool) -> int:
    excess = np.abs(samples) - 1
    # Float samples may exceed full scale, so only those exactly at it indicate clipping.
    is_clipped = np.abs(excess) < 1e-4 if is_float else excess > -1e-3
    return int(np.count_nonzero(is_clipped))


def _read_blocks(
    estimates: TrackEstimates, audio_format: AudioFormat, on_note: NoteCallback
) -> Iterator[_Block]:
    first_source = next(iter(estimates))
    sample_rate = audio_format.sample_rate
    overlap_length = round(OVERLAP * sample_rate)
    reader = SampleReader(first_source.audio_path, sample_rate, first_source.audio_track, on_note)
    has_model_format = audio_format.channel_count == 1 and sample_rate == SAMPLE_RATE
    for results in zip(*(load_chunks() for load_chunks in estimates.values()), strict=True):
        chunk, _ = results[0]
        is_model_input = has_model_format and chunk.start == 0 and chunk.end == math.inf
        chunk_audio = [
            load_model_audio(source, chunk, estimate)
            for source, (_, estimate) in zip(estimates, results, strict=True)
        ]
        for core_start, core_end in _split_core(chunk, chunk_audio[0].mixture.end):
            core_start_index = round(core_start * sample_rate)
            core_end_index = round(core_end * sample_rate)
            start_index = max(0, core_start_index - overlap_length)
            end_index = core_end_index + 2 * overlap_length
            core_offset = core_start_index - start_index
            samples = reader.read(start_index, end_index)
            if samples.shape[1] <= core_offset:
                break
            # Consecutive blocks share memory, so the node must not modify its inputs.
            samples.flags.writeable = False
            start, end = start_index / sample_rate, end_index / sample_rate
            model_audio = [
                _ModelAudio(channels, mixture.slice(start, end), estimate.slice(start, end))
                for channels, mixture, estimate in chunk_audio
            ]
            original = Features(samples.T, sample_rate, start)
            core_length = core_end_index - core_start_index
            yield _Block(original, core_offset, core_length, model_audio, is_model_input)


def _split_core(chunk: Chunk, audio_end: Seconds) -> Iterator[tuple[Seconds, Seconds]]:
    """Yield the start and end of each block's core. The file's last core exceeds `audio_end`."""
    duration = min(chunk.core_end, audio_end) - chunk.core_start
    for block in split_into_chunks(chunk.core_start, duration, BLOCK_DURATION, context=0):
        yield block.core_start, min(block.core_end, chunk.core_end, audio_end + BLOCK_DURATION)


def load_model_audio(source: AudioSource, chunk: Chunk, estimate: Audio) -> _ModelAudio:
    """Decode the model's input for `chunk` again, and pair it with `estimate`.

    Raises:
        AvflowError: If `estimate` contains NaN or infinity.
    """
    end = None if chunk.end == math.inf else chunk.end
    path, channel, track = source.get_model_input()
    mixture = open_audio(path, chunk.start, end, channel=channel, track=track)
    estimate = estimate.resample_like(mixture)
    if not np.isfinite(estimate.samples).all():
        raise AvflowError("the model's output contains NaN or infinity")
    mixture.samples.flags.writeable = estimate.samples.flags.writeable = False
    channels = slice(None)
    if source.channel is not None:
        channels = slice(source.channel, source.channel + 1)
    return _ModelAudio(
        channels,
        Audio(mixture.samples, SAMPLE_RATE, chunk.start),
        Audio(estimate.samples, SAMPLE_RATE, chunk.start),
    )
