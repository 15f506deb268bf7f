"""Read the per-utterance scores from a results directory."""

import csv
import io
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..formats.format1 import CsvRow, PooledRatio, recover_pooled_ratio
from ..formats.run_records import parse_run_record
from ..storage.backends import open_storage
from ..storage.locations import parse_location
from ..storage.records import RUN_RECORD
from ..support.cells import unescape_cell
from ..support.errors import UsageError
from ..types.ratio import Ratio
from .manifest import MANIFEST_NAME
from .outputs import ITEM_COLUMNS
from .tables import DENOMINATOR_SUFFIX, NUMERATOR_SUFFIX


@dataclass
class ScoreSeries:
    """One score of one output, at one point of the sweep."""

    output: str
    name: str
    point: dict[str, Any]
    """The value of each axis column, with the type that it has in the graph."""
    point_cells: CsvRow = field(default_factory=dict)
    """The same values as the CSV file spells them."""
    values: dict[str, float] = field(default_factory=dict)
    """By utterance id. A value is a `Ratio` if the file has its numerator and denominator."""
    speakers: dict[str, str] = field(default_factory=dict)
    """By utterance id."""
    pooled_ratio: PooledRatio | None = None
    """Set if the score is a ratio that was saved without its denominators."""


@dataclass(frozen=True)
class SavedRun:
    """A run's record, and the rows of each of its CSV outputs."""

    directory: str
    record: dict[str, Any]
    tables: dict[str, list[CsvRow]]

    @classmethod
    def load(cls, directory: Path | str) -> SavedRun:
        """Read the results at a path or a URL, or raise a `UsageError` if it has none."""
        storage = open_storage(parse_location(directory), "")
        try:
            record = parse_run_record(storage.read(RUN_RECORD), directory)
        except OSError:
            record = None
        if record is None or not {"steps", "files"} <= record.keys():
            raise UsageError(f"{directory}: not a results directory; no {RUN_RECORD}")
        tables = {}
        for name in record["files"]:
            if name.endswith(".csv") and "/" not in name and name != MANIFEST_NAME:
                tables[name.removesuffix(".csv")] = _parse_csv(storage.read(name))
        return cls(str(directory), record, tables)

    def list_scores(self) -> list[ScoreSeries]:
        """Return every numeric column of the outputs that have one row for each utterance."""
        axis_values: dict[tuple[str, str], Any] = {}
        for step in self.record["steps"]:
            for axis, value in step["point"].items():
                axis_values[axis.rstrip("_"), "" if value is None else str(value)] = value
        all_series = []
        for output, rows in self.tables.items():
            all_series += _split_series(output, rows, axis_values)
        for series in all_series:
            if not any(isinstance(value, Ratio) for value in series.values.values()):
                series.pooled_ratio = recover_pooled_ratio(
                    self.record,
                    self.tables,
                    output_name=series.output,
                    score_name=series.name,
                    point_cells=series.point_cells,
                    scores=series.values.values(),
                )
        return all_series


def _parse_csv(content: bytes) -> list[CsvRow]:
    lines = csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""))
    header = [unescape_cell(name) for name in next(lines, [])]
    return [dict(zip(header, map(unescape_cell, line), strict=False)) for line in lines if line]


def _split_series(
    output: str, rows: list[CsvRow], axis_values: dict[tuple[str, str], Any]
) -> list[ScoreSeries]:
    if not rows or "id" not in rows[0]:
        return []
    columns = list(rows[0])
    axes = columns[: columns.index("id")]
    rows_by_point: dict[tuple[str, ...], list[CsvRow]] = {}
    for row in rows:
        rows_by_point.setdefault(tuple(row[axis] for axis in axes), []).append(row)
    # Labels have several rows for each utterance, and are not scores.
    if any(len({row["id"] for row in group}) < len(group) for group in rows_by_point.values()):
        return []

    term_columns = set()
    for name in columns:
        terms = {name + NUMERATOR_SUFFIX, name + DENOMINATOR_SUFFIX}
        if terms.issubset(columns):
            term_columns |= terms
    score_names = [name for name in columns if name not in {*axes, *ITEM_COLUMNS, *term_columns}]

    all_series = []
    for cells, group in rows_by_point.items():
        point_cells = dict(zip(axes, cells, strict=True))
        point = {
            axis: axis_values.get((axis.rstrip("_"), cell), cell)
            for axis, cell in point_cells.items()
        }
        speakers = {row["id"]: row.get("speaker", "") for row in group}
        for name in score_names:
            scores = {row["id"]: _parse_score(row, name) for row in group}
            values = {item: score for item, score in scores.items() if score is not None}
            if values:
                all_series.append(ScoreSeries(output, name, point, point_cells, values, speakers))
    return all_series


def _parse_score(row: CsvRow, name: str) -> float | None:
    numerator = _parse_number(row.get(name + NUMERATOR_SUFFIX))
    denominator = _parse_number(row.get(name + DENOMINATOR_SUFFIX))
    if numerator is not None and denominator is not None:
        return Ratio(numerator, denominator)
    return _parse_number(row.get(name))


def _parse_number(cell: str | None) -> float | None:
    """Return the finite number in `cell`, or None."""
    try:
        number = float(cell or "")
    except ValueError:
        return None
    return number if math.isfinite(number) else None
