"""Find copies among recordings, by their bytes or by their audio."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from ..cache.digests import hash_bytes, hash_json
from ..cache.packs import Key, split_keys
from ..cache.store import MissingResultError
from ..corpus.corpus import MAIN, Corpus
from ..corpus.overlaps import FileMatches, SharedAudio
from ..graph.instances import Column, Edge, Instance, Target
from ..storage.locations import is_url
from ..types.signals import Array
from .engine import Engine
from .outcomes import Note

MATCH_NAMESPACE = "recording-matches"


class CopyFinder:
    """Both public methods are a `FileMatcher`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._file_keys: dict[str, Key | None] = {}

    def match_bytes(self, references: list[str], queries: list[str]) -> FileMatches:
        """Compare local files by digest and remote files by ETag. Nothing is downloaded."""
        by_size = defaultdict(list)
        for path in (*references, *queries):
            with suppress(OSError, ValueError):
                by_size[-1 if is_url(path) else os.path.getsize(path)].append(path)  # noqa: PTH202
        by_size.pop(0, None)
        # Only files of equal size can be identical, so most are never read.
        content_ids: dict[str, Hashable] = {}
        candidates = []
        for paths in by_size.values():
            if len(paths) > 1:
                candidates += paths
            else:
                content_ids[paths[0]] = paths[0]
        return FileMatches(content_ids | self._get_file_keys(candidates))

    def match_audio(self, references: list[str], queries: list[str]) -> FileMatches:
        """Compare digests and audio fingerprints, which the workers compute for each file.

        The result is cached by the keys of all files, so an unchanged run loads no fingerprint.
        """
        file_keys = self._get_file_keys([*references, *queries])
        paths = list(file_keys)
        if not paths:
            return FileMatches({})
        reference_count = sum(path in file_keys for path in references)
        node = self._engine.registry.get_node("avflow.fingerprint")
        edges = {"file": Edge(Column(MAIN, "file", "path"))}
        step = Instance("fingerprints", "map", node, edges=edges)
        recipe = self._engine.recipes[step]
        key = hash_bytes(recipe.key + hash_json(reference_count) + b"".join(file_keys.values()))

        cache = self._engine.cache.local
        try:
            record = self._engine.serializer.decode(cache.get_namespace(MATCH_NAMESPACE).read(key))
        except MissingResultError:
            record = self._compute_matches(step, paths, reference_count)
            if record["is_complete"]:
                with suppress(OSError):  # The cache may be read-only.
                    cache.add(MATCH_NAMESPACE, key, self._engine.serializer.encode(record))
                    cache.commit()
        # The run's history lists these entries, so that `gc` keeps them.
        used_keys = self._engine.files.used_keys
        used_keys.setdefault(MATCH_NAMESPACE, []).append(key)
        used_keys.setdefault(recipe.namespace, []).extend(split_keys(record["fingerprint_keys"]))

        durations = record["durations"].tolist()
        self._engine.label_checker.durations.update(zip(paths, durations, strict=True))
        content_ids = {}
        for path, content_id in zip(paths, record["content_ids"].tolist(), strict=True):
            if content_id >= 0:
                content_ids[path] = content_id
        shared_audio = []
        for index, other_index, start, end, offset in record["shared_audio"]:
            shared_audio.append(SharedAudio(paths[index], paths[other_index], start, end, offset))
        return FileMatches(content_ids, shared_audio)

    def _get_file_keys(self, paths: list[str]) -> dict[str, Key]:
        """Return the key of each readable file, in the order of `paths`."""
        new_paths = [path for path in paths if path not in self._file_keys]
        if new_paths:
            root = self._engine.corpora[MAIN].root
            keys, _ = self._engine.files.hash_corpus_files(new_paths, root)
            self._file_keys.update(zip(new_paths, keys, strict=True))
        return {path: key for path in paths if (key := self._file_keys[path])}

    def _compute_matches(
        self, step: Instance, paths: list[str], reference_count: int
    ) -> dict[str, Any]:
        """Return the record to cache. It identifies each file by its index in `paths`."""
        main = self._engine.corpora[MAIN]
        corpus = Corpus(main.path, main.root, {"id": paths, "file": paths}, url=main.url)
        target = Target(step)
        durations = np.zeros(len(paths))

        def read_fingerprints(values: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
            for file_index, value in values:
                durations[file_index] = value["duration"] or 0
                yield file_index, value

        with self._engine.open_subengine(corpus) as engine:
            plan, missing = engine.create_plan([target])
            engine.compute(plan, missing)
            fingerprints = read_fingerprints(engine.read_values(plan, target))
            content_ids, shared_audio = match_fingerprints(fingerprints, reference_count)
            fingerprint_keys = b"".join(filter(None, plan.keys[step].values()))
            failures = list(engine.failures)
        for failure in failures:
            message = f"it could not be compared with the other splits: {failure.message}"
            self._engine.add_notes([Note(step.step, failure.item, message)])
        return {
            "content_ids": np.array([content_ids.get(index, -1) for index in range(len(paths))]),
            "durations": durations,
            "shared_audio": shared_audio,
            "fingerprint_keys": fingerprint_keys,
            "is_complete": not failures,
        }


def match_fingerprints(
    fingerprints: Iterable[tuple[int, dict[str, Any]]], reference_count: int
) -> tuple[dict[int, int], list[list[Any]]]:
    """Return each file's content ID, and the fields of each `SharedAudio`, by file index.

    The first `reference_count` files are references. Only their fingerprints stay in memory.
    """
    from ..media.fingerprint import FingerprintIndex

    content_ids: dict[int, int] = {}

    def read_distinct_fingerprints() -> Iterator[tuple[int, Array]]:
        first_indices: dict[bytes, int] = {}
        for file_index, fingerprint in fingerprints:
            if fingerprint["digest"] is None:
                continue
            content_ids[file_index] = first_indices.setdefault(fingerprint["digest"], file_index)
            if content_ids[file_index] == file_index and fingerprint["words"] is not None:
                yield file_index, fingerprint["words"]

    references: list[tuple[int, Array]] = []
    queries = read_distinct_fingerprints()
    for file_index, words in queries:
        if file_index >= reference_count:
            queries = chain([(file_index, words)], queries)
            break
        references.append((file_index, words))

    index = FingerprintIndex([words for _, words in references])
    shared_audio = []
    for file_index, words in chain(references, queries):
        for reference_index, start, end, offset in index.search(words):
            other_index = references[reference_index][0]
            if other_index < file_index:
                shared_audio.append([file_index, other_index, start, end, offset])
    return content_ids, shared_audio
