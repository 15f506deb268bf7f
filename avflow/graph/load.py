"""Read a graph file and the files that it includes into one flat `Graph`."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..corpus.corpus import MAIN
from ..formats import format1
from ..formats.version import FORMAT_VERSION
from ..plugin.nodes import is_node
from ..storage.locations import is_url, parse_location
from ..support.errors import UsageError, format_suggestion, raise_usage_errors
from ..support.text import read_text
from .built_in_files import BUILT_IN_DIRECTORY
from .grammar import GraphSpec, IncludeSpec, find_unknown_keys, parse_section
from .overrides import Override, Settings, apply_overrides, as_yaml, parse_overrides
from .parse_results import parse_result_sections
from .parse_step import parse_step
from .scope import Axis, Scope, find_axes
from .steps import Graph
from .yaml_reader import MAX_FILE_BYTES, LocatedString, as_list, get_location, parse_yaml

# The package is not imported, or it would count as plugin code that was loaded without tracing.
MAX_STEP_COUNT = 2000
MAX_POINT_COUNT = 10_000
MAX_INCLUDE_DEPTH = 16
MAX_PATH_LENGTH = 1000
STEP_NAME_PATTERN = re.compile(r"\w[\w-]{0,63}")
# The top-level mappings that the loader reads in every file, including the included ones.
DECLARATION_KEYS = ("steps", "sweep", "params", "inputs", "corpora")

type Document = dict[str, Any]


def list_built_in_graphs() -> list[str]:
    return sorted(path.stem for path in BUILT_IN_DIRECTORY.glob("*.yaml"))


def list_nodes(data: Any) -> list[Any]:
    """Return the node functions and classes that a graph given as a dict has in place of names."""
    if isinstance(data, Mapping):
        return [node for value in data.values() for node in list_nodes(value)]
    return [data] if is_node(data) else []


def load_graph(
    source: str | Path | Mapping[str, Any],
    settings: Settings = (),
    texts: Mapping[str, str] | None = None,
) -> Graph:
    """Load a graph, without loading any plugin.

    An error that leaves the rest readable is added to `Graph.errors`, so that `check_graph` can
    report all errors at once.

    Args:
        source: A file, the name of a built-in graph, or the graph as a dict.
        settings: Overrides, as for `--set`.
        texts: Contents to use in place of the files of these names.

    Raises:
        UsageError: If a file is missing or cannot be parsed, or the graph exceeds a size limit.
    """
    texts = dict(texts or {})
    if isinstance(source, Mapping):
        texts["graph"] = as_yaml({"avflow": FORMAT_VERSION, **source}, indent=1)
        source = "graph"
    path = _find_graph_file(str(source), Path(), texts)
    graph = Graph(path.stem, path.resolve(), texts=texts)
    scope = Scope(graph)
    document = _load_file(path, scope, parse_overrides(settings), arguments={}, parent_paths=())
    parse_result_sections(document, scope)
    return graph


def _find_graph_file(name: str, directory: Path, texts: Mapping[str, str]) -> Path:
    """Return the file `name` in `directory`, or else the built-in graph of that name."""
    path = directory / name
    is_valid_path = "\0" not in name and len(name) < MAX_PATH_LENGTH
    if is_valid_path and (path.is_file() or str(path) in texts):
        return path
    stem = name.removesuffix(".yaml")
    graph_names = list_built_in_graphs()
    part_names = [f"parts/{part.stem}" for part in BUILT_IN_DIRECTORY.glob("parts/*")]
    if stem in graph_names or stem in part_names:
        return BUILT_IN_DIRECTORY / f"{stem}.yaml"
    raise UsageError(f"no file or built-in graph '{name}'{format_suggestion(stem, graph_names)}")


def _load_file(
    path: Path,
    scope: Scope,
    overrides: list[Override],
    arguments: dict[str, Any],
    parent_paths: tuple[Path, ...],
) -> Document:
    """Add one file's declarations and steps to the graph, and return its overridden content.

    Args:
        arguments: The `with` of the step that includes it.
        parent_paths: The files that include it, outermost first.
    """
    graph = scope.graph
    graph.files.append(path)
    document = _read_document(path, graph)
    overrides_by_include = apply_overrides(document, overrides, graph.errors)
    _validate_declarations(document, LocatedString.create("", "--set", Path()))
    if not parent_paths and isinstance(document.get("seed"), list):
        document["sweep"]["seed"] = document["seed"]
        document["seed"] = LocatedString.create("$seed", "seed", Path())
    for key, body in document["steps"].items():
        if isinstance(body, dict) and "cut" in body:
            graph.cuts.add(scope.prefix + key)

    # An override takes precedence over an argument from the including graph.
    overridden_names = {override.path[0] for override in overrides if len(override.path) == 1}
    arguments = {name: value for name, value in arguments.items() if name not in overridden_names}
    _declare_variables(document, scope, arguments)
    _declare_corpora(document, scope)
    for name, reference in document["inputs"].items():
        if name not in scope.inputs:
            scope.inputs[name] = scope.parse_reference(reference, name)
    graph.plugins += map(str, as_list(document.get("plugins") or []))
    options = {key: value for key, value in document.items() if key == "test_fallback"}
    graph.test_fallback |= parse_section(GraphSpec, options, "the graph", None).test_fallback

    for key, body in document["steps"].items():
        if not STEP_NAME_PATTERN.fullmatch(key) or key == MAIN or key in graph.corpora:
            graph.errors.append(
                f"{get_location(key)}: '{key}' cannot name a step: use letters, digits, _ and -, "
                "and not the name of a corpus"
            )
        elif isinstance(body, dict) and "include" in body:
            include_overrides = overrides_by_include.get(key, [])
            _load_include(key, body, scope, include_overrides, (*parent_paths, path.resolve()))
        elif key not in scope.inputs:
            graph.steps[scope.prefix + key] = parse_step(key, body, scope)
        graph.step_count += 1
        if graph.step_count > MAX_STEP_COUNT:
            raise UsageError(
                f"{get_location(key)}: a graph may have at most {MAX_STEP_COUNT} steps"
            )
    return document


def _read_document(path: Path, graph: Graph) -> Document:
    """Parse a file, convert it to the current format, and validate its top level."""
    display_name = text_name = str(path)
    if path.is_relative_to(BUILT_IN_DIRECTORY):
        display_name = str(path.relative_to(BUILT_IN_DIRECTORY))
        text_name = f"built-in {display_name}"
    if text_name not in graph.texts:
        graph.texts[text_name] = read_text(path, MAX_FILE_BYTES)
    document = parse_yaml(graph.texts[text_name], display_name, path.absolute().parent, lines=True)

    location = f"{display_name}:1"
    version_line = f"'avflow: {FORMAT_VERSION}'"
    if document is None:
        raise UsageError(f"{location}: the file is empty; a graph needs {version_line} and 'steps'")
    file_start = LocatedString.create("", location, path.parent)
    graph.errors += find_unknown_keys(document, GraphSpec.list_keys(), "the graph", file_start)
    version = document.get("avflow")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UsageError(f"{location}: graph format {version} needs a newer avflow")
    if version == 1:
        document = format1.convert_graph(document)
    elif version != FORMAT_VERSION:
        graph.errors.append(f"{location}: the graph must state its format: add {version_line}")
    if not document.get("steps"):
        raise_usage_errors([*graph.errors, f"{location}: the graph has no 'steps'"])
    _validate_declarations(document, file_start)
    return document


def _validate_declarations(document: Document, fallback_location: LocatedString) -> None:
    """Make each of `DECLARATION_KEYS` a mapping, or raise a `UsageError`."""
    declarations = {key: value for key, value in document.items() if key in DECLARATION_KEYS}
    parse_section(GraphSpec, declarations, "the graph", fallback_location)
    for key in DECLARATION_KEYS:
        if document.get(key) is None:
            document[key] = {}


def _declare_variables(document: Document, scope: Scope, arguments: dict[str, Any]) -> None:
    """Add `params` and `sweep` to the scope. An argument replaces a parameter or a whole axis."""
    graph = scope.graph
    declared_names = [*document["params"], *document["sweep"]]
    graph.errors += find_unknown_keys(arguments, declared_names, scope.prefix[:-1], None)
    scope.variables |= document["params"] | arguments
    for name, entries in document["sweep"].items():
        if name in arguments:
            continue
        location = get_location(name)
        values = _select_axis_values(as_list(scope.substitute_variables(entries)))
        has_duplicates = len(set(map(repr, values))) < len(values)
        if not values or has_duplicates or find_axes(values):
            raise UsageError(f"{location}: the axis '{name}' needs values that all differ")
        graph.sweep[scope.prefix + name] = values
        scope.variables[name] = Axis(scope.prefix + name)
        if math.prod(map(len, graph.sweep.values())) > MAX_POINT_COUNT:
            raise UsageError(f"{location}: a sweep may have at most {MAX_POINT_COUNT:,} points")


def _select_axis_values(entries: list[Any]) -> list[Any]:
    """Expand the entries `{values: LIST}` and `{value: V, if: CONDITION}`.

    The latter is omitted if its condition is unset.
    """
    values = []
    for entry in entries:
        is_conditional = isinstance(entry, dict) and entry.keys() == {"value", "if"}
        if isinstance(entry, dict) and entry.keys() == {"values"}:
            values += as_list(entry["values"] or [])
        elif not is_conditional:
            values.append(entry)
        elif entry["if"]:
            values.append(entry["value"])
    return values


def _declare_corpora(document: Document, scope: Scope) -> None:
    """Add `corpora` to the graph. The first file that gives a corpus a path takes precedence."""
    corpora = scope.graph.corpora
    for name, source in scope.substitute_variables(document["corpora"]).items():
        if name == MAIN or not isinstance(source, LocatedString | None):
            raise UsageError(
                f"{get_location(name)}: corpus '{name}' needs its own name, and a path"
            )
        if corpora.get(name) is not None:
            continue
        if not source:
            corpora[name] = None
        elif is_url(source):
            corpora[name] = parse_location(str(source))
        else:
            corpora[name] = source.directory / Path(source).expanduser()


def _load_include(
    key: str,
    body: dict[str, Any],
    scope: Scope,
    overrides: list[Override],
    parent_paths: tuple[Path, ...],
) -> None:
    graph = scope.graph
    name = scope.prefix + key
    known_keys = IncludeSpec.list_keys()
    graph.errors += find_unknown_keys(body, known_keys, name, key)
    body = {body_key: value for body_key, value in body.items() if body_key in known_keys}
    spec = parse_section(IncludeSpec, scope.substitute_variables(body), name, key)
    error_prefix = f"{get_location(spec.include, key)}: {name}"
    if not isinstance(spec.include, LocatedString):
        raise UsageError(f"{error_prefix}: 'include' must name a graph, got {spec.include!r}")
    try:
        path = _find_graph_file(spec.include, spec.include.directory, graph.texts)
    except UsageError as error:
        raise UsageError(f"{error_prefix}: {error}") from error
    if path.resolve() in parent_paths:
        chain = " -> ".join(file_path.name for file_path in (*parent_paths, path))
        raise UsageError(f"{error_prefix}: the includes form a cycle: {chain}")
    if len(parent_paths) > MAX_INCLUDE_DEPTH:
        raise UsageError(f"{error_prefix}: includes may nest at most {MAX_INCLUDE_DEPTH} deep")

    inputs = {
        input_name: scope.parse_reference(reference, input_name)
        for input_name, reference in spec.inputs.items()
    }
    inner_scope = Scope(graph, f"{name}.", dict(scope.variables), inputs)
    document = _load_file(path, inner_scope, overrides, spec.parameters, parent_paths)
    # An input may also be a name that the included file uses without defining it.
    steps = document["steps"]
    input_names = [*steps, *document["inputs"], *_list_referenced_names(steps)]
    graph.errors += find_unknown_keys(spec.inputs, input_names, name, key)


def _list_referenced_names(data: Any) -> list[str]:
    """Return every string value in nested mappings, without any `:FIELD` suffix."""
    if isinstance(data, dict):
        return [name for value in data.values() for name in _list_referenced_names(value)]
    return [data.partition(":")[0]] if isinstance(data, str) else []
