"""The corpus fields that a plan reads, with their keys and their errors."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..cache.digests import FileDigests, hash_bytes, hash_json
from ..cache.packs import Key
from ..corpus.corpus import Corpus, Group
from ..graph.instances import FILE_KINDS, KINDS, Column
from .fields import NO_VIDEO, PathField, SegmentField, ValueField, get_tier_name

EMPTY_FIELD_KEY = hash_bytes(b"")


@dataclass
class InMemoryCorpus(Corpus):
    """A corpus of one row, for a temporary cache and the calling process.

    Attributes:
        values: The arguments to use in place of the text of these columns.
    """

    values: Mapping[str, Any] = field(default_factory=dict)


class ColumnDigests:
    """Computes the values of `column` dependencies."""

    def __init__(self, corpora: Mapping[str, Corpus]) -> None:
        self._corpora = corpora
        self._groups: dict[object, dict[Group, list[int]]] = {}
        self._digests: dict[str, str] = {}

    def get_digest(self, name: str) -> str:
        """`name` is JSON: the corpus, the split, the grouping columns, the group and the column."""
        if name not in self._digests:
            corpus_name, split, by, group, column = json.loads(name)
            corpus = self._corpora[corpus_name]
            scope = (corpus_name, split, *by)
            if scope not in self._groups:
                self._groups[scope] = corpus.group_rows(corpus.get_rows(split), by)
            rows = self._groups[scope].get(tuple(group), [])
            self._digests[name] = hash_json(corpus.get_values(column, rows)).hex()
        return self._digests[name]


class ColumnFields:
    """The fields of `column` in `rows`.

    Attributes:
        keys: By row.
        fields: By row. An empty field is None, unless it is the text of a required input.
        errors: A message for each invalid field.
    """

    def __init__(self, column: Column, corpus: Corpus, rows: list[int], files: FileDigests) -> None:
        self.column = column
        self.corpus = corpus
        self.keys: dict[int, Key] = dict.fromkeys(rows, EMPTY_FIELD_KEY)
        self.fields: dict[int, Any] = dict.fromkeys(rows)
        self.errors: list[str] = []
        self._empty_rows: set[int] = set()
        if not rows:
            return
        if isinstance(corpus, InMemoryCorpus) and column.name in corpus.values:
            self.keys = dict.fromkeys(rows, hash_json(column.name))
            self.fields = dict.fromkeys(rows, ValueField(corpus.values[column.name]))
            return
        texts = corpus.columns[column.name]
        filled_rows = [row for row in rows if texts[row]]
        if len(filled_rows) < len(rows):
            self._empty_rows = set(rows).difference(filled_rows)
        if column.kind in FILE_KINDS:
            self._add_files(filled_rows, files)
        else:
            self._add_texts(filled_rows, texts)

    def mark_required(self) -> None:
        """The column feeds an input without a default, so only a text field may be empty."""
        for row in sorted(self._empty_rows):
            if self.column.kind == "text":
                self.fields[row] = ""
            else:
                self._add_error(row, "is empty")

    def _add_texts(self, rows: list[int], texts: list[str]) -> None:
        kind = self.column.kind
        for row in rows:
            text = texts[row]
            self.fields[row] = text
            self.keys[row] = hash_bytes(text.encode(errors="replace"))
            try:
                KINDS[kind](text)
            except ValueError:
                expected = "a whole number" if kind == "int" else "a number such as 1.5"
                self._add_error(row, f"must be {expected}, got '{text}'")

    def _add_files(self, rows: list[int], files: FileDigests) -> None:
        corpus = self.corpus
        all_paths = corpus.resolve_paths(self.column.name)
        paths = [all_paths[row] for row in rows]
        digests, versions = files.hash_corpus_files(paths, corpus.root)
        path_prefix = corpus.path_prefix
        is_path_column = self.column.kind == "path"
        for row, path, digest, version in zip(rows, paths, digests, versions, strict=True):
            if digest is None:
                self._add_error(row, f"names a file that is missing or cannot be read: {path}")
            elif is_path_column:
                # A node that takes a path may use the names of its directories too.
                self.keys[row] = hash_bytes(digest + os.fsencode(path.removeprefix(path_prefix)))
                self.fields[row] = PathField(path, version)
            else:
                self._add_segment(row, path, digest, version)

    def _add_segment(self, row: int, path: str, digest: Key, version: Any) -> None:
        corpus = self.corpus
        kind = self.column.kind
        start, end = corpus.get_span(row)
        names = corpus.get_label_names(row) if path.lower().endswith(".ctm") else ()
        if kind == "video":
            channel = NO_VIDEO if corpus.is_audio_only else ""
        else:
            channel = corpus.get_channel(row)
        tier = get_tier_name(self.column) if kind == "labels" else ""
        self.fields[row] = SegmentField(
            path, version, start, end, names, channel, thread_count=corpus.decoder_thread_count
        )
        # The tuple is part of the corpus digest in stored run records.
        name = os.path.basename(path)  # noqa: PTH119  (a corpus may have a million rows)
        description = (name, (start, end, names, channel, ""), tier)
        self.keys[row] = hash_bytes(digest + ascii(description).encode())

    def _add_error(self, row: int, message: str) -> None:
        location = f"{self.corpus.get_location(row)}: {self.corpus.ids[row]}"
        self.errors.append(f"{location}: '{self.column.name}' {message}")
