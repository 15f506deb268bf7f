"""Paired differences between the points of one run's sweep."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeGuard

from ..graph.instances import Instance, Target
from ..types.ratio import Ratio
from ..types.results import Table
from .difference_tables import build_difference_table, compare_series
from .outputs import ITEM_COLUMNS, RunOutputs
from .score_files import ScoreSeries
from .tables import rename_conflicts

# The input of `report.mean` that has the scores. Any `reduce` with this input is treated alike.
SCORES_INPUT = "values"
# The name of a score that is a single number, as in the CSV file of such an output.
DEFAULT_SCORE_NAME = "value"


class SweepDifferences(NamedTuple):
    """Each value of `axis` against its first value, with the other axes held fixed."""

    output: str
    axis: str
    table: Table


class _ScoreSource(NamedTuple):
    """The per-utterance results behind one sweep point of an output, and their corpus rows."""

    target: Target
    rows: tuple[int, ...]


def compute_sweep_differences(
    result: RunOutputs, output_names: Iterable[str]
) -> Iterator[SweepDifferences]:
    """Yield a table for each axis of each output that has, or summarizes, per-utterance scores.

    Scores that are behind several outputs are listed under the first.
    """
    visited_sources = set()
    for output in output_names:
        targets = result.outputs[output]
        if len(targets) < 2:
            continue
        sources = tuple(_find_score_source(result, target) for _, target in targets)
        if sources in visited_sources:
            continue
        visited_sources.add(sources)
        all_series = []
        for (point, _), source in zip(targets, sources, strict=True):
            if source is not None:
                all_series += _read_series(result, output, point, source)
        for axis in dict.fromkeys(axis for series in all_series for axis in series.point):
            table = _compare_along_axis(all_series, axis)
            if table.rows:
                yield SweepDifferences(output, axis, table)


def _find_score_source(result: RunOutputs, target: Target) -> _ScoreSource | None:
    instance, plan = target.instance, result.plan
    units = plan.demand.list_target_units(target)
    if not instance.barrier:
        rows = [row for row in units if plan.keys[instance][row]]
        return _ScoreSource(Target(instance, fields=target.fields), tuple(rows))
    edge = instance.edges.get(SCORES_INPUT)
    if instance.step_type != "reduce" or edge is None:
        return None
    source = edge.source
    if not isinstance(source, Instance) or source.barrier or source.corpus != instance.corpus:
        return None
    groups = [group for group in units if plan.keys[instance][group]]
    rows = sorted(row for group in groups for row in plan.used_rows[instance, group])
    return _ScoreSource(Target(source, fields=edge.fields), tuple(rows))


def _read_series(
    result: RunOutputs, output: str, point: dict[str, Any], source: _ScoreSource
) -> list[ScoreSeries]:
    corpus = result.plan.corpora[source.target.instance.corpus]
    axis_columns = rename_conflicts(point, ITEM_COLUMNS)
    point = {axis_columns[axis]: value for axis, value in point.items()}
    speakers = {corpus.ids[row]: corpus.columns["speaker"][row] for row in source.rows}
    series_by_name: dict[str, ScoreSeries] = {}
    for row, value in result.iterate_values(source.target, list(source.rows)):
        if not isinstance(value, dict | int | float | None):
            return []
        scores = value if isinstance(value, dict) else {DEFAULT_SCORE_NAME: value}
        for name, score in scores.items():
            if not _is_defined_score(score):
                continue
            if name not in series_by_name:
                series_by_name[name] = ScoreSeries(output, str(name), point, speakers=speakers)
            series_by_name[name].values[corpus.ids[row]] = score
    return list(series_by_name.values())


def _is_defined_score(score: Any) -> TypeGuard[float]:
    """A `Ratio` with the denominator 0 is NaN, but its numerator counts in the pooled score."""
    return isinstance(score, Ratio) or (isinstance(score, int | float) and math.isfinite(score))


def _compare_along_axis(all_series: list[ScoreSeries], axis: str) -> Table:
    baselines: dict[str, ScoreSeries] = {}
    differences = []
    for series in all_series:
        if axis not in series.point:
            continue
        other_axes = {name: value for name, value in series.point.items() if name != axis}
        # Axis values need not be hashable.
        baseline = baselines.setdefault(repr([series.name, other_axes]), series)
        if baseline is not series and not baseline.values.keys().isdisjoint(series.values):
            differences.append(compare_series(baseline, series))
    return build_difference_table(differences)
