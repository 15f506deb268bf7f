"""The table of paired differences, as `compare` and the report show it."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ..types.results import Table
from .paired_test import Comparison, adjust_p_values, compare_pooled
from .score_files import ScoreSeries
from .tables import rename_conflicts


@dataclass
class Difference:
    """One row of the table. The counts are of what both series scored."""

    baseline: ScoreSeries
    other: ScoreSeries
    utterance_count: int
    speaker_count: int
    comparison: Comparison
    labels: dict[str, str] = field(default_factory=dict)
    """The columns that come before the sweep axes."""
    note: str = ""


def compare_series(baseline: ScoreSeries, other: ScoreSeries) -> Difference:
    item_ids = sorted(baseline.values.keys() & other.values.keys())
    speakers = [baseline.speakers[item_id] for item_id in item_ids]
    comparison = compare_pooled(
        [baseline.values[item_id] for item_id in item_ids],
        [other.values[item_id] for item_id in item_ids],
        speakers,
    )
    return Difference(baseline, other, len(item_ids), len(set(speakers)), comparison)


def build_difference_table(differences: list[Difference]) -> Table:
    """Return a row for each difference. The rows of one output and score are one Holm family."""
    axes = dict.fromkeys(axis for item in differences for axis in item.baseline.point)
    axes |= dict.fromkeys(axis for item in differences for axis in item.other.point)
    changed_axes = {axis for item in differences for axis in _list_changed_axes(item)}
    rows = []
    for item, adjusted_p_value in zip(differences, _adjust_families(differences), strict=True):
        statistics: dict[str, Any] = {
            f"baseline_{axis}": item.baseline.point.get(axis)
            for axis in axes
            if axis in changed_axes
        }
        statistics |= {
            "score": item.other.name,
            "n": item.utterance_count,
            "speakers": item.speaker_count,
            "baseline": item.comparison.baseline,
            "mean": item.comparison.other,
            "difference": item.comparison.difference,
            "ci": item.comparison.half_interval,
            "p": item.comparison.p_value,
            "p_holm": adjusted_p_value,
        }
        if item.note:
            statistics["note"] = item.note
        columns = rename_conflicts([*item.labels, *statistics], axes)
        point = item.baseline.point | item.other.point
        row: dict[str, Any] = {columns[name]: label for name, label in item.labels.items()}
        row |= {axis: point.get(axis) for axis in axes}
        row |= {columns[name]: value for name, value in statistics.items()}
        rows.append(row)
    return Table(rows)


def _list_changed_axes(difference: Difference) -> list[str]:
    other_point = difference.other.point
    baseline_items = difference.baseline.point.items()
    return [axis for axis, value in baseline_items if other_point.get(axis, value) != value]


def _adjust_families(differences: list[Difference]) -> list[float | None]:
    families = defaultdict(list)
    for index, difference in enumerate(differences):
        families[difference.other.output, difference.other.name].append(index)
    adjusted: dict[int, float | None] = {}
    for indices in families.values():
        p_values = [differences[index].comparison.p_value for index in indices]
        adjusted |= zip(indices, adjust_p_values(p_values), strict=True)
    return [adjusted[index] for index in range(len(differences))]
