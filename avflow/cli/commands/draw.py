from pathlib import Path
from typing import Annotated

import typer

from ...support.errors import UsageError
from .. import options
from ..graph_support import create_flow


def draw(
    graph: options.GraphArgument,
    output_path: Annotated[
        str | None,
        typer.Option(
            "-o", "--out", metavar="FILE", help="A .svg, .dot or .mmd file. Default: print DOT."
        ),
    ] = None,
    settings: options.SettingsOption = None,
    plugins: options.PluginsOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Draw a diagram of a graph."""
    from ...export import drawing
    from ...storage.inputs import InputFiles
    from ...storage.output_manifest import Command
    from ...storage.outputs import OutputFile

    formatters = {".svg": drawing.as_svg, ".dot": drawing.as_dot, ".mmd": drawing.as_mermaid}
    suffix = Path(output_path).suffix.lower() if output_path else ".dot"
    if suffix not in formatters:
        raise UsageError(f"{output_path}: a drawing is one of {', '.join(formatters)}")
    flow = create_flow(graph, settings, plugins)
    text = formatters[suffix](drawing.build_step_graph(flow.check()))
    if not output_path:
        print(text)
        return
    command = Command("draw", [flow.graph.path])
    output_file = OutputFile(
        output_path, command, InputFiles(flow.graph.files), overwrite=overwrite
    )
    with output_file.write_file() as temporary_path:
        temporary_path.write_text(text + "\n", "utf-8")
