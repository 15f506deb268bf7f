"""Format a table as CSV, LaTeX or aligned text."""

import csv
import io
import math
from collections.abc import Iterable
from typing import Any

from ..support.cells import escape_cell
from ..types.results import Table

MAX_LATEX_DECIMALS = 6
LATEX_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "#$%&_{}"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def as_csv(table: Table) -> str:
    """Return CSV in which no text is a spreadsheet formula."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    columns = table.columns
    writer.writerow(map(_escape_csv_cell, columns))
    writer.writerows([_escape_csv_cell(row.get(name)) for name in columns] for row in table.rows)
    return buffer.getvalue()


def _escape_csv_cell(cell: Any) -> Any:
    return escape_cell(cell) if isinstance(cell, str) else cell


def as_latex(table: Table) -> str:
    """Return a booktabs `tabular`. A score and its `_ci` share a cell, rounded to the interval."""
    all_columns = table.columns
    interval_columns = {f"{name}_ci" for name in all_columns}
    columns = [name for name in all_columns if name not in interval_columns]
    alignments = ""
    for name in columns:
        has_text = any(isinstance(row.get(name), str) for row in table.rows)
        alignments += "l" if has_text else "r"
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule"]
    lines += [_format_latex_row(map(_escape_latex, columns)), r"\midrule"]
    for row in table.rows:
        cells = [_format_latex_cell(row.get(name), row.get(f"{name}_ci")) for name in columns]
        lines.append(_format_latex_row(cells))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _format_latex_row(cells: Iterable[str]) -> str:
    # The braces keep a leading [ or * from being parsed as an option of the previous line.
    return "{}" + " & ".join(cells) + r" \\"


def _format_latex_cell(value: Any, half_interval: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return _escape_latex(value)
    if not (isinstance(half_interval, float) and 0 < half_interval < math.inf):
        return f"${format_cell(value)}$"
    # Two significant digits of the interval.
    decimals = 1 - math.floor(math.log10(half_interval))
    decimals = min(MAX_LATEX_DECIMALS, max(0, decimals))
    return rf"${value:.{decimals}f} \pm {half_interval:.{decimals}f}$"


def _escape_latex(cell: Any) -> str:
    return " ".join(format_cell(cell).split()).translate(LATEX_ESCAPES)


def format_cell(cell: Any) -> str:
    """Format a cell for display.

    A float is rounded to three decimals, unless six significant digits represent it exactly, as
    they do a swept learning rate of 0.0001.
    """
    if cell is None:
        return ""
    if not isinstance(cell, float):
        return str(cell)
    rounded, exact = f"{cell:.3f}", f"{cell:.6g}"
    if float(rounded) != cell and float(exact) == cell:
        return exact
    return rounded


def as_columns(table: Table) -> str:
    """Return aligned plain text, for a terminal."""
    columns = table.columns
    rows = [columns]
    rows += [[format_cell(row.get(name)) for name in columns] for row in table.rows]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
    return "\n".join(lines)
