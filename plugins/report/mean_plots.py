"""Plot a sweep's mean scores with their confidence intervals."""

import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from avflow import Picture, Table

from .rendering import render_figure

MAX_PANEL_COUNT = 24
MAX_SERIES_COUNT = 12
MARKERS = "osD^vP<>Xh*p"
COLORS = [f"C{index}" for index in range(10)] + ["black", "navy"]

type Row = dict[str, Any]


@dataclass(frozen=True)
class _Layout:
    """How sweep axes map to a panel.

    Attributes:
        tick_axis, ticks: The axis along which each series runs, and its values.
        is_curve: Whether that axis is numeric, and runs along x. Otherwise it runs along y.
        series_axis, series_names: The axis that gives the series, and its values; or "" and [""].
    """

    tick_axis: str
    ticks: list[str]
    is_curve: bool
    series_axis: str
    series_names: list[str]


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def list_axis_values(table: Table, axis: str) -> list[str]:
    """Return the distinct values of the column `axis` as strings, in order of appearance."""
    return list(dict.fromkeys(str(row.get(axis)) for row in table.rows))


def plot_means(
    table: Table, scores: list[str], axes: list[str], numeric_columns: list[str]
) -> Picture:
    """Plot each of `scores` against the sweep's `axes`.

    A numeric axis gives the ticks, the longest other axis the series, and the rest the panels.
    """
    values = {axis: list_axis_values(table, axis) for axis in axes}
    tick_axis, *other_axes = sorted(
        axes, key=lambda axis: (axis not in numeric_columns, -len(values[axis]))
    )
    series_axis = max(other_axes, key=lambda axis: len(values[axis]), default="")
    series_names = values[series_axis][:MAX_SERIES_COUNT] if series_axis else [""]
    is_curve = tick_axis in numeric_columns
    layout = _Layout(tick_axis, values[tick_axis], is_curve, series_axis, series_names)

    rows_by_title: dict[str, list[Row]] = defaultdict(list)
    for row in table.rows:
        title = ", ".join(f"{axis} = {row.get(axis)}" for axis in other_axes if axis != series_axis)
        rows_by_title[title].append(row)
    scores = scores[: max(1, MAX_PANEL_COUNT // len(rows_by_title))]
    panels = [(title, score) for title in rows_by_title for score in scores][:MAX_PANEL_COUNT]
    column_count = len(scores) if 2 <= len(scores) <= 5 else min(len(panels), 3)
    row_count = math.ceil(len(panels) / column_count)

    def draw(figure: Any) -> None:
        for index, (title, score) in enumerate(panels):
            plot = figure.add_subplot(row_count, column_count, index + 1)
            _draw_series(plot, layout, rows_by_title[title], score)
            _label_axes(plot, layout, score, is_first_column=index % column_count == 0)
            plot.set(title=title)
        if series_axis:
            figure.legend(*plot.get_legend_handles_labels(), loc="outside upper center", ncols=5)

    panel_height = 2.9 if is_curve else 0.8 + 0.24 * len(layout.ticks)
    width = min(10.5, 2.5 + 4 * column_count)
    return render_figure(width, panel_height * row_count + 0.6, draw, svg=True)


def _draw_series(plot: Any, layout: _Layout, panel_rows: list[Row], score: str) -> None:
    style_indices = _assign_styles(layout.series_names)
    for series_index, name in enumerate(layout.series_names):
        rows = [row for row in panel_rows if is_number(row.get(score))]
        if layout.series_axis:
            rows = [row for row in rows if str(row.get(layout.series_axis)) == name]
        positions = np.array([layout.ticks.index(str(row.get(layout.tick_axis))) for row in rows])
        means = [row[score] for row in rows]
        errors = [row[f"{score}_ci"] or 0 for row in rows]
        style = {
            "marker": MARKERS[style_indices[name]],
            "color": COLORS[style_indices[name]],
            "markersize": 4,
            "linewidth": 1.2,
            "label": name,
        }
        # Each series is offset slightly, so that the error bars do not coincide.
        if layout.is_curve:
            plot.errorbar(positions + 0.015 * series_index, means, errors, elinewidth=0.6, **style)
        else:
            plot.errorbar(means, positions + 0.06 * series_index, xerr=errors, ls="", **style)


def _label_axes(plot: Any, layout: _Layout, score: str, is_first_column: bool) -> None:
    positions = range(len(layout.ticks))
    if layout.is_curve:
        plot.set_xticks(positions, layout.ticks)
        plot.set(xlabel=layout.tick_axis, ylabel=score)
    else:
        plot.set_yticks(positions, layout.ticks if is_first_column else [""] * len(positions))
        plot.invert_yaxis()
        plot.set(xlabel=score, ylabel=layout.tick_axis)
    plot.grid(alpha=0.25)


def _assign_styles(names: Sequence[str]) -> dict[str, int]:
    """Hash each name to a distinct style index, so that a series keeps its style across plots."""
    style_indices: dict[str, int] = {}
    for name in sorted(names):
        index = zlib.crc32(name.encode(errors="replace")) % MAX_SERIES_COUNT
        while index in style_indices.values():
            index = (index + 1) % MAX_SERIES_COUNT
        style_indices[name] = index
    return style_indices
