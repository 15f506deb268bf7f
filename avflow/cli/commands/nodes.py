import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...support.errors import UsageError, format_suggestion
from .. import options
from ..console import print_message

if TYPE_CHECKING:
    from ...plugin.nodes import Node
    from ...plugin.registry import Registry
    from ...plugin.signatures import Argument


def nodes(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="A node, a plugin or a stage.")
    ] = None,
    plugins: options.PluginsOption = None,
) -> None:
    """List the nodes, or describe one."""
    from ...plugin.registry import Registry

    registry = Registry(plugins or ())
    if name and "." in name:
        print(_describe_node(registry.get_node(name)))
    else:
        print(_format_node_table(registry, name))


def _format_node_table(registry: Registry, group_name: str | None) -> str:
    """Return a table of all nodes, or of those in the plugin or stage `group_name`."""
    from ...export.table_text import as_columns
    from ...types.results import Table

    valid_nodes = registry.list_nodes(print_message)
    stage_names = [node.options.stage for node in valid_nodes if node.options.stage]
    group_names = [*registry.plugin_names, *stage_names]
    if group_name and group_name not in group_names:
        hint = format_suggestion(group_name, [*group_names, *(node.name for node in valid_nodes)])
        raise UsageError(f"no node, plugin or stage '{group_name}'{hint}")
    rows = []
    for node in valid_nodes:
        plugin_name = node.name.rpartition(".")[0]
        if group_name in (None, plugin_name, node.options.stage):
            summary = node.doc.partition("\n")[0]
            rows.append({"node": node.name, "stage": node.options.stage, "summary": summary})
    return as_columns(Table(rows))


def _describe_node(node: Node) -> str:
    from ...plugin.type_checks import format_type

    stage = f" (stage: {node.options.stage})" if node.options.stage else ""
    sections = [f"{node.name}{stage}", node.doc]
    if node.options.requires:
        sections.append(f"Requires: {node.options.requires}")
    if node.trainable:
        sections.append(node.target.__call__.__doc__ or "")
        sections.append(inspect.getdoc(node.target.fit) or "")
        sections.append(_format_arguments("Trained on", node.fit_signature.inputs))
    sections.append(_format_arguments("Inputs", node.call_signature.inputs))
    sections.append(_format_arguments("Parameters", node.parameters))
    sections.append(f"Gives: {format_type(node.call_signature.output)}")
    return "\n\n".join(filter(None, sections))


def _format_arguments(title: str, arguments: dict[str, Argument]) -> str:
    from ...plugin.type_checks import format_type

    if not arguments:
        return ""
    lines = [f"{title}:"]
    for name, argument in arguments.items():
        line = f"  {name}: {format_type(argument.annotation)}"
        if isinstance(argument.default, Path):
            line += f" = {argument.default.name!r}"
        elif not argument.required:
            line += f" = {argument.default!r}"
        for requirement in argument.requirements:
            line += f" (requires {requirement})"
        lines.append(line)
    return "\n".join(lines)
