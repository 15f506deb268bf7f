"""`compare`: paired differences between runs that scored the same utterances."""

from collections.abc import Iterator
from pathlib import Path

from ..storage.records import RUN_RECORD
from ..support.errors import UsageError
from ..types.ratio import Ratio
from ..types.results import Table
from .difference_tables import Difference, build_difference_table, compare_series
from .paired_test import Comparison
from .score_files import SavedRun, ScoreSeries


def compare(baseline: Path | str, *others: Path | str) -> Table:
    """Compare each other results directory with `baseline`, on the utterances that both scored.

    The columns `baseline` and `mean` are pooled as `report.mean` pools them, and `difference` is
    `mean - baseline`. `ci` is half of its 95% confidence interval, `p` is its two-sided p-value,
    and `p_holm` is corrected for all the rows of that output and score. `baseline_AXIS` is the
    baseline's value of a sweep axis, where that differs. If a sweep axis has the name of a column,
    that column gets a trailing underscore.
    """
    baseline_run = SavedRun.load(baseline)
    baseline_scores = baseline_run.list_scores()
    differences = []
    for other in others:
        other_run = SavedRun.load(other)
        pairs = list(_pair_series(baseline_scores, other_run.list_scores()))
        if not pairs:
            raise UsageError(
                f"{baseline} and {other} share no score of any utterance at any point of a sweep; "
                "both graphs need an output such as {step: score, split: test}"
            )
        for baseline_series, other_series in pairs:
            difference = compare_series(baseline_series, other_series)
            difference.labels = {"run": other_run.directory, "output": other_series.output}
            _mark_outdated_runs(difference, baseline_run, other_run)
            differences.append(difference)
    return build_difference_table(differences)


def _pair_series(
    baseline_scores: list[ScoreSeries], other_scores: list[ScoreSeries]
) -> Iterator[tuple[ScoreSeries, ScoreSeries]]:
    """Yield the pairs to compare, which have one output and score, and utterances in common.

    On each axis, a value that both runs have is paired with itself, and a value that only one has
    with each that only the other has. An axis that one run lacks is compared at each of its values.
    """
    baseline_values = _collect_axis_values(baseline_scores)
    other_values = _collect_axis_values(other_scores)

    def are_paired(baseline: ScoreSeries, other: ScoreSeries, axis: str) -> bool:
        if baseline.point[axis] == other.point[axis]:
            return True
        is_removed = baseline.point[axis] not in other_values[other.output, axis]
        is_added = other.point[axis] not in baseline_values[baseline.output, axis]
        return is_removed and is_added

    for other in other_scores:
        for baseline in baseline_scores:
            if (baseline.output, baseline.name) != (other.output, other.name):
                continue
            shared_axes = baseline.point.keys() & other.point.keys()
            if not all(are_paired(baseline, other, axis) for axis in shared_axes):
                continue
            if not baseline.values.keys().isdisjoint(other.values):
                yield baseline, other


def _collect_axis_values(scores: list[ScoreSeries]) -> dict[tuple[str, str], list[object]]:
    """Return the distinct values, which need not be hashable, by output and axis."""
    axis_values: dict[tuple[str, str], list[object]] = {}
    for series in scores:
        for axis, value in series.point.items():
            values = axis_values.setdefault((series.output, axis), [])
            if value not in values:
                values.append(value)
    return axis_values


def _mark_outdated_runs(
    difference: Difference, baseline_run: SavedRun, other_run: SavedRun
) -> None:
    """Replace the test with a note if a run saved a ratio without its denominators."""
    baseline, other = difference.baseline, difference.other
    sides = [(baseline_run, baseline), (other_run, other)]
    records = [f"{run.directory}/{RUN_RECORD}" for run, series in sides if series.pooled_ratio]
    if not records:
        return
    difference.comparison = Comparison()
    if baseline.values.keys() == other.values.keys():
        difference.comparison = Comparison(_pool_series(baseline), _pool_series(other))
    difference.note = (
        f"saved without denominators; repeat {' and '.join(records)} with 'avflow run'"
    )


def _pool_series(series: ScoreSeries) -> float | None:
    if series.pooled_ratio:
        return series.pooled_ratio.value
    ratio = Ratio.pool(list(series.values.values()))
    return float(ratio) if ratio.whole else None
