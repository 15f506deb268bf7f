"""MkDocs hooks that collect the manual's files, and generate its reference from the docstrings.

The site has the repository's layout, so that one relative link works in both.
"""

import inspect
import re
from itertools import groupby
from pathlib import Path

import typer.main
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.plugins import event_priority
from mkdocs.structure.files import File, Files

import avflow
from avflow.cli.app import COMMAND_NAMES, create_app
from avflow.plugin.nodes import Node
from avflow.plugin.registry import Registry
from avflow.plugin.signatures import Argument
from avflow.plugin.type_checks import format_type

ROOT_DIRECTORY = Path(__file__).parent.parent
SOURCE_PATTERNS = (
    "README.md",
    "CHANGELOG.md",
    "LICENSE",
    "docs/*.md",
    "docs/*.css",
    "docs/*.json",
    "docs/*.png",
    "examples/README.md",
    "graphs/**/*.yaml",
)
# A line `name: description` or `name, name: description`, and its further indented lines.
ARGUMENT_PATTERN = re.compile(
    r"^(?P<indent> *)(?P<names>\w+(?:, \w+)*): (?P<description>.*(?:\n(?P=indent) +\S.*)*)\n?",
    re.MULTILINE,
)
# The public objects that `avflow.__all__` does not list.
OTHER_PUBLIC_PATHS = (
    "avflow.flows.lazy.Lazy",
    "avflow.testing.check_node",
    "plugins.training.LightningNode",
    "plugins.training.LightningSeparator",
    "plugins.training.LightningAVSeparator",
)


@event_priority(100)
def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Return the theme's files, the repository's pages and the generated reference."""
    site_files = [file for file in files if file.src_dir != config.docs_dir]
    for pattern in SOURCE_PATTERNS:
        for path in sorted(ROOT_DIRECTORY.glob(pattern)):
            relative_path = str(path.relative_to(ROOT_DIRECTORY))
            site_files.append(
                File(relative_path, str(ROOT_DIRECTORY), config.site_dir, config.use_directory_urls)
            )
    generated_pages = {
        "reference/commands.md": format_command_page(),
        "reference/nodes.md": format_node_page(),
        "reference/python.md": format_python_page(),
    }
    for path, content in generated_pages.items():
        site_files.append(File.generated(config, path, content=content))
    return Files(site_files)


def format_command_page() -> str:
    """Return each command's `--help`."""
    group = typer.main.get_command(create_app())
    group_context = group.make_context("avflow", [], resilient_parsing=True)
    blocks = ["# Commands"]
    for name in COMMAND_NAMES:
        command = group.commands[name]
        context = command.make_context(name, [], group_context, resilient_parsing=True)
        blocks += [f"## {name}", f"```text\n{command.get_help(context)}\n```"]
    return "\n\n".join(blocks)


def format_python_page() -> str:
    """Return the mkdocstrings directives for the public objects."""
    # Functions, which have lowercase names, come before classes.
    names = sorted(avflow.__all__, key=str.swapcase)
    paths = [f"avflow.{name}" for name in names] + list(OTHER_PUBLIC_PATHS)
    introduction = (
        "Import these from `avflow`, except for `check_node` from `avflow.testing`, and the "
        "Lightning classes from `avflow_plugins.training`."
    )
    return "\n\n".join(["# Python API", introduction, *(f"::: {path}" for path in paths)])


def format_node_page() -> str:
    """Return a section for each built-in plugin, with a subsection for each of its nodes."""

    def raise_plugin_error(error: avflow.UsageError) -> None:
        raise PluginError(str(error))

    nodes = [
        node
        for node in Registry().list_nodes(raise_plugin_error)
        if node.plugin.__name__.startswith("avflow_plugins.")
    ]
    blocks = [
        "# Nodes",
        "A [step](../docs/graphs.md#steps) connects a node's inputs under `in`, and sets its "
        "parameters under `with`. The nodes of one [stage](../docs/plugins.md#stages) are "
        "interchangeable. `avflow nodes NAME` also describes your own plugins' nodes.",
    ]
    for plugin, plugin_nodes in groupby(nodes, key=lambda node: node.plugin):
        blocks += [f"## {plugin.__name__.rpartition('.')[2]}", inspect.getdoc(plugin) or ""]
        blocks += map(format_node, plugin_nodes)
    return "\n\n".join(blocks)


def parse_node_docstrings(node: Node) -> tuple[list[str], dict[str, str]]:
    """Return the text of the docstrings of `node`, and each argument's description by name."""
    docstrings = [node.doc]
    if node.trainable:
        docstrings += [node.target.__call__.__doc__, node.target.fit.__doc__]
    argument_names = {*node.fit_signature.inputs, *node.call_signature.inputs, *node.parameters}
    descriptions: dict[str, str] = {}

    def extract_description(match: re.Match[str]) -> str:
        names = match["names"].split(", ")
        if not argument_names.issuperset(names):
            return match[0]
        for name in names:
            descriptions.setdefault(name, match["description"])
        return ""

    paragraphs = [
        ARGUMENT_PATTERN.sub(extract_description, docstring.replace("Args:\n", ""))
        for docstring in filter(None, docstrings)
    ]
    return paragraphs, descriptions


def format_node(node: Node) -> str:
    """Return the description, the properties and the table of arguments of `node`."""
    paragraphs, descriptions = parse_node_docstrings(node)

    properties = [f"**Result:** `{format_type(node.call_signature.output)}`"]
    if node.options.stage:
        properties.append(f"**Stage:** `{node.options.stage}`")
    if node.options.requires:
        properties.append(f"**Requires:** `{node.options.requires}`")

    rows = ["| Name | Kind | Type | Default | Description |", "|---|---|---|---|---|"]
    for kind, arguments in (
        ("Training input", node.fit_signature.inputs),
        ("Input", node.call_signature.inputs),
        ("Parameter", node.parameters),
    ):
        for name, argument in arguments.items():
            rows.append(format_argument_row(name, kind, argument, descriptions.get(name, "")))
    return "\n\n".join([f"### {node.name}", *paragraphs, " · ".join(properties), "\n".join(rows)])


def format_argument_row(name: str, kind: str, argument: Argument, description: str) -> str:
    if argument.required:
        default = "Required"
    elif isinstance(argument.default, Path):
        default = f"`{argument.default.name}`"
    else:
        default = f"`{argument.default!r}`"
    for requirement in argument.requirements:
        description += f" Requires `{requirement}`."
    description = " ".join(description.split())
    description = description[:1].upper() + description[1:]
    type_text = format_type(argument.annotation)
    return f"| `{name}` | {kind} | `{type_text}` | {default} | {description} |"
