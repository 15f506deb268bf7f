"""The steps `segments` and `segment_filter`, which decide for whole segments of an estimate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import attrgetter

import numpy as np

from ..media.timeline import TimeRange
from ..support.errors import AvflowError
from ..support.notes import NoteCallback, collected_notes
from ..types.chunks import Chunk
from ..types.labels import Labels, Segment
from ..types.signals import Audio, Seconds
from ..types.voices import Voices
from .command_steps import CommandStep
from .rendering import load_model_audio
from .sources import AudioSource, ChunkLoader

MUSIC = "music"
# Segments that are this close are one, such as the parts on either side of a chunk boundary.
MAX_MERGED_GAP: Seconds = 0.05


@dataclass(frozen=True)
class SegmentProcessor:
    """Each `load_results` yields a chunk's estimate and the splitter's `Voices`, or None."""

    detector: CommandStep
    filter: CommandStep

    def detect_segments(
        self, source: AudioSource, load_results: ChunkLoader, on_note: NoteCallback
    ) -> Labels:
        """Return the segments of the whole of `source`. Those of different labels may overlap."""
        segments: list[Segment] = []
        notes: list[str] = []
        for chunk, (estimate, voices) in load_results():
            inputs = _load_inputs(source, chunk, estimate, voices)
            with collected_notes.set(notes):
                labels = self.detector.call_node(Labels, **inputs)
            segments += labels.slice(chunk.core_start, chunk.core_end)
        for message in notes:
            on_note(message)
        merged = [
            Segment(label, *time_range)
            for label, group in groupby(sorted(segments), attrgetter("label"))
            for time_range in merge_ranges([TimeRange(start, end) for _, start, end in group])
        ]
        return Labels(sorted(merged, key=attrgetter("start")))

    def filter_estimates(
        self, source: AudioSource, load_results: ChunkLoader, segments: Labels
    ) -> ChunkLoader:
        """Return a loader of the estimates of `source`, with `segments` applied."""
        return partial(self._filter_chunks, source, load_results, segments)

    def _filter_chunks(
        self, source: AudioSource, load_results: ChunkLoader, segments: Labels
    ) -> Iterator[tuple[Chunk, Audio]]:
        for chunk, (estimate, voices) in load_results():
            chunk_segments = segments.slice(chunk.start, chunk.end)
            if not chunk_segments:
                yield chunk, estimate
                continue
            inputs = _load_inputs(source, chunk, estimate, voices)
            filtered = self.filter.call_node(Audio, **inputs, segments=chunk_segments)
            if not np.isfinite(filtered.samples).all():
                raise AvflowError(f"{self.filter} returned NaN or infinity")
            yield chunk, filtered.shifted(-chunk.start)


def _load_inputs(
    source: AudioSource, chunk: Chunk, estimate: Audio, voices: Voices | None
) -> dict[str, Audio | None]:
    """Return the nodes' audio inputs for `chunk`, on the file's timeline."""
    audio = load_model_audio(source, chunk, estimate)
    speech = None
    if voices is not None:
        speech = voices.speech.resample_like(audio.mixture)
        speech = speech.shifted(chunk.start - speech.start)
    return {"mixture": audio.mixture, "estimate": audio.estimate, "speech": speech}


def merge_ranges(ranges: Sequence[TimeRange]) -> list[TimeRange]:
    """Return the union of `ranges`, as disjoint ranges in time order."""
    merged: list[TimeRange] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1].end + MAX_MERGED_GAP:
            merged[-1] = TimeRange(merged[-1].start, max(end, merged[-1].end))
        else:
            merged.append(TimeRange(start, end))
    return merged


def subtract_ranges(ranges: Sequence[TimeRange], excluded: Sequence[TimeRange]) -> list[TimeRange]:
    """Return the parts of `ranges` that lie outside all of `excluded`."""
    remaining = list(ranges)
    for excluded_start, excluded_end in excluded:
        before = [TimeRange(start, min(end, excluded_start)) for start, end in remaining]
        after = [TimeRange(max(start, excluded_end), end) for start, end in remaining]
        remaining = sorted(part for part in before + after if part.start < part.end)
    return remaining
