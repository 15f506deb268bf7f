from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...support.errors import UsageError
from .. import options
from ..console import print_message, print_result
from ..graph_support import create_flow, debug_node_errors, get_exit_code

if TYPE_CHECKING:
    from ...storage.inputs import InputFiles
    from ...storage.output_manifest import Command


def show(
    graph: options.GraphArgument,
    step: Annotated[str, typer.Argument(metavar="STEP", help="A step, or STEP:FIELD.")],
    corpus: options.CorpusOption,
    item_id: Annotated[
        str | None,
        typer.Option("--id", metavar="ID", help="The utterance, or a group such as speaker=s1."),
    ] = None,
    axis_values: Annotated[
        list[str] | None,
        typer.Option("--at", metavar="AXIS=VALUE", help="The value of a sweep axis."),
    ] = None,
    output_path: Annotated[
        str | None,
        typer.Option("-o", "--out", metavar="FILE", help="Such as x.wav, x.mp4, x.png or x.csv."),
    ] = None,
    corpus_format: options.CorpusFormatOption = None,
    settings: options.SettingsOption = None,
    plugins: options.PluginsOption = None,
    cache: options.CacheOption = None,
    jobs: options.JobsOption = None,
    scheduler: options.SchedulerOption = None,
    dashboard: options.DashboardOption = False,
    wait: options.WaitOption = options.DEFAULT_WAIT_SECONDS,
    pdb: options.PdbOption = False,
    overwrite: options.OverwriteOption = False,
) -> int:
    """Print or export one step's value."""
    from ...export.value_files import write_value
    from ...storage.outputs import OutputFile

    output_file: OutputFile | None = None

    def check_output_file(command: Command, inputs: InputFiles) -> None:
        nonlocal output_file
        if output_path:
            output_file = OutputFile(output_path, command, inputs, overwrite=overwrite)

    sweep_point = options.parse_assignments(axis_values, "--at")
    flow = create_flow(
        graph,
        settings,
        plugins,
        corpus_format=corpus_format,
        cache=cache,
        jobs=jobs,
        scheduler=scheduler,
        dashboard=dashboard,
        wait=wait,
        debug=pdb,
    )
    with debug_node_errors(pdb):
        result = flow.show(corpus, step, item_id, sweep_point, check=check_output_file)
    for failure in result.failures:
        print_message(f"{failure.traceback}failed: {failure}")

    entries = list(result.entries(step))
    table = result.table(step) if len(entries) > 1 else None
    if table:
        entries = [({}, table)]
    if output_file is None:
        for context, value in entries:
            print_result(_format_value(value, f"{context}\n" if len(entries) > 1 else ""))
    elif len(entries) > 1:
        raise UsageError(f"'{step}' has {len(entries)} values: choose one with --at or --id")
    elif entries and result.complete:
        _, value = entries[0]
        with output_file.write_file(result.item_ids, result.failed_ids) as temporary_path:
            write_value(value, temporary_path)
    return get_exit_code(result)


def _format_value(value: Any, heading: str) -> str:
    """Return `value` as a table, or else as `heading` followed by JSON or a summary."""
    from ...export.table_text import as_columns
    from ...export.tables import as_rows
    from ...export.value_files import as_json, get_default_suffix, summarize_value
    from ...types.results import Table

    rows = None if isinstance(value, dict) else as_rows(value)
    if rows is not None and rows != [{"value": value}]:
        return as_columns(Table(rows))
    if get_default_suffix(value) == ".json":
        return heading + as_json(value)
    return heading + summarize_value(value)
