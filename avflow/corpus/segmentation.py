"""Divide the long recordings of a corpus into several rows."""

import math
from itertools import pairwise
from pathlib import Path

from ..storage.locations import is_url
from ..support.errors import AvflowError
from ..types.labels import SILENCES, Labels
from ..types.signals import Seconds
from .corpus import Corpus
from .label_files import read_labels

# Boundaries are rounded to the frames of a typical video.
BOUNDARY_FRAME_RATE = 25
# A pause is preferred to a word boundary unless it is this much further away.
WORD_BOUNDARY_PENALTY: Seconds = 2.0


def segment_long_recordings(
    corpus: Corpus, max_duration: Seconds, segment_duration: Seconds
) -> Corpus:
    """Return `corpus` with each recording over `max_duration` as rows of about `segment_duration`.

    A segment's ID is `ID@START`. A corpus that already has time spans is returned unchanged.
    """
    if "audio" not in corpus.columns or corpus.has_time_spans:
        return corpus
    segments: list[tuple[int, Seconds, Seconds | None]] = []
    for row in range(len(corpus)):
        boundaries = _find_boundaries(corpus, row, max_duration, segment_duration)
        starts = sorted({0.0, *boundaries})
        segments += [(row, start, end) for start, end in pairwise(starts)]
        segments.append((row, starts[-1], None))
    if len(segments) == len(corpus):
        return corpus

    result = corpus.take([row for row, _, _ in segments])
    result.columns["start"] = [f"{start:.2f}" for _, start, _ in segments]
    result.columns["end"] = ["" if end is None else f"{end:.2f}" for _, _, end in segments]
    for index, (_, start, end) in enumerate(segments):
        if start or end:
            result.ids[index] += f"@{start:08.2f}"
    return result


def _find_boundaries(
    corpus: Corpus, row: int, max_duration: Seconds, segment_duration: Seconds
) -> list[Seconds]:
    """Return the times at which to divide the recording of `row`."""
    from ..media.timeline import read_timeline

    alignment_path = corpus.resolve_paths("alignment")[row] if "alignment" in corpus.columns else ""
    audio_path = corpus.resolve_paths("audio")[row]
    if not alignment_path and "text" in corpus.columns and corpus.columns["text"][row]:
        return []  # A transcript without times cannot be divided.
    if is_url(alignment_path or audio_path):
        return []  # Only the workers read remote files.
    try:
        labels = (
            read_labels(alignment_path, names=corpus.get_label_names(row))
            if alignment_path
            else None
        )
        duration = labels.end if labels else read_timeline(Path(audio_path)).duration
    except AvflowError, OSError:
        return []  # The error is reported when a step needs the file.
    if duration <= max_duration:
        return []

    segment_count = math.ceil(duration / segment_duration)
    boundaries = [duration * index / segment_count for index in range(1, segment_count)]
    if labels:
        boundaries = _snap_to_labels(boundaries, labels)
    return [round(time * BOUNDARY_FRAME_RATE) / BOUNDARY_FRAME_RATE for time in boundaries]


def _snap_to_labels(times: list[Seconds], labels: Labels) -> list[Seconds]:
    """Move each of `times` to the middle of a nearby pause, or else to the start of a word."""
    candidates = [((start + end) / 2, 0.0) for label, start, end in labels if label in SILENCES]
    candidates += [(start, WORD_BOUNDARY_PENALTY) for _, start, _ in labels if start > 0]
    if not candidates:
        return []
    snapped_times = []
    for time in times:
        costs = [abs(candidate - time) + penalty for candidate, penalty in candidates]
        best_time, _ = candidates[costs.index(min(costs))]
        snapped_times.append(best_time)
    return snapped_times
