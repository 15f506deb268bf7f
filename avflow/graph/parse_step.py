"""Parse one entry of `steps` into a variant for each point of its sweep axes."""

from fnmatch import fnmatchcase
from typing import Any

from ..support.errors import UsageError, format_suggestion
from .grammar import KEYS_BY_STEP_TYPE, StepSpec, SwitchSpec, find_unknown_keys, parse_section
from .scope import Axis, Scope, find_axes, resolve_axes
from .steps import Step, StepVariant, SweepPoint
from .yaml_reader import as_list, get_location


def parse_step(key: str, data: Any, scope: Scope) -> Step:
    """Parse the entry `key: data`. On an error, add it to the graph and return no variants."""
    graph = scope.graph
    name = scope.prefix + key
    try:
        body = scope.substitute_variables(data)
        used_axes = find_axes(body)
        axes = tuple(axis for axis in graph.sweep if axis in used_axes)
        variants = {
            tuple(point.values()): _parse_variant(key, body, scope, point)
            for point in graph.iterate_points(axes)
        }
    except UsageError as error:
        graph.errors += str(error).splitlines()
        return Step(name, get_location(key), (), {})
    return Step(name, get_location(key), axes, variants)


def _parse_variant(key: str, body: Any, scope: Scope, point: SweepPoint) -> StepVariant:
    graph = scope.graph
    name = scope.prefix + key
    if not isinstance(body, dict):
        raise UsageError(f"{get_location(key)}: {name}: a step is a mapping such as {{map: NODE}}")
    axes: set[str] = set()
    while "switch" in body:
        axes |= find_axes(body["switch"])
        body = _select_case(key, body, resolve_axes(body["switch"], graph, point))
    axes |= find_axes(body)
    body = resolve_axes(body, graph, point)

    step_type = _get_step_type(body, name, key)
    known_keys = (step_type, *KEYS_BY_STEP_TYPE[step_type])
    # An unknown key does not stop the check of the step's node and inputs.
    graph.errors += find_unknown_keys(body, known_keys, name, key)
    body = {body_key: value for body_key, value in body.items() if body_key in known_keys}
    spec = parse_section(StepSpec, body, name, key)
    target = body[step_type]
    location = get_location(target, key)
    if target is None:
        raise UsageError(f"{location}: {name}: '{step_type}' must be a name, got None")

    inputs = {
        input_name: scope.parse_reference(reference, input_name)
        for input_name, reference in spec.inputs.items()
        if reference is not None
    }
    selected_axes: tuple[str, ...] = ()
    if step_type == "select":
        inputs["values"] = scope.parse_reference(target, key)
        inputs["take"] = scope.parse_reference(spec.take or target, key)
        selected_axes = _resolve_selected_axes(spec, scope, f"{location}: {name}")
        if spec.best is None:
            raise UsageError(f"{location}: {name}: 'best' must be max or min")
        target = ""
    elif step_type == "apply":
        target = scope.parse_reference(target, key).source
    return StepVariant(
        step_type=step_type,
        target=str(target),
        location=location,
        axes=frozenset(axes),
        inputs=inputs,
        parameters=spec.parameters,
        split=spec.split and spec.split.lower(),
        by=tuple(str(column).lower() for column in as_list(spec.by)),
        over=selected_axes,
        best=spec.best or "max",
        timeout=spec.timeout,
        tolerate=spec.tolerate,
        allow_seen=spec.allow_seen,
        batch=spec.batch,
        resources={resource: amount for resource, amount in spec.resources.items() if amount},
    )


def _get_step_type(body: dict[str, Any], name: str, key: str) -> str:
    step_types = [body_key for body_key in body if body_key in KEYS_BY_STEP_TYPE]
    if len(step_types) == 1:
        return str(step_types[0])
    message = f"needs exactly one of {', '.join(KEYS_BY_STEP_TYPE)}, switch or include"
    if not step_types:
        hints = [format_suggestion(body_key, KEYS_BY_STEP_TYPE) for body_key in body]
        message += next((hint for hint in hints if "did you mean" in hint), "")
    raise UsageError(f"{get_location(key)}: {name}: {message}")


def _resolve_selected_axes(spec: StepSpec, scope: Scope, error_prefix: str) -> tuple[str, ...]:
    """Return the full names of the axes in a `select` step's `over`."""
    full_names = {
        variable: value.name
        for variable, value in scope.variables.items()
        if isinstance(value, Axis)
    }
    axis_names = [str(axis) for axis in as_list(spec.over)]
    for axis in axis_names or [""]:
        if axis not in full_names:
            hint = format_suggestion(axis, full_names)
            raise UsageError(f"{error_prefix}: 'over' must name a sweep's axes{hint}")
    return tuple(full_names[axis] for axis in axis_names)


def _select_case(key: str, body: dict[str, Any], switch_value: Any) -> dict[str, Any]:
    """Return the case for `switch_value`, merged over the keys beside `switch`."""
    switch_keys = SwitchSpec.list_keys()
    cases = body.get("cases")
    if not isinstance(cases, dict) or not all(isinstance(case, dict) for case in cases.values()):
        raise UsageError(f"{get_location(*body)}: {key}: 'cases' must map each value to a step")
    case_name = _format_case_name(switch_value)
    patterns = [name for name in cases if "*" in name and fnmatchcase(case_name, name)]
    case = cases.get(case_name, cases[patterns[0]] if patterns else body.get("otherwise"))
    if not isinstance(case, dict):
        location = get_location(switch_value, *body)
        hint = format_suggestion(case_name, cases)
        raise UsageError(f"{location}: {key}: no case for '{case_name}'{hint}")
    shared = {body_key: value for body_key, value in body.items() if body_key not in switch_keys}
    merged = shared | case
    for section in ("in", "with"):
        if isinstance(shared.get(section), dict) and isinstance(case.get(section), dict):
            merged[section] = shared[section] | case[section]
    return merged


def _format_case_name(value: Any) -> str:
    """Return `value` as YAML spells it, since the keys of `cases` are strings."""
    if isinstance(value, str):
        return value
    return "null" if value is None else str(value).lower()
