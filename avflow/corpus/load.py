"""Load a corpus from a path, a URL or a DataFrame, validate it, and add its splits."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..plugin.registry import Registry
from ..storage.locations import parse_location
from ..support.errors import UsageError, raise_usage_errors
from ..types.signals import Seconds
from .corpus import Corpus
from .formats import read_corpus_table
from .holdout import assign_splits
from .remote import mirror_corpus
from .segmentation import segment_long_recordings
from .splits import normalize_splits, read_layout_splits
from .tables import add_default_columns, normalize_column_name

# Segments are short enough for one recording to fill every split.
MAX_UNSEGMENTED_DURATION: Seconds = 30.0
SEGMENT_DURATION: Seconds = 10.0
# A `cut` step gets chunks, which bound its memory.
MAX_UNCHUNKED_DURATION: Seconds = 270.0
CHUNK_DURATION: Seconds = 180.0


def load_corpus(
    source: Any,
    *,
    corpus_format: str | None = None,
    registry: Registry | None = None,
    is_auxiliary: bool = False,
    has_cut_step: bool = False,
    keep_whole_recordings: bool = False,
    test_fallback: bool = False,
) -> Corpus:
    """Return the corpus at `source`, sorted by ID.

    Errors in IDs and splits are stored in `problems`, to be reported with those of the graph.

    Args:
        source: The path or URL of a manifest or a directory, or a DataFrame.
        corpus_format: The name of the reader. By default it is detected.
        registry: Provides the readers of plugins.
        is_auxiliary: The corpus is one of a graph's `corpora`. It is not assigned splits here, and
            its long recordings are segmented even if it has splits.
        has_cut_step: Divide long recordings into chunks of minutes, after assigning the splits.
        keep_whole_recordings: Do not segment long recordings before assigning the splits.
        test_fallback: If the corpus has no test split, make its dev split the test split. If it
            has no splits, make all of it the test split.

    Raises:
        UsageError: If the corpus cannot be read, is empty, or has an invalid time span.
    """
    if isinstance(source, Path | str):
        corpus = _read_location(parse_location(source), corpus_format, registry)
    else:
        corpus = _convert_data_frame(source, corpus_format)
    if not any(corpus.columns.values()):
        raise UsageError(f"{corpus.path}: the corpus is empty")
    add_default_columns(corpus.columns, corpus.path)
    if "split" not in corpus.columns:
        layout_splits = read_layout_splits(corpus)
        if layout_splits:
            corpus.columns["split"] = layout_splits
    corpus.problems = [*_find_id_errors(corpus), *normalize_splits(corpus)]
    span_errors = list(_find_span_errors(corpus))
    if span_errors:
        raise_usage_errors(corpus.problems + span_errors)
    if test_fallback:
        _ensure_test_split(corpus)

    needs_splits = not is_auxiliary and "split" not in corpus.columns
    if (needs_splits or is_auxiliary) and not has_cut_step and not keep_whole_recordings:
        corpus = segment_long_recordings(corpus, MAX_UNSEGMENTED_DURATION, SEGMENT_DURATION)
    if needs_splits:
        assign_splits(corpus)
    if has_cut_step:
        corpus = segment_long_recordings(corpus, MAX_UNCHUNKED_DURATION, CHUNK_DURATION)
    if corpus.url:
        corpus.path = parse_location(source)
    return corpus.take(sorted(range(len(corpus)), key=corpus.ids.__getitem__))


def _ensure_test_split(corpus: Corpus) -> None:
    if "split" not in corpus.columns:
        corpus.set_splits(["test"] * len(corpus))
        return
    roles = corpus.roles
    if "test" not in roles.values() and "dev" in roles.values():
        corpus.notes.append("it has no test split, so its dev split is used as one")
        corpus.set_splits(
            ["test" if roles[name] == "dev" else name for name in corpus.columns["split"]]
        )


def _read_location(
    path_or_url: Path | str, corpus_format: str | None, registry: Registry | None
) -> Corpus:
    if isinstance(path_or_url, str):
        prefer_manifest = corpus_format in (None, "manifest", "lhotse")
        path, url, remote_entries, warnings = mirror_corpus(
            path_or_url, prefer_manifest=prefer_manifest
        )
    else:
        path, url, remote_entries, warnings = path_or_url, "", {}, []
    if not path.exists():
        raise UsageError(f"{path}: no such manifest or directory")
    table = read_corpus_table(path, corpus_format, registry)
    return Corpus(
        path=table.source_path or path,
        root=path.absolute() if path.is_dir() else path.absolute().parent,
        columns={normalize_column_name(name): values for name, values in table.columns.items()},
        line_numbers=table.line_numbers,
        notes=[*table.warnings, *warnings],
        url=url,
        remote_entries=remote_entries,
    )


def _convert_data_frame(frame: Any, corpus_format: str | None) -> Corpus:
    """Return the corpus of `frame`, whose file names are relative to the working directory."""
    if not hasattr(frame, "convert_dtypes"):
        raise UsageError(f"a corpus is a path, a URL or a DataFrame, got a {type(frame).__name__}")
    if corpus_format is not None:
        raise UsageError(f"corpus_format must be None for a DataFrame, got '{corpus_format}'")
    frame = frame.reset_index(drop=frame.index.name is None).convert_dtypes()
    frame = frame.astype("string").fillna("")
    columns = {normalize_column_name(str(name)): frame[name].str.strip().tolist() for name in frame}
    return Corpus(Path("the DataFrame"), Path.cwd(), columns)


def _find_id_errors(corpus: Corpus) -> Iterator[str]:
    if all(corpus.ids) and len(set(corpus.ids)) == len(corpus):
        return
    first_rows: dict[str, int] = {}
    for row, row_id in enumerate(corpus.ids):
        first_row = first_rows.setdefault(row_id, row)
        if not row_id:
            yield f"{corpus.get_location(row)}: the id is empty"
        elif first_row != row:
            first_location = corpus.get_location(first_row)
            yield f"{corpus.get_location(row)}: the id '{row_id}' is also at {first_location}"


def _find_span_errors(corpus: Corpus) -> Iterator[str]:
    if not corpus.has_time_spans:
        return
    for row in range(len(corpus)):
        if not _has_valid_span(corpus, row):
            row_location = corpus.get_location(row)
            yield f"{row_location}: start and end must be seconds such as 1.5, in that order"


def _has_valid_span(corpus: Corpus, row: int) -> bool:
    try:
        start, end = corpus.get_span(row)
    except ValueError:
        return False
    if end is None:
        return 0 <= start < math.inf
    return 0 <= start < end < math.inf
