"""Parse YAML with the scalars of YAML 1.2, and record the source location of every string."""

import re
from pathlib import Path
from typing import Any

import yaml

from ..support.errors import UsageError

MAX_FILE_BYTES = 500_000
MAX_NESTING_DEPTH = 32
# These limits apply after aliases are expanded.
MAX_VALUE_COUNT = 200_000
MAX_CHARACTER_COUNT = 5_000_000

# `010` and `no` stay strings, which a parameter's own type then converts.
INTEGER_PATTERN = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
FLOAT_PATTERN = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None, ".inf": float("inf")}
DEFAULT_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map")}
VARIABLE_SYNTAX_HINT = "; write $name, not ${name}"


class LocatedString(str):
    """A string with its source location.

    Attributes:
        location: `FILE:LINE`, or the option that it was given with.
        directory: What it is relative to, if it is a path.
    """

    location: str
    directory: Path

    @classmethod
    def create(cls, text: str, location: str, directory: Path) -> LocatedString:
        string = cls(text)
        string.location, string.directory = location, directory
        return string


class FloatLiteral(float):
    """A float with its source text, so that a string parameter gets `1.10` and not `1.1`."""

    text: str

    @classmethod
    def from_text(cls, text: str) -> FloatLiteral:
        number = cls(text)
        number.text = text
        return number


def get_location(*candidates: object) -> str:
    """Return the source location of the first of `candidates` that has one."""
    for candidate in candidates:
        if isinstance(candidate, LocatedString):
            return candidate.location
    return "graph"


def parse_yaml(text: str, source_name: str, directory: Path, *, lines: bool = False) -> Any:
    """Return the data in `text`, in which every string and every key is a `LocatedString`.

    Args:
        source_name: The file or option that `text` comes from.
        directory: What the paths in `text` are relative to.
        lines: Add line numbers to the locations.

    Raises:
        UsageError: On a syntax error, a tag, a repeated key, or data over the limits.
    """
    converter = _NodeConverter(source_name, directory, has_line_numbers=lines)
    try:
        root = yaml.compose(text, Loader=yaml.BaseLoader)
    except RecursionError:
        raise UsageError(f"{source_name}: nested more than {MAX_NESTING_DEPTH} deep") from None
    except yaml.MarkedYAMLError as error:
        location = converter.format_location(error.problem_mark)
        reason = f"{error.problem} {error.context or ''}".strip()
        hint = VARIABLE_SYNTAX_HINT if "${" in text else ""
        raise UsageError(f"{location}: {reason}{hint}") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise UsageError(f"{source_name}: {str(error).splitlines()[0]}") from error
    return None if root is None else converter.convert_node(root, depth=0)


class _NodeConverter:
    """Converts the PyYAML nodes of one document to Python data."""

    def __init__(self, source_name: str, directory: Path, *, has_line_numbers: bool) -> None:
        self._source_name = source_name
        self._directory = directory
        self._has_line_numbers = has_line_numbers
        self._value_count = 0
        self._character_count = 0

    def format_location(self, mark: Any) -> str:
        if self._has_line_numbers and mark:
            return f"{self._source_name}:{mark.line + 1}"
        return self._source_name

    def convert_node(self, node: yaml.Node, depth: int) -> Any:
        location = self.format_location(node.start_mark)
        self._enforce_limits(node, depth, location)
        if node.tag not in DEFAULT_TAGS:
            raise UsageError(f"{location}: tags are not allowed, got '{node.tag}'")
        if isinstance(node, yaml.SequenceNode):
            return [self.convert_node(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, depth, location)
        assert isinstance(node, yaml.ScalarNode)
        if node.style is None:  # It is not quoted.
            if node.value.lower() in CONSTANTS:
                return CONSTANTS[node.value.lower()]
            if INTEGER_PATTERN.fullmatch(node.value):
                return int(node.value)
            if FLOAT_PATTERN.fullmatch(node.value):
                return FloatLiteral.from_text(node.value)
        return LocatedString.create(node.value, location, self._directory)

    def _enforce_limits(self, node: yaml.Node, depth: int, location: str) -> None:
        self._value_count += 1
        self._character_count += len(node.value)
        if isinstance(node, yaml.MappingNode):
            self._character_count += sum(len(key.value) for key, _ in node.value)
        if depth > MAX_NESTING_DEPTH:
            raise UsageError(
                f"{location}: nested more than {MAX_NESTING_DEPTH} deep, or an alias is recursive"
            )
        if self._value_count > MAX_VALUE_COUNT:
            raise UsageError(f"{location}: expands to more than {MAX_VALUE_COUNT:,} values")
        if self._character_count > MAX_CHARACTER_COUNT:
            raise UsageError(f"{location}: expands to more than {MAX_CHARACTER_COUNT:,} characters")

    def _convert_mapping(self, node: yaml.MappingNode, depth: int, location: str) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key_location = self.format_location(key_node.start_mark)
            if not isinstance(key_node, yaml.ScalarNode):
                raise UsageError(f"{key_location}: a key must be a name{VARIABLE_SYNTAX_HINT}")
            if key_node.value in mapping:
                raise UsageError(f"{key_location}: the key '{key_node.value}' is repeated")
            key = LocatedString.create(key_node.value, key_location, self._directory)
            mapping[key] = self.convert_node(value_node, depth + 1)
        for merged in as_list(mapping.pop("<<", [])):
            if not isinstance(merged, dict):
                raise UsageError(f"{location}: '<<' merges mappings only")
            for merged_key, value in merged.items():
                mapping.setdefault(merged_key, value)
        return mapping


def as_list(value: Any) -> list[Any]:
    """Return `value` if it is a list, and otherwise a list of it."""
    return value if isinstance(value, list) else [value]
