"""Assign splits to a corpus whose layout defines none."""

import math
import zlib
from collections import defaultdict
from typing import NamedTuple

from ..types.signals import Seconds
from .corpus import Corpus
from .overlaps import FileMatcher, RowSegment, find_overlaps, get_recording_columns, list_segments
from .split_names import SPLITS
from .splits import FILE_COLUMNS

HASH_BUCKETS = ["train"] * 8 + ["dev", "test"]
# A recording with fewer segments stays in one split.
MIN_SEGMENT_COUNT = 4
# The split of a row that overlaps held-out data.
UNUSED = "unused"


class _LongRecording(NamedTuple):
    starts: list[Seconds]
    """The distinct start times of its rows, in order."""
    rows: list[int]
    first_id: str


def assign_splits(corpus: Corpus) -> None:
    """Hold out about 10% for dev and 10% for test.

    A recording with many segments ends in a contiguous dev span and a contiguous test span. Any
    other recording is assigned by the hash of its ID, which is stable when the corpus grows.
    """
    splits = [_hash_split(row_id) for row_id in corpus.ids]
    long_recordings = []
    for rows in _group_segments(corpus):
        starts = sorted({corpus.get_span(row)[0] for row in rows})
        first_id = min(corpus.get_values("id", rows))
        if len(starts) >= MIN_SEGMENT_COUNT:
            long_recordings.append(_LongRecording(starts, rows, first_id))
        for row in rows:
            splits[row] = _hash_split(first_id) if len(starts) < MIN_SEGMENT_COUNT else "train"

    for recording in long_recordings:
        # Rounding by the hash keeps the total at 10% where each recording has few segments.
        count = (len(recording.starts) + _hash_bucket(recording.first_id)) // len(HASH_BUCKETS)
        _hold_out_end(corpus, recording, count, splits)
    if long_recordings:
        if not {"dev", "test"} <= set(splits):
            longest = max(long_recordings, key=lambda item: (len(item.starts), item.first_id))
            _hold_out_end(corpus, longest, 1, splits)
        corpus.notes.append(
            "it has no splits, so about 10% for dev and 10% for test are held out as contiguous "
            "spans at the ends of long recordings"
        )
    corpus.set_splits(splits)
    corpus.has_assigned_splits = True


def _hold_out_end(corpus: Corpus, recording: _LongRecording, count: int, splits: list[str]) -> None:
    """Assign the last `count` segments to test, and the `count` before them to dev."""
    train_count = len(recording.starts) - 2 * count
    ordered = ["train"] * train_count + ["dev"] * count + ["test"] * count
    start_splits = dict(zip(recording.starts, ordered, strict=True))
    for row in recording.rows:
        splits[row] = start_splits[corpus.get_span(row)[0]]


def divide_auxiliary_corpus(corpus: Corpus) -> None:
    """Assign splits to a corpus such as a noise directory, which often has only a few files.

    Each split gets a recording if there are enough. A single short recording gets no split.
    """
    recordings = _group_segments(corpus) or [[row] for row in range(len(corpus))]
    if len(recordings) == 1 and len(corpus) < MIN_SEGMENT_COUNT:
        return
    assign_splits(corpus)
    splits = corpus.columns["split"]
    for missing_split in ("train", "test", "dev"):
        if missing_split in splits:
            continue
        by_split = defaultdict(list)
        for rows in recordings:
            by_split[splits[rows[0]]].append(rows)
        donors = max(by_split.values(), key=len)
        if len(donors) == 1:
            donors = by_split["dev"]
        for row in donors[-1] if donors else ():
            splits[row] = missing_split
    corpus.set_splits(splits)
    counts = ", ".join(f"{splits.count(split)} {split}" for split in SPLITS)
    corpus.notes.append(
        f"it has no splits, so its rows are divided into {counts}; to use all of it for one "
        "purpose, name its directory 'train' or 'test'"
    )


def resolve_overlaps(corpus: Corpus, match_files: FileMatcher, *, prefer_train: bool) -> None:
    """Change assigned splits until no time span of a recording is in two of them.

    Two whole files get one split: the one nearer to train with `prefer_train`, and otherwise the
    one nearer to test. Where either row is a segment, the row nearer to train becomes `UNUSED`,
    because moving it would move a whole chain of overlapping segments.
    """
    columns = get_recording_columns(corpus)
    splits = corpus.columns["split"]
    original_splits = list(splits)
    while columns:
        segments = []
        for split in SPLITS:
            segments += list_segments(corpus, columns, corpus.get_rows(split), split)
        overlaps = list(find_overlaps(segments, match_files))
        if not overlaps:
            break
        for first, second, _ in overlaps:
            if UNUSED in (splits[first.row], splits[second.row]):
                continue
            if splits[first.row] == splits[second.row]:
                continue
            lower, higher = sorted((first.row, second.row), key=lambda r: SPLITS.index(splits[r]))
            if not (_is_whole_file(first) and _is_whole_file(second)):
                splits[lower] = UNUSED
            elif prefer_train:
                splits[higher] = splits[lower]
            else:
                splits[lower] = splits[higher]
        corpus.set_splits(splits)
    changed = [row for row, split in enumerate(splits) if split != original_splits[row]]
    if changed:
        corpus.notes.append(
            f"rows that repeat audio of another split have changed split ({len(changed)}), such "
            f"as {corpus.ids[changed[0]]}, which is now '{splits[changed[0]]}'"
        )


def _is_whole_file(segment: RowSegment) -> bool:
    return segment.start == 0 and segment.end == math.inf


def _hash_split(row_id: str) -> str:
    return HASH_BUCKETS[_hash_bucket(row_id)]


def _hash_bucket(row_id: str) -> int:
    return zlib.crc32(row_id.encode(errors="replace")) % len(HASH_BUCKETS)


def _group_segments(corpus: Corpus) -> list[list[int]]:
    """Return the rows of each recording, or nothing if the corpus has no time spans."""
    columns = [corpus.columns[name] for name in FILE_COLUMNS if name in corpus.columns]
    if not columns or not corpus.has_time_spans:
        return []
    groups = defaultdict(list)
    for row, row_id in enumerate(corpus.ids):
        groups[next((column[row] for column in columns if column[row]), row_id)].append(row)
    return list(groups.values())
