"""Parse `seed`, `outputs`, `manifest` and `serve`, which count only in the outermost file."""

from typing import Any

from ..support.errors import UsageError, raise_usage_errors
from .grammar import GraphSpec, OutputSpec, ServeSpec, find_unknown_keys, parse_section
from .scope import Axis, Scope
from .steps import Output, ServeConfig
from .yaml_reader import as_list, get_location


def parse_result_sections(document: dict[str, Any], scope: Scope) -> None:
    """Add these sections of `document` to the scope's graph, and any errors to `Graph.errors`."""
    parsers = {
        "seed": _parse_seed,
        "outputs": _parse_outputs,
        "manifest": _parse_manifest,
        "serve": _parse_serve,
    }
    located_keys = {key: key for key in document}
    for key, parse in parsers.items():
        try:
            data = scope.substitute_variables(document.get(key))
            if data is not None:
                parse(located_keys[key], data, scope)
        except UsageError as error:
            scope.graph.errors += str(error).splitlines()


def _parse_seed(key: str, data: Any, scope: Scope) -> None:
    graph = scope.graph
    seeds = [data or 0]
    if isinstance(data, Axis):
        graph.seed_axis = data.name
        seeds = graph.sweep[data.name]
    for seed in seeds:
        if type(seed) is not int:
            location = get_location(key)
            raise UsageError(f"{location}: the graph: 'seed' must be an integer, got {seed!r}")
    graph.seed = seeds[0]


def _parse_outputs(key: str, data: Any, scope: Scope) -> None:
    outputs = scope.graph.outputs
    for entry in as_list(data or []):
        body = entry if isinstance(entry, dict) else {"step": entry}
        spec = parse_section(OutputSpec, body, "the output", key)
        name = spec.step.replace(":", ".")
        if any(output.name == name for output in outputs):
            location = get_location(spec.step, key)
            raise UsageError(f"{location}: the output '{spec.step}' is repeated")
        reference = scope.parse_reference(spec.step, key)
        outputs.append(Output(name, reference, spec.split and spec.split.lower(), spec.first))


def _parse_manifest(key: str, data: Any, scope: Scope) -> None:
    outputs = scope.graph.outputs
    spec = parse_section(GraphSpec, {key: data}, "the graph", key)
    for name, reference in spec.manifest.items():
        if any(output.name == name for output in outputs):
            raise UsageError(f"{get_location(name)}: '{name}' is both an output and a column")
        outputs.append(Output(name, scope.parse_reference(reference, name), column=True))


def _parse_serve(key: str, data: Any, scope: Scope) -> None:
    graph = scope.graph
    spec = parse_section(ServeSpec, data, "serve", key)
    raise_usage_errors(find_unknown_keys(spec.axis_values, graph.sweep, "serve's 'with'", key))
    step_names = {"enhance": spec.enhance, "recognize": spec.recognize}
    results = {
        command_name: scope.parse_reference(step_name, key)
        for command_name, step_name in step_names.items()
        if step_name
    }
    if not results:
        raise UsageError(f"{get_location(key)}: serve needs 'enhance' or 'recognize'")
    graph.serve = ServeConfig(get_location(key), spec.inputs, spec.axis_values, results)
