"""Complete the splits of a corpus before it is exported."""

import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...corpus.corpus import Corpus
from ...corpus.holdout import resolve_overlaps
from ...corpus.overlaps import FileMatches, SharedAudio
from ...execution.copies import match_fingerprints
from ...execution.worker_pool import estimate_read_bytes
from ...plugin.core_nodes import fingerprint
from ...storage.workers import Workers

DEV_FRACTION = 0.1
# The size of the validation set that AV-HuBERT holds out of LRS3.
MAX_DEV_COUNT = 1200
# With fewer speakers, one of them would be much more than `DEV_FRACTION`.
MIN_SPEAKER_COUNT = 10


class LocalCopyFinder:
    """Finds copies among local files, without a cache. Both methods are a `FileMatcher`."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._fingerprints: dict[str, dict[str, Any]] = {}

    def match_bytes(self, references: list[str], queries: list[str]) -> FileMatches:
        paths = list(filter(os.path.isfile, [*references, *queries]))
        sizes = {path: Path(path).stat().st_size for path in paths}
        size_counts = Counter(sizes.values())
        candidates = [path for path, size in sizes.items() if size_counts[size] > 1]
        content_ids: dict[str, Hashable] = {path: path for path in paths}
        for path, digest in zip(candidates, self._workers.hash_files(candidates), strict=True):
            content_ids[path] = digest or path
        return FileMatches(content_ids)

    def match_audio(self, references: list[str], queries: list[str]) -> FileMatches:
        references = list(filter(os.path.isfile, references))
        paths = [*references, *filter(os.path.isfile, queries)]
        new_paths = [path for path in paths if path not in self._fingerprints]
        size_bytes = estimate_read_bytes(new_paths)
        new_fingerprints = self._workers.map_batches(_compute_fingerprints, new_paths, size_bytes)
        self._fingerprints.update(zip(new_paths, new_fingerprints, strict=True))
        fingerprints = [self._fingerprints[path] for path in paths]
        content_ids, matches = match_fingerprints(enumerate(fingerprints), len(references))
        shared_audio = [
            SharedAudio(paths[index], paths[other_index], *times)
            for index, other_index, *times in matches
        ]
        return FileMatches(
            {paths[index]: content_ids[index] for index in content_ids}, shared_audio
        )


def _compute_fingerprints(paths: Sequence[str]) -> Iterator[dict[str, Any]]:
    return map(fingerprint, map(Path, paths))


def finalize_assigned_splits(corpus: Corpus, workers: Workers) -> None:
    """Keep copies of a recording in one split, as a graph that trains does, and add a note."""
    finder = LocalCopyFinder(workers)
    resolve_overlaps(corpus, finder.match_bytes, prefer_train=True)
    resolve_overlaps(corpus, finder.match_audio, prefer_train=False)
    row_counts = Counter(corpus.columns["split"])
    summary = ", ".join(f"{count} {split}" for split, count in row_counts.most_common())
    corpus.notes.append(
        f"it has no splits, so avflow assigned them: {summary}; to choose them yourself, write a "
        "manifest with a 'split' column"
    )


def hold_out_dev_split(corpus: Corpus, workers: Workers) -> None:
    """Move about 10% of the training rows to `dev`, unless they are all from one recording."""
    train_rows = corpus.get_rows("train")
    training = replace(corpus.take(train_rows), notes=[])
    groups = _group_related_rows(training)
    if len(groups) < 2:
        return
    target_count = min(MAX_DEV_COUNT, DEV_FRACTION * len(training))
    splits = ["train"] * len(training)
    dev_count = 0
    # The largest group always stays in train.
    groups.remove(max(groups, key=len))
    for rows in groups:
        if dev_count >= target_count:
            break
        dev_count += len(rows)
        for row in rows:
            splits[row] = "dev"
    training.set_splits(splits)
    resolve_overlaps(training, LocalCopyFinder(workers).match_bytes, prefer_train=False)
    if "train" not in training.columns["split"]:
        return

    all_splits = list(corpus.columns["split"])
    for row, split in zip(train_rows, training.columns["split"], strict=True):
        all_splits[row] = split
    corpus.set_splits(all_splits)
    corpus.notes.append(
        f"it has no dev split, so {all_splits.count('dev')} of its {len(training)} training "
        "utterances are held out for validation"
    )


def _group_related_rows(corpus: Corpus) -> list[list[int]]:
    """Return the rows of each speaker, or else of each source recording, in pseudorandom order."""
    keys = corpus.columns["speaker"]
    if len(set(keys)) < MIN_SPEAKER_COUNT:
        keys = corpus.columns.get("source_file") or corpus.columns["audio"]
    groups = defaultdict(list)
    for row, key in enumerate(keys):
        groups[key].append(row)
    ordered_keys = sorted(groups, key=lambda key: zlib.crc32(key.encode(errors="replace")))
    return [groups[key] for key in ordered_keys]
