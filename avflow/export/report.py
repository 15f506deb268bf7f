"""Render `report.html`, one self-contained page about a run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from ..storage.files import escape_file_name
from ..types.results import Picture, Table
from ..types.signals import Audio
from .drawing import as_svg, build_step_graph
from .loss_curves import MAX_CURVE_COUNT, iterate_histories, plot_history
from .outputs import RunOutputs
from .pages import render_template
from .sweep_differences import compute_sweep_differences
from .table_text import as_csv
from .tables import build_table, rename_conflicts
from .value_files import as_json, summarize_value

MAX_ROW_COUNT = 400
MAX_TEXT_LENGTH = 5000
MAX_AUDIO_SECONDS = 20
# An output shows about the target number of figures, and at least one for each sweep point.
TARGET_FIGURE_COUNT = 12
MAX_FIGURE_COUNT = 90
# The hook `avflow_report_parts` gets at most this many of an output's results.
MAX_HOOK_ENTRY_COUNT = 20_000


@dataclass
class ReportSection:
    """What the report shows of one output.

    Attributes:
        location: Its file or subdirectory in the results directory; None if it has no result.
        parts: The plots and tables from the hook `avflow_report_parts`, by title.
        differences: The tables of paired differences, by sweep axis.
        figures: Each has a `caption`, and a `png` or an `mp3`.
    """

    name: str
    location: str | None = None
    table: Table | None = None
    parts: dict[str, Picture | Table] = field(default_factory=dict)
    differences: dict[str, Table] = field(default_factory=dict)
    figures: list[dict[str, Any]] = field(default_factory=list)
    text: str = ""


def render_report(
    result: RunOutputs, output_paths: dict[str, list[str]], extra_tables: dict[str, Table]
) -> tuple[str, dict[str, bytes]]:
    """Return the page, and by file name an SVG of each plot and a CSV of each axis's differences.

    Args:
        output_paths: The files of each output, relative to the results directory.
        extra_tables: Tables to show after the outputs, by title.
    """
    sections = [_build_section(result, name, paths) for name, paths in output_paths.items()]
    sections_by_name = {section.name: section for section in sections}
    csv_files = {}
    for output, axis, table in compute_sweep_differences(result, output_paths):
        sections_by_name[output].differences[axis] = table
        file_name = escape_file_name(f"{output}-differences-{axis}")
        csv_files[f"{file_name}.csv"] = as_csv(table).encode(errors="replace")
    for title, history in islice(iterate_histories(result), MAX_CURVE_COUNT):
        curve = plot_history(history)
        sections.append(ReportSection(f"{title} loss", "training", history, {"Loss": curve}))
    failure_rows = [
        {
            "step": failure.step,
            "item": failure.item,
            "message": failure.message,
            "to repeat it": failure.command,
        }
        for failure in result.failures
    ]
    appendix = extra_tables | _build_run_tables(result)
    instances = [instance for plan in result.plans for instance in plan.instances]
    page = render_template(
        "report.html",
        result=result,
        failures=Table(failure_rows),
        outputs=sections,
        appendix={title: table for title, table in appendix.items() if table.rows},
        drawing=as_svg(build_step_graph(instances)),
        max_row_count=MAX_ROW_COUNT,
    )
    return page, _collect_svg_files(sections) | csv_files


def _build_run_tables(result: RunOutputs) -> dict[str, Table]:
    winner_rows = []
    for step, points in result.winners.items():
        for point in points:
            axis_columns = rename_conflicts(point, ["step"])
            winner_rows.append({"step": step} | {axis_columns[axis]: point[axis] for axis in point})
    note_rows = [{"step": step, "item": item, "note": note} for step, item, note in result.notes]
    time_rows = [
        {"step": step, "results": result.computed[step], "seconds": seconds}
        for step, seconds in sorted(result.seconds.items(), key=lambda item: -item[1])
    ]
    return {
        "Selected values": Table(winner_rows),
        "Notes": Table(note_rows),
        "Time by step": Table(time_rows),
    }


def _collect_svg_files(sections: list[ReportSection]) -> dict[str, bytes]:
    """Name an output's plots `NAME.svg`, `NAME-2.svg` and so on."""
    svg_files = {}
    for section in sections:
        stem = escape_file_name(section.name)
        parts = section.parts.values()
        plots = [part.svg for part in parts if isinstance(part, Picture) and part.svg]
        for number, svg in enumerate(plots, start=1):
            svg_files[f"{stem}.svg" if number == 1 else f"{stem}-{number}.svg"] = svg
    return svg_files


def _build_section(result: RunOutputs, name: str, paths: list[str]) -> ReportSection:
    if not paths:
        return ReportSection(name)
    first_path = Path(paths[0])
    section = ReportSection(name, location=first_path.parts[0])
    first_context, first_value = next(result.entries(name))
    if isinstance(first_value, Audio | Picture):
        section.figures = list(islice(_iterate_figures(result, name), MAX_FIGURE_COUNT))
        return section
    if first_path.suffix == ".csv":
        entries = islice(result.entries(name), MAX_HOOK_ENTRY_COUNT)
        section.table = build_table(entries, ratio_terms=False)
    if section.table is None:
        is_json = first_path.suffix == ".json"
        text = as_json(first_value) if is_json else summarize_value(first_value)
        section.text = text[:MAX_TEXT_LENGTH]
        return section
    axes = _list_axis_columns(result, name, first_context)
    better = _find_score_directions(result, name, section.table)
    for parts in result.hooks.avflow_report_parts(table=section.table, axes=axes, better=better):
        section.parts |= parts
    return section


def _list_axis_columns(result: RunOutputs, name: str, context: dict[str, Any]) -> list[str]:
    """Return the column names of an output's sweep axes, which come first in `context`."""
    first_point, _ = result.outputs[name][0]
    return list(context)[: len(first_point)]


def _find_score_directions(result: RunOutputs, name: str, table: Table) -> dict[str, str]:
    """Return `higher` or `lower` for each column on which all the output's metrics agree."""
    directions = {}
    for column in table.columns:
        declared = set()
        for _, target in result.outputs[name]:
            better = target.instance.node.options.better
            score_name = target.fields[-1] if target.fields else column
            declared.add(better.get(score_name) if isinstance(better, Mapping) else better)
        if len(declared) == 1 and None not in declared:
            directions[column] = str(declared.pop())
    return directions


def _iterate_figures(result: RunOutputs, name: str) -> Iterator[dict[str, Any]]:
    """Yield a figure for each of the first few utterances at each point of the sweep."""
    from ..media.audio_encoder import as_mp3

    count_per_point = max(1, TARGET_FIGURE_COUNT // len(result.outputs[name]))
    for context, value in result.entries(name, max_count=count_per_point):
        axes = _list_axis_columns(result, name, context)
        axis_labels = [f"{axis} = {context[axis]}" for axis in axes]
        caption = ", ".join([context.get("id", name), *axis_labels])
        if isinstance(value, Picture):
            yield {"caption": caption, "png": value.png}
        elif isinstance(value, Audio) and len(value):
            excerpt = value.slice(value.start, value.start + MAX_AUDIO_SECONDS)
            yield {"caption": caption, "mp3": as_mp3(excerpt)}
