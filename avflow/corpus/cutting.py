"""Build the corpus of the pieces that a `cut` step returned."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..support.errors import AvflowError
from ..types.pieces import Piece
from ..types.signals import Seconds
from .corpus import Corpus

# The column with each piece's index in the list that its step returned.
PIECE_INDEX_COLUMN = "piece"
RESERVED_COLUMNS = frozenset({"id", "split", "start", "end", "source", PIECE_INDEX_COLUMN})
# A piece's value of these columns supersedes its parent's.
REDEFINED_COLUMNS = frozenset({"id", "start", "end", "speaker", "text"})
# Less than this is rounding to video frames, and is clipped without a note.
MIN_REPORTED_OVERRUN: Seconds = 0.05


def build_piece_corpus(parent: Corpus, results: Iterable[tuple[int, Sequence[Piece]]]) -> Corpus:
    """Return a row for each piece. It has its parent's split, and lies within its time span.

    Args:
        parent: The corpus that was cut.
        results: Row indices of `parent`, each with its pieces.

    Raises:
        AvflowError: If a piece sets one of `RESERVED_COLUMNS`.
    """
    rows: list[tuple[int, dict[str, str]]] = []
    dropped = []
    clipped_ids = []
    for parent_row, pieces in results:
        parent_id = parent.ids[parent_row]
        parent_start, parent_end = parent.get_span(parent_row)
        limit = parent_end or math.inf
        source = parent_id.partition("@")[0]
        is_whole = len(pieces) == 1 and pieces[0].end is None
        for index, piece in enumerate(pieces or [Piece(dropped="the step gave no pieces")]):
            values = _format_columns(piece, parent_id)
            requested_start = parent_start + piece.start
            requested_end = limit if piece.end is None else parent_start + piece.end
            start = round(max(requested_start, parent_start), 3)
            end = round(min(requested_end, limit), 3)
            times = {"start": f"{start:.3f}", "end": "" if end == math.inf else f"{end:.3f}"}
            if piece.dropped or not start < end:
                reason = piece.dropped or "the piece is empty, or outside its utterance"
                dropped.append({"source": source, **times, "reason": reason})
                continue
            piece_id = parent_id if is_whole else f"{parent_id}/{index + 1:04d}"
            if piece.start < -MIN_REPORTED_OVERRUN or requested_end > end + MIN_REPORTED_OVERRUN:
                clipped_ids.append(piece_id)
            values |= times | {"id": piece_id, "source": source, PIECE_INDEX_COLUMN: str(index)}
            rows.append((parent_row, values))

    rows.sort(key=lambda row: row[1]["id"])
    parent_rows = [parent_row for parent_row, _ in rows]
    corpus = replace(parent.take(parent_rows), problems=[], notes=[])
    for name in dict.fromkeys(name for _, values in rows for name in values):
        column = corpus.columns.setdefault(name, [""] * len(rows))
        for row, (_, values) in enumerate(rows):
            column[row] = values.get(name, column[row])
    _keep_replaced_columns(corpus, parent, parent_rows)
    corpus.parent_rows = parent_rows
    corpus.dropped = dropped
    # The role of `eval` depends on the other splits, and one of those may have no pieces.
    corpus.roles = parent.roles
    if clipped_ids:
        corpus.notes.append(
            f"pieces that extend outside their utterance are clipped to it ({len(clipped_ids)}), "
            f"such as {clipped_ids[0]}"
        )
    return corpus


def _keep_replaced_columns(corpus: Corpus, parent: Corpus, parent_rows: list[int]) -> None:
    """Copy each column of `parent` that the pieces overwrote to `NAME_`."""
    redefined = set(REDEFINED_COLUMNS)
    if parent.parent_rows:  # An earlier cut wrote these.
        redefined |= {"source", PIECE_INDEX_COLUMN}
    for name in parent.columns:
        inherited = parent.get_values(name, parent_rows)
        pairs = zip(inherited, corpus.columns[name], strict=True)
        if name in redefined or not any(old and old != new for old, new in pairs):
            continue
        copy_name = f"{name}_"
        while copy_name in corpus.columns:
            copy_name += "_"
        corpus.columns[copy_name] = list(inherited)


def _format_columns(piece: Piece, parent_id: str) -> dict[str, str]:
    values = {}
    for name, value in piece.columns.items():
        column = name.strip().lower()
        if column in RESERVED_COLUMNS:
            raise AvflowError(f"{parent_id}: a piece cannot set the column '{column}'")
        values[column] = "" if value is None else str(value)
    return values
