from typing import Annotated

import typer

from .. import options
from ..console import print_result


def compare(
    baseline: Annotated[
        str, typer.Argument(metavar="BASELINE", help="The results directory of the baseline.")
    ],
    others: Annotated[
        list[str], typer.Argument(metavar="RESULTS", help="Those of the other runs.")
    ],
    output_path: Annotated[
        str | None,
        typer.Option("-o", "--out", metavar="FILE", help="Also write a .csv or .tex file."),
    ] = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Print paired differences between runs, with intervals."""
    from ...export import comparison
    from ...export.results_directory import list_result_files
    from ...export.table_text import as_columns
    from ...export.value_files import write_value
    from ...storage.inputs import InputFiles
    from ...storage.locations import parse_location
    from ...storage.output_manifest import Command
    from ...storage.outputs import OutputFile

    table = comparison.compare(baseline, *others)
    print_result(as_columns(table))
    if not output_path:
        return
    directories = [parse_location(name) for name in (baseline, *others)]
    inputs = InputFiles(
        [path for directory in directories for path in list_result_files(directory)]
    )
    command = Command("compare", directories)
    output_file = OutputFile(output_path, command, inputs, overwrite=overwrite)
    with output_file.write_file() as temporary_path:
        write_value(table, temporary_path)
