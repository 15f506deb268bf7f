"""Helpers of the commands that take a graph."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from ..support.errors import PARTIAL_FAILURE_EXIT_CODE
from .console import print_failures, print_message, print_result

if TYPE_CHECKING:
    from ..export.result import Result
    from ..flows.flow import Flow

MAX_PRINTED_ROWS = 60


def create_flow(
    graph: str,
    settings: Sequence[str] | None,
    plugins: Sequence[Path | str] | None,
    **options: Any,
) -> Flow:
    """Return a flow that prints its progress. `options` are further fields of `Flow`."""
    from ..flows.flow import Flow
    from .progress import ProgressReporter

    return Flow(graph, settings or (), plugins or (), listeners=[ProgressReporter()], **options)


@contextmanager
def debug_node_errors(is_enabled: bool) -> Iterator[None]:
    """If `is_enabled`, open pdb where a node raises an exception, and then exit with 1."""
    try:
        yield
    except Exception as error:
        # The engine adds a note, with the step and the item, to the exceptions of nodes.
        if not is_enabled or not hasattr(error, "__notes__"):
            raise
        import pdb

        traceback.print_exception(error, limit=-4)
        pdb.post_mortem(error.__traceback__)
        raise typer.Exit(1) from error


def get_exit_code(result: Result) -> int:
    if not result.complete:
        return 1
    return PARTIAL_FAILURE_EXIT_CODE if result.failures else 0


def print_run_summary(result: Result, output_directory: Path | str) -> None:
    """Print the tables and failures of a run that was saved in `output_directory`."""
    from ..export.saving import FAILED_RUN_DIRECTORY

    _print_reduced_outputs(result)
    if result.columns:
        _print_manifest_counts(result)
    for step, points in result.winners.items():
        print_message(f"{step} selected {', '.join(map(str, points))}")
    print_failures(result.failures)
    computed_count = result.computed.total()
    if computed_count:
        print_message(f"Computed {computed_count:,} results.")
    else:
        print_message("Computed nothing.")

    directory = str(output_directory).rstrip("/")
    if result.kept_earlier_results:
        advice = "; --overwrite replaces them" if result.complete else ""
        print_message(
            f"The earlier results in {directory} are kept, because of these failures{advice}."
        )
        directory += f"/{FAILED_RUN_DIRECTORY}"
    print_message(f"Report: {directory}/report.html")


def _print_reduced_outputs(result: Result) -> None:
    from ..export.table_text import as_columns
    from ..export.value_files import as_json
    from ..types.results import Table

    for name, targets in result.outputs.items():
        _, first_target = targets[0]
        if first_target.instance.step_type != "reduce":
            continue
        table = result.table(name)
        if not table or not table.rows:
            continue
        _, first_value = next(result.entries(name))
        if result.is_single(name) and not isinstance(first_value, Table):
            print_result(f"{name}: {as_json(first_value, None)}")
        elif len(table.rows) <= MAX_PRINTED_ROWS:
            print_result(f"{name}\n{as_columns(table)}\n")


def _print_manifest_counts(result: Result) -> None:
    corpora = result.plan.corpora
    _, first_target = result.outputs[result.columns[0]][0]
    kept_count = len(corpora[first_target.instance.corpus])
    dropped_count = sum(len(corpus.dropped) for corpus in corpora.values())
    print_message(
        f"Kept {kept_count:,} clips in manifest.csv, and listed {dropped_count:,} in dropped.csv."
    )
