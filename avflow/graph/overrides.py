"""Apply `--set PATH=VALUE` to a parsed graph file, before it is validated."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..plugin.nodes import SESSION_PLUGIN, is_node
from ..support.errors import UsageError, format_suggestion
from .grammar import NODE_STEP_TYPES, GraphSpec, IncludeSpec, SwitchSpec
from .yaml_reader import LocatedString, parse_yaml

# The top-level keys that a path may start with, apart from `steps`.
SECTION_KEYS = set(GraphSpec.list_keys()) - {"avflow", "steps", "inputs"}

# `PATH=VALUE` strings, or values by path.
Settings = Iterable[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Override:
    """One parsed `PATH=VALUE`. `location` is what error messages call it."""

    path: tuple[str, ...]
    value: Any
    location: str


def as_strings(settings: Settings) -> list[str]:
    """Return `settings` as `PATH=VALUE` strings."""
    if isinstance(settings, Mapping):
        return [f"{path}={as_yaml(value)}" for path, value in settings.items()]
    return [settings] if isinstance(settings, str) else list(settings)


def as_yaml(data: Any, indent: int | None = None) -> str:
    """Return Python `data` as JSON, which is also YAML. A node becomes its name."""

    def convert_object(value: Any) -> Any:
        if is_node(value):
            return f"{SESSION_PLUGIN}.{value.__name__}"
        return value.tolist() if hasattr(value, "tolist") else str(value)

    return json.dumps(data, default=convert_object, ensure_ascii=False, indent=indent)


def parse_overrides(settings: Settings) -> list[Override]:
    """Return the overrides in the order of application. Paths in values start from the cwd.

    Raises:
        UsageError: If a setting is not `PATH=VALUE`, or its value is not YAML.
    """
    overrides = []
    for setting in as_strings(settings):
        path, equals_sign, value_text = setting.partition("=")
        if not (equals_sign and path):
            raise UsageError(f"--set takes PATH=VALUE, got '{setting}'")
        location = f"--set {path}"
        directory = Path.cwd()
        keys = [LocatedString.create(key, location, directory) for key in path.strip().split(".")]
        value = parse_yaml(value_text, location, directory)
        overrides.append(Override(tuple(keys), value, location))
    # Node swaps come first, because they drop the former node's parameters.
    return sorted(overrides, key=lambda override: not _is_node_swap(override.path))


def _is_node_swap(path: tuple[str, ...]) -> bool:
    return len(path) > 1 and path[-1] in NODE_STEP_TYPES and not {"with", "in"} & set(path)


def apply_overrides(
    document: dict[str, Any], overrides: list[Override], errors: list[str]
) -> dict[str, list[Override]]:
    """Change `document` in place.

    Args:
        errors: Receives a message for each override whose path is invalid.

    Returns:
        By include step, the overrides that apply inside its file, with paths relative to that.
    """
    overrides_by_include: dict[str, list[Override]] = {}
    for override in overrides:
        try:
            path = _resolve_path(document, override)
            if _leads_into_include(document, path):
                inner_override = replace(override, path=path[2:])
                overrides_by_include.setdefault(path[1], []).append(inner_override)
            else:
                _assign_value(document, path, override.value)
        except UsageError as error:
            errors.append(f"{override.location}: {error}")
    return overrides_by_include


def _resolve_path(document: dict[str, Any], override: Override) -> tuple[str, ...]:
    """Return the path from the document's root. An override may omit the top-level key."""
    path = override.path
    has_steps_prefix = path[0] == "steps"
    if has_steps_prefix and len(path) > 1:
        path = path[1:]
    name = path[0]
    is_single_name = len(path) == 1
    steps, sweep, params = (_get_section(document, key) for key in ("steps", "sweep", "params"))
    if is_single_name and name in sweep:
        return ("sweep", name)
    if is_single_name and name in params:
        return ("params", name)
    if name in steps and not (is_single_name and name in SECTION_KEYS):
        if is_single_name and not isinstance(override.value, dict):
            raise UsageError(f"'{name}' is a step; swap it with {name}.map=")
        return ("steps", *path)
    if name in SECTION_KEYS or (has_steps_prefix and is_single_name):
        return override.path
    known_names = [*steps, *sweep, *params, *SECTION_KEYS]
    raise UsageError(f"nothing is called '{name}'{format_suggestion(name, known_names)}")


def _get_section(document: dict[str, Any], key: str) -> dict[str, Any]:
    """An earlier override may have made the section invalid, which is reported later."""
    section = document[key]
    return section if isinstance(section, dict) else {}


def _leads_into_include(document: dict[str, Any], path: tuple[str, ...]) -> bool:
    if path[0] != "steps" or len(path) < 3:
        return False
    step = _get_section(document, "steps").get(path[1])
    return isinstance(step, dict) and "include" in step and path[2] not in IncludeSpec.list_keys()


def _assign_value(document: dict[str, Any], path: tuple[str, ...], value: Any) -> None:
    """Set the value at `path`, and create the mappings on the way that are missing."""
    parent = document
    for depth, key in enumerate(path[:-1]):
        if parent.get(key) is None:
            is_case_name = depth > 0 and path[depth - 1] == "cases"
            if is_case_name and len(path) > depth + 2:
                raise UsageError(f"no case '{key}'{format_suggestion(key, parent)}")
            parent[key] = {}
        parent = parent[key]
        if not isinstance(parent, dict):
            raise UsageError(f"'{key}' is not a mapping")
    key = path[-1]
    if path[0] == "steps" and _is_node_swap(path[1:]):
        # A swap keeps the step's type, so `STEP.map=NODE` also swaps the node of a `fit`.
        key = next((step_type for step_type in NODE_STEP_TYPES if step_type in parent), key)
        if parent.get(key) != value:
            for obsolete_key in ("with", "apply", *SwitchSpec.list_keys()):
                parent.pop(obsolete_key, None)
            for apply_step in _find_apply_steps(document["steps"], path[1]):
                apply_step.pop("with", None)
    if "with" in path:
        parent.pop(key, None)  # The new key's location makes errors point at the override.
    parent[key] = value


def _find_apply_steps(steps: Any, fit_name: str) -> Iterator[dict[str, Any]]:
    """Yield the steps and the cases that have `apply: fit_name`."""
    if not isinstance(steps, dict):
        return
    for step in steps.values():
        if not isinstance(step, dict):
            continue
        if step.get("apply") == fit_name:
            yield step
        else:
            yield from _find_apply_steps(step.get("cases"), fit_name)
