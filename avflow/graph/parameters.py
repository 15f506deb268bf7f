"""Validate a step's parameters against the annotations of its node.

pydantic is imported on first use, so that a worker whose steps have no parameters starts sooner.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args, get_origin

from ..plugin.pretrained import Pretrained
from ..plugin.signatures import Argument
from ..plugin.type_checks import format_type, unwrap_annotation
from ..support.errors import format_suggestion
from .built_in_files import resolve_file_name
from .yaml_reader import FloatLiteral, LocatedString

if TYPE_CHECKING:
    from pydantic import TypeAdapter


def bind_parameters(
    parameters: dict[str, Argument], values: dict[str, Any], on_error: Callable[[str, str], None]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Validate `values`, and add the defaults.

    Args:
        parameters: The node's parameters.
        values: The step's `with`. None selects the default, unless the parameter accepts None.
        on_error: Is called with a source location, which may be empty, and a message.

    Returns:
        The values as JSON data, and the values as the node takes them.
    """
    values = {
        name: value
        for name, value in values.items()
        if value is not None or not _is_default_for_null(parameters.get(name))
    }
    param_data, params = {}, {}
    for key, value in values.items():
        name = str(key)
        location = key.location if isinstance(key, LocatedString) else ""
        if name not in parameters:
            on_error(location, f"unknown parameter '{name}'{format_suggestion(name, parameters)}")
            continue
        try:
            param_data[name], params[name] = _convert_value(parameters[name], value)
        except ValueError as error:
            on_error(location, f"parameter '{name}': {error}")
    for name, parameter in parameters.items():
        if name in values:
            continue
        if parameter.required:
            on_error("", f"the parameter '{name}' needs a value under 'with'")
            continue
        params[name] = parameter.default
        default_data = as_data(parameter.default)
        if default_data is not NotImplemented:
            param_data[name] = default_data
    return param_data, params


def _is_default_for_null(parameter: Argument | None) -> bool:
    """Whether null selects the default, which lets a graph pass on an unset `$name`."""
    if parameter is None or parameter.required:
        return False
    return not _accepts_none(parameter.annotation)


def _accepts_none(annotation: Any) -> bool:
    if get_origin(annotation) in (Annotated, Union, UnionType, Literal):
        return any(map(_accepts_none, get_args(annotation)))
    return annotation is None or annotation is NoneType or annotation is Any


def as_data(value: Any, convert_path: Callable[[Path], Any] = str) -> Any:
    """Return `value` as JSON data, or NotImplemented if JSON cannot represent it.

    Args:
        convert_path: Gives the data for each `Path` in `value`.
    """
    if isinstance(value, Path):
        return convert_path(value)
    if isinstance(value, Pretrained):
        return as_data(value.source, convert_path)
    if isinstance(value, LocatedString):
        return str(value)
    if isinstance(value, FloatLiteral):
        return float(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list | tuple):
        items = [as_data(item, convert_path) for item in value]
        return NotImplemented if any(item is NotImplemented for item in items) else items
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        items = as_data(list(value.values()), convert_path)
        if items is not NotImplemented:
            return dict(zip(map(str, value), items, strict=True))
    return NotImplemented


def _convert_value(parameter: Argument, value: Any) -> tuple[Any, Any]:
    """Return `value` as JSON data and as the node takes it, or raise a `ValueError`."""
    # A serialized step lists its defaults. They are never validated, so a worker and a saved model
    # must not convert or reject `0` for `gain: float = 0` either.
    default = parameter.default
    if type(value) in (int, float) and type(value) is type(default) and value == default:
        return default, default

    base_type = unwrap_annotation(parameter.annotation)
    is_text = isinstance(value, FloatLiteral) and base_type in (str, Path)
    data = value.text if is_text else as_data(value)
    if data is NotImplemented:
        raise ValueError(f"must be a number, text, a list or a mapping, got {value!r}")
    if base_type is Pretrained and data is not None:
        model = Pretrained.from_text(str(data), _get_base_directory(value))
        return as_data(model), model
    if isinstance(value, bool) and base_type in (int, float):
        raise ValueError(f"must be a number, got {str(value).lower()}")
    converted = _resolve_paths(_validate_data(parameter.annotation, data), value)
    converted_data = as_data(converted)
    return data if converted_data is NotImplemented else converted_data, converted


def _validate_data(annotation: Any, data: Any) -> Any:
    from pydantic import ValidationError

    try:
        return get_type_adapter(annotation).validate_python(data)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input should", "must")
        if error.error_count() > 1:
            reason = f"must be {format_type(annotation)}"
        raise ValueError(f"{reason}, got {data!r}") from error


def _get_base_directory(value: Any) -> Path:
    return value.directory if isinstance(value, LocatedString) else Path.cwd()


def _resolve_paths(converted: Any, original: Any) -> Any:
    """Make each path in `converted` absolute, from the directory of the file that named it."""
    if isinstance(converted, Path):
        path = resolve_file_name(converted.expanduser(), _get_base_directory(original))
        if not path.exists():
            raise ValueError(f"no such file or directory: {path}")
        return path
    if type(converted) in (list, tuple) and isinstance(original, list):
        return type(converted)(map(_resolve_paths, converted, original, strict=False))
    if type(converted) is dict and isinstance(original, dict):
        items = map(_resolve_paths, converted.values(), original.values(), strict=True)
        return dict(zip(converted, items, strict=True))
    return converted


@cache
def get_type_adapter(annotation: Any) -> TypeAdapter[Any]:
    """Return the pydantic validator for a parameter's annotation."""
    from pydantic import ConfigDict, PydanticUserError, TypeAdapter

    config = ConfigDict(coerce_numbers_to_str=True, arbitrary_types_allowed=True)
    try:
        return TypeAdapter(annotation, config=config)
    except PydanticUserError:  # Dataclasses and pydantic models have their own configuration.
        return TypeAdapter(annotation)
