"""Combine results into a table, in which no column overwrites another."""

from collections.abc import Collection, Iterable
from typing import Any

from ..plugin.codec import SCALAR_TYPES
from ..types.labels import Labels
from ..types.ratio import Ratio
from ..types.results import Table

# A result with the columns that identify it: sweep axes, and a group or an utterance.
type ResultEntry = tuple[dict[str, Any], Any]
CELL_TYPES = SCALAR_TYPES | {Ratio}
NUMERATOR_SUFFIX, DENOMINATOR_SUFFIX = "_numerator", "_denominator"
# A column with one of these suffixes describes the score of that name, and is renamed with it.
SCORE_SUFFIXES = ("_ci", "_n", NUMERATOR_SUFFIX, DENOMINATOR_SUFFIX)


def as_rows(value: Any) -> list[dict[str, Any]] | None:
    """Return `value` as rows, or None if it is not tabular."""
    table = build_table([({}, value)])
    return None if table is None else list(table.rows)


def _extract_rows(value: Any) -> list[dict[str, Any]] | None:
    if type(value) in CELL_TYPES:
        return [{"value": value}]
    if isinstance(value, Table):
        return [{str(name): cell for name, cell in row.items()} for row in value.rows]
    if isinstance(value, Labels):
        rows = [segment._asdict() for segment in value]
        for row, confidence in zip(rows, value.confidences or (), strict=False):
            row["confidence"] = confidence
        return rows
    if isinstance(value, dict) and all(type(cell) in CELL_TYPES for cell in value.values()):
        return [{str(name): cell for name, cell in value.items()}]
    return None


def rename_conflicts(names: Collection[str], reserved: Collection[str]) -> dict[str, str]:
    """Map `names` to distinct column names, by appending underscores to those in `reserved`."""
    used = {*names, *reserved}
    renamed = {}
    for name in names:
        new_name = name
        while name in reserved and new_name in used:
            new_name += "_"
        used.add(new_name)
        renamed[name] = new_name
    return renamed


def _rename_result_columns(names: Collection[str], reserved: Collection[str]) -> dict[str, str]:
    renamed = rename_conflicts(names, reserved)
    for name in names:
        if renamed[name] == name:
            continue
        for suffix in SCORE_SUFFIXES:
            new_name = renamed[name] + suffix
            is_free = new_name not in reserved and new_name not in renamed.values()
            if name + suffix in renamed and is_free:
                renamed[name + suffix] = new_name
    return renamed


def build_table(entries: Iterable[ResultEntry], *, ratio_terms: bool = True) -> Table | None:
    """Return the entries as one table, or None if a value is not tabular.

    A result's column gets a trailing underscore if an identifying column has the same name.

    Args:
        entries: The results, each with its identifying columns.
        ratio_terms: Add the numerator and the denominator of each utterance's `Ratio` as
            columns, so that the scores can be pooled again from the table.
    """
    pairs = []
    for context, value in entries:
        result_rows = _extract_rows(value)
        if result_rows is None:
            return None
        pairs += [(context, row) for row in result_rows]

    context_names = {name for context, _ in pairs for name in context}
    result_names = dict.fromkeys(name for _, row in pairs for name in row)
    renamed = _rename_result_columns(result_names, context_names)
    used_names = context_names | set(renamed.values())
    rows = []
    for context, result_row in pairs:
        row = dict(context)
        terms = {}
        for result_name, cell in result_row.items():
            name = renamed[result_name]
            row[name] = cell
            if isinstance(cell, Ratio):
                row[name] = float(cell) if cell.whole else None
                terms[name + NUMERATOR_SUFFIX] = cell.part
                terms[name + DENOMINATOR_SUFFIX] = cell.whole
        if ratio_terms and "id" in context:
            term_names = rename_conflicts(terms, used_names)
            row |= {term_names[name]: term for name, term in terms.items()}
        rows.append(row)
    return Table(rows)
