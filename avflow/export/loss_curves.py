"""Find and plot the training history of a run's fitted models."""

import io
from collections.abc import Iterator

from ..graph.instances import Target
from ..types.results import Picture, Table
from .outputs import RunOutputs

# A trainable node's field of this name, if it is a `Table`, has a row for each epoch.
HISTORY_FIELD = "history"
MAX_CURVE_COUNT = 24


def iterate_histories(result: RunOutputs) -> Iterator[tuple[str, Table]]:
    """Yield the title and the history of each fitted model behind the outputs that has one."""
    for instance in result.plan.instances:
        if instance.step_type != "fit" or instance.node.field_types.get(HISTORY_FIELD) is not Table:
            continue
        target = Target(instance, fields=(HISTORY_FIELD,))
        for group, history in result.iterate_values(target, list(result.plan.keys[instance])):
            if history.rows:
                yield " ".join([instance.label, *group]), history


def plot_history(history: Table) -> Picture:
    """Plot each column of `history` against the first."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    x_column, *loss_columns = history.columns
    figure = Figure((6, 3), dpi=100, layout="constrained")
    axes = figure.add_subplot(xlabel=x_column, ylabel="loss")
    for column in loss_columns:
        rows = [row for row in history.rows if row.get(column) is not None]
        axes.plot(
            [row[x_column] for row in rows], [row[column] for row in rows], ".-", label=column
        )
    axes.locator_params(axis="x", integer=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    png_buffer, svg_buffer = io.BytesIO(), io.BytesIO()
    figure.savefig(png_buffer, format="png", metadata={"Software": None})
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "avflow"}):
        figure.savefig(svg_buffer, format="svg", metadata={"Creator": None, "Date": None})
    return Picture(png_buffer.getvalue(), svg_buffer.getvalue())
