"""Find rows that cover the same time span of one source recording."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..types.signals import Seconds
from .corpus import Corpus
from .listing import RECORDING_EXTENSIONS
from .splits import FILE_COLUMNS

# Rounded times make adjacent segments overlap slightly.
ROUNDING_TOLERANCE: Seconds = 0.011
# The offset between two encodings is known to a few frames of the fingerprint.
ALIGNMENT_TOLERANCE: Seconds = 0.1


class RowSegment(NamedTuple):
    """The time span of a file that one row covers."""

    start: Seconds
    end: Seconds
    path: str
    corpus: Corpus
    row: int
    group: Hashable
    """Segments of one group are not compared with each other."""
    label: Hashable = None
    """An overlap is reported for each pair of (group, label) that has one."""


class SharedAudio(NamedTuple):
    """The audio of `path` from `start` to `end` is that of `other_path`, `offset` later."""

    path: str
    other_path: str
    start: Seconds
    end: Seconds
    offset: Seconds


class FileMatches(NamedTuple):
    content_ids: Mapping[str, Hashable]
    """Equal for byte-identical files. A file that is missing or empty has none."""
    shared_audio: Sequence[SharedAudio] = ()


class Overlap(NamedTuple):
    first: RowSegment
    second: RowSegment
    is_reencoded: bool


# Takes (references, queries). It compares all files but the queries with each other.
type FileMatcher = Callable[[list[str], list[str]], FileMatches]


def get_recording_columns(corpus: Corpus) -> list[str]:
    """Return the columns with each row's own recording: the standard ones, or else any."""
    names = [name for name in FILE_COLUMNS if name in corpus.columns] or list(corpus.columns)
    return [name for name in names if has_recordings(corpus, name)]


def has_recordings(corpus: Corpus, column: str) -> bool:
    if column not in corpus.columns:
        return False
    first_value = next(filter(None, corpus.columns[column]), "")
    return (
        column in ("audio", "video")
        or first_value.rpartition(".")[2].lower() in RECORDING_EXTENSIONS
    )


def list_segments(
    corpus: Corpus,
    columns: Sequence[str],
    rows: Iterable[int],
    group: Hashable,
    label: Hashable = None,
) -> list[RowSegment]:
    """Return a segment for each distinct file that `columns` name in each of `rows`."""
    column_paths = [corpus.resolve_paths(column) for column in columns]
    has_times = corpus.has_time_spans
    segments = []
    for row in rows if columns else ():
        start, end = corpus.get_span(row) if has_times else (0.0, None)
        for path in dict.fromkeys([paths[row] for paths in column_paths]):
            if path:
                segments.append(RowSegment(start, end or math.inf, path, corpus, row, group, label))
    return segments


def find_overlaps(segments: Sequence[RowSegment], match_files: FileMatcher) -> Iterator[Overlap]:
    """Yield overlapping segments of different groups: in one file, or in copies of it."""
    group_sizes = Counter(segment.group for segment in segments)
    if len(group_sizes) < 2:
        return
    # The files of the largest group need no comparison with each other, and are most of a corpus.
    largest_group = group_sizes.most_common(1)[0][0]
    references = {segment.path for segment in segments if segment.group != largest_group}
    queries = {segment.path for segment in segments} - references
    matches = match_files(sorted(references), sorted(queries))

    by_content = defaultdict(list)
    for segment in segments:
        if segment.path in matches.content_ids:
            by_content[matches.content_ids[segment.path]].append(segment)
    for identical in by_content.values():
        if len(identical) > 1:
            intervals = [(segment.start, segment.end, segment) for segment in identical]
            for first, second in _sweep_intervals(intervals, ROUNDING_TOLERANCE):
                yield Overlap(first, second, is_reencoded=False)

    for shared in matches.shared_audio:
        intervals = []
        for path, offset in ((shared.path, 0.0), (shared.other_path, shared.offset)):
            for segment in by_content[matches.content_ids[path]]:
                start = max(segment.start - offset, shared.start)
                end = min(segment.end - offset, shared.end)
                intervals.append((start, end, segment))
        for first, second in _sweep_intervals(intervals, ALIGNMENT_TOLERANCE):
            is_reencoded = matches.content_ids[first.path] != matches.content_ids[second.path]
            yield Overlap(first, second, is_reencoded)


def _sweep_intervals(
    intervals: list[tuple[Seconds, Seconds, RowSegment]], tolerance: Seconds
) -> Iterator[tuple[RowSegment, RowSegment]]:
    """Pair each interval with the last-ending earlier one of each other group and label."""
    latest: dict[tuple[Hashable, Hashable], tuple[Seconds, RowSegment]] = {}
    for start, end, segment in sorted(intervals, key=lambda interval: interval[0]):
        for other_end, other in latest.values():
            if other.group != segment.group and min(end, other_end) > start + tolerance:
                yield other, segment
        key = (segment.group, segment.label)
        if key not in latest or end > latest[key][0]:
            latest[key] = (end, segment)
