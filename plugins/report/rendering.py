"""Render a Matplotlib figure to a `Picture`. Matplotlib is imported on first use."""

import io
import warnings
from collections.abc import Callable
from typing import Any

from avflow import Picture

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "avflow",  # makes the SVG reproducible
    "text.parse_math": False,  # dollar signs in labels are literal
}


def render_figure(
    width: float, height: float, draw: Callable[[Any], None], *, svg: bool = False
) -> Picture:
    """Call `draw` on a new figure of `width` by `height` inches, and encode it as PNG and SVG.

    Args:
        svg: Whether to encode the SVG, which is otherwise empty.
    """
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    png_buffer, svg_buffer = io.BytesIO(), io.BytesIO()
    # Matplotlib warns of each glyph that is missing from the font.
    with rc_context(STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        figure = Figure((width, height), dpi=100, layout="constrained")
        draw(figure)
        figure.savefig(png_buffer, format="png", metadata={"Software": None})
        if svg:
            figure.savefig(svg_buffer, format="svg", metadata={"Creator": None, "Date": None})
    return Picture(png_buffer.getvalue(), svg_buffer.getvalue())
