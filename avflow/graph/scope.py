"""Resolve the names in one graph file: its `$variables` and its input references."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ..corpus.corpus import MAIN
from ..support.errors import UsageError, format_suggestion
from .grammar import AllReferenceSpec, FallbackReferenceSpec, ParentReferenceSpec, parse_section
from .steps import Graph, InputReference, SweepPoint
from .yaml_reader import MAX_CHARACTER_COUNT, LocatedString, get_location

# A variable repeats its value as an alias does, and so needs a limit too.
MAX_SUBSTITUTED_CHARACTER_COUNT = 10 * MAX_CHARACTER_COUNT
NUMBER_CHARACTER_COUNT = 8


@dataclass(frozen=True)
class Axis:
    """A placeholder for the value of a sweep axis, until a point is chosen."""

    name: str


def find_axes(data: Any) -> set[str]:
    """Return the names of the `Axis` placeholders in nested `data`."""
    if isinstance(data, Axis):
        return {data.name}
    if isinstance(data, dict):
        data = list(data.values())
    if isinstance(data, list):
        return set().union(*map(find_axes, data))
    return set()


def resolve_axes(data: Any, graph: Graph, point: SweepPoint) -> Any:
    """Return nested `data` with each `Axis` replaced by its value at `point`."""

    def resolve_scalar(value: Any) -> Any:
        return graph.sweep[value.name][point[value.name]] if isinstance(value, Axis) else value

    return _map_scalars(resolve_scalar, data)


def _map_scalars(function: Callable[[Any], Any], data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _map_scalars(function, value) for key, value in data.items()}
    if isinstance(data, list):
        return [_map_scalars(function, item) for item in data]
    return function(data)


def _count_characters(data: Any) -> int:
    if isinstance(data, dict):
        data = [*data, *data.values()]
    if isinstance(data, list):
        return sum(map(_count_characters, data))
    return len(data) if isinstance(data, str) else NUMBER_CHARACTER_COUNT


@dataclass
class Scope:
    """The names that one file of a graph can use.

    Attributes:
        prefix: What its steps' names start with: `NAME.` in the include `NAME`.
        variables: The value of each parameter, and an `Axis` for each sweep axis.
        inputs: The names that are bound to references from outside the file.
    """

    graph: Graph
    prefix: str = ""
    variables: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, InputReference] = field(default_factory=dict)

    def substitute_variables(self, data: Any) -> Any:
        """Return nested `data` with each `$name` replaced. `$$` escapes a leading `$`."""
        return _map_scalars(self._substitute_scalar, data)

    def _substitute_scalar(self, value: Any) -> Any:
        if not isinstance(value, LocatedString) or not value.startswith("$"):
            return value
        name = value[1:]
        if name.startswith("$"):
            return LocatedString.create(name, value.location, value.directory)
        if name not in self.variables:
            hint = format_suggestion(value, [f"${variable}" for variable in self.variables])
            raise UsageError(f"{value.location}: '{value}' is not in sweep or params{hint}")
        self.graph.substituted_character_count += _count_characters(self.variables[name])
        if self.graph.substituted_character_count > MAX_SUBSTITUTED_CHARACTER_COUNT:
            raise UsageError(
                f"{value.location}: the graph expands to more than "
                f"{MAX_SUBSTITUTED_CHARACTER_COUNT:,} characters"
            )
        return self.variables[name]

    def parse_reference(self, data: Any, key: object) -> InputReference:
        """Parse `STEP`, `STEP:FIELD`, `CORPUS.COLUMN`, or a mapping such as `{all: ...}`.

        Args:
            key: The key that `data` is the value of, for error messages.

        Raises:
            UsageError: If `data` has none of these forms.
        """
        if isinstance(data, dict) and "all" in data:
            all_spec = parse_section(AllReferenceSpec, data, f"input '{key}'", key)
            split = str(all_spec.split).lower() if all_spec.split else None
            return replace(self.parse_reference(all_spec.all, key), others=True, split=split)
        if isinstance(data, dict) and "parent" in data:
            parent_spec = parse_section(ParentReferenceSpec, data, f"input '{key}'", key)
            return replace(self.parse_reference(parent_spec.parent, key), is_parent=True)
        if isinstance(data, dict) and "column" in data:
            spec = parse_section(FallbackReferenceSpec, data, f"input '{key}'", key)
            column = self.parse_reference(spec.column, key)
            otherwise = self.parse_reference(spec.otherwise, key)
            unless = "" if spec.unless is None else self.parse_reference(spec.unless, key).source
            return replace(column, otherwise=otherwise, unless=unless)
        location = get_location(data, key)
        if not isinstance(data, str):
            raise UsageError(
                f"{location}: '{key}' must name a step or a column such as corpus.video, "
                f"got {data!r}; constants go under 'with'"
            )
        source, *fields = (part.strip() for part in data.split(":"))
        reference = self._resolve_source(source, location)
        return replace(reference, fields=(*reference.fields, *fields))

    def _resolve_source(self, source: str, location: str) -> InputReference:
        if source in self.inputs:
            return self.inputs[source]
        corpus_name, dot, column_name = source.partition(".")
        if dot and (corpus_name == MAIN or corpus_name in self.graph.corpora):
            return InputReference(column_name.lower(), location, corpus_name)
        cut_name, _, column_name = (self.prefix + source).rpartition(".")
        if cut_name in self.graph.cuts:
            return InputReference(column_name.lower(), location, cut_name, is_piece_column=True)
        return InputReference(self.prefix + source, location)
