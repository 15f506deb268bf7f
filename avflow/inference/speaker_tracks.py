"""Collect each speaker's audio, turns and face from the chunked `Speakers` of each microphone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from ..types.chunks import Chunk
from ..types.labels import Labels, Segment
from ..types.signals import Audio, Seconds
from .command_steps import CommandStep
from .rendering import measure_frame_powers
from .sources import AudioSource, ChunkLoader
from .speakers import assign_speakers, renumber_speakers


class FaceView(NamedTuple):
    """The fields of `Speaker.view`."""

    time: Seconds
    x: float
    y: float
    width: float


@dataclass
class SpeakerTrack:
    """One speaker of a file. All times are on the file's timeline."""

    estimates: dict[AudioSource, ChunkLoader] = field(default_factory=dict)
    """Their speech in each microphone that is used for them."""
    turns: list[Segment] = field(default_factory=list)
    view: FaceView | None = None
    """The largest view of their face."""


def collect_tracks(source: AudioSource, load_speakers: ChunkLoader) -> list[SpeakerTrack]:
    """Return a track for each speaker that the graph found in one microphone."""
    tracks: dict[int, SpeakerTrack] = defaultdict(SpeakerTrack)
    for chunk, speakers in load_speakers():
        for index, speaker in enumerate(speakers.people):
            track = tracks[index]
            track.estimates[source] = partial(_load_speaker_audio, load_speakers, index)
            turns = speaker.turns.shifted(chunk.start)
            track.turns += turns.slice(chunk.core_start, chunk.core_end)
            if speaker.view:
                view = FaceView(*speaker.view)
                if track.view is None or view.width > track.view.width:
                    track.view = view._replace(time=chunk.start + view.time)
    return list(tracks.values())


def merge_microphones(
    sources: Sequence[AudioSource],
    speaker_loaders: Sequence[ChunkLoader],
    speech_loaders: Sequence[ChunkLoader],
    turn_detector: CommandStep,
) -> list[SpeakerTrack]:
    """Return a track for each speaker of microphones that each have a speaker of their own.

    Args:
        sources: The microphones.
        speaker_loaders: The graph's `Speakers` for each. They share their indices.
        speech_loaders: All the denoised speech in each.
        turn_detector: The step `microphone_turns`.
    """
    tracks_by_microphone = list(map(collect_tracks, sources, speaker_loaders, strict=True))
    fractions = list(map(_measure_speech_fractions, speaker_loaders, speech_loaders, strict=True))
    speaker_count = max(map(len, tracks_by_microphone))
    merged: dict[int, SpeakerTrack] = defaultdict(SpeakerTrack)
    for tracks in tracks_by_microphone:
        for index, track in enumerate(tracks):
            merged[index].view = merged[index].view or track.view

    assignments = assign_speakers(fractions, speaker_count)
    for index, assignment in enumerate(assignments):
        for speaker_index in assignment.secondary:
            track = tracks_by_microphone[index][speaker_index]
            merged[speaker_index].estimates |= track.estimates
            merged[speaker_index].turns += track.turns
        load_primary = partial(
            _subtract_speakers, speech_loaders[index], speaker_loaders[index], assignment.secondary
        )
        primary_track = merged[assignment.primary]
        primary_track.estimates = {sources[index]: load_primary}
        speech_power, _ = measure_frame_powers(primary_track.estimates)
        primary_track.turns += turn_detector.call_node(Labels, speech_power=speech_power)
    _, first_speakers = next(speaker_loaders[0]())
    return [merged[index] for index in renumber_speakers(assignments, first_speakers.face_count)]


def _load_speaker_audio(load_speakers: ChunkLoader, index: int) -> Iterator[tuple[Chunk, Audio]]:
    for chunk, speakers in load_speakers():
        yield chunk, speakers.people[index].audio


def _subtract_speakers(
    load_speech: ChunkLoader, load_speakers: ChunkLoader, speaker_indices: Sequence[int]
) -> Iterator[tuple[Chunk, Audio]]:
    chunk_pairs = zip(load_speech(), load_speakers(), strict=True)
    for (chunk, speech), (speakers_chunk, speakers) in chunk_pairs:
        # The two graphs' chunks have the same cores, and may have different contexts.
        offset = round((speakers_chunk.start - chunk.start) * speech.rate)
        samples = speech.samples.copy()
        for index in speaker_indices:
            secondary = (
                speakers.people[index].audio.resample(speech.rate).samples[max(0, -offset) :]
            )
            overlap = samples[max(0, offset) :][: len(secondary)]
            overlap -= secondary[: len(overlap)]
        yield chunk, Audio(samples, speech.rate)


def _measure_speech_fractions(
    load_speakers: ChunkLoader, load_speech: ChunkLoader
) -> dict[int, float]:
    """Return the fraction of a microphone's speech energy that each speaker index has."""
    energies: dict[int, float] = defaultdict(float)
    for chunk, speakers in load_speakers():
        for index, speaker in enumerate(speakers.people):
            energies[index] += _compute_core_energy(chunk, speaker.audio)
    total_energy = sum(_compute_core_energy(chunk, speech) for chunk, speech in load_speech())
    return {index: energy / (total_energy + 1e-30) for index, energy in energies.items()}


def _compute_core_energy(chunk: Chunk, audio: Audio) -> float:
    core = audio.shifted(chunk.start).slice(chunk.core_start, chunk.core_end)
    return float(np.square(core.samples).sum()) / audio.rate
