"""The hook that chooses the plot or the ranking that the report shows beside a table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from avflow import Picture, Table, hookimpl

from .mean_plots import is_number, list_axis_values, plot_means
from .rendering import render_figure

RANKED_UTTERANCE_COUNT = 8


@hookimpl
def avflow_report_parts(
    table: Table, axes: Sequence[str], better: Mapping[str, str]
) -> dict[str, Picture | Table]:
    """Recognize a confusion matrix, per-utterance scores or means by the columns of `table`."""
    columns = table.columns
    numeric_columns = [
        name for name in columns if any(is_number(row.get(name)) for row in table.rows)
    ]
    has_true_labels = "true" in columns and "true" not in axes
    if has_true_labels and len({row["true"] for row in table.rows}) == len(table.rows):
        return {"Confusions, in percent of each true label's frames": _plot_confusions(table)}

    if "id" in columns:
        scores = [name for name in numeric_columns if name not in (*axes, "start", "end")]
        scores.sort(key=lambda name: name not in better)
        return _rank_utterances(table, scores[0], better.get(scores[0])) if scores else {}

    scores = [name for name in numeric_columns if f"{name}_ci" in columns]
    if not scores or "expected" not in columns:
        return {}
    group_columns = columns[: columns.index("expected")]
    if "pairing" in columns:
        group_columns.append("pairing")
    varying_axes = [name for name in group_columns if len(list_axis_values(table, name)) > 1]
    if not varying_axes:
        return {}
    plot = plot_means(table, scores, varying_axes, numeric_columns)
    return {"Means, with 95% confidence intervals": plot}


def _plot_confusions(table: Table) -> Picture:
    labels = [str(row["true"]) for row in table.rows]
    true_column = "true"
    while true_column in labels:  # `report.confusions` renames the column of the label "true"
        true_column += "_"
    columns = [true_column if label == "true" else label for label in labels]
    counts = np.array([[row.get(column, 0) for column in columns] for row in table.rows], float)
    percentages = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    def draw(figure: Any) -> None:
        plot = figure.add_subplot(xlabel="decoded", ylabel="true")
        plot.imshow(percentages, cmap="Blues", vmin=0, vmax=100)
        plot.set_xticks(range(len(labels)), labels)
        plot.set_yticks(range(len(labels)), labels)
        for row, column in np.argwhere(percentages >= 0.5):
            percent = percentages[row, column]
            color = "white" if percent > 55 else "black"
            plot.text(column, row, f"{percent:.0f}", ha="center", va="center", size=8, color=color)

    side_inches = min(10, 1.2 + 0.33 * len(labels))
    return render_figure(side_inches, side_inches, draw, svg=True)


def _rank_utterances(table: Table, score: str, better: str | None) -> dict[str, Picture | Table]:
    """Return the worst utterances by mean `score`, or both extremes if `better` is None."""
    values_by_id = defaultdict(list)
    for row in table.rows:
        if is_number(row.get(score)):
            values_by_id[row["id"]].append(row[score])
    rows = [{"id": item_id, score: fmean(values)} for item_id, values in values_by_id.items()]
    rows.sort(key=lambda row: row[score])
    rankings = {
        "lowest": Table(rows[:RANKED_UTTERANCE_COUNT]),
        "highest": Table(rows[::-1][:RANKED_UTTERANCE_COUNT]),
    }
    if better is None:
        return {f"The utterances with the {name} {score}": rankings[name] for name in rankings}
    worst = "lowest" if better == "higher" else "highest"
    return {f"The worst utterances, with the {worst} {score}": rankings[worst]}
