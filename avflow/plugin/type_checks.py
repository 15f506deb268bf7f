"""Inspect, compare and print evaluated annotations."""

import re
import types
import typing
from typing import Any

MODULE_PREFIX = re.compile(r"\b(?:[a-z_]\w*\.)+")


def unwrap_annotation(annotation: Any) -> Any:
    """Return `annotation` without its `Annotated` and `| None` wrappers."""
    origin = typing.get_origin(annotation)
    if origin is typing.Annotated:
        return unwrap_annotation(typing.get_args(annotation)[0])
    if origin is typing.Union:
        members = [member for member in typing.get_args(annotation) if member is not type(None)]
        if len(members) == 1:
            return unwrap_annotation(members[0])
    return annotation


def list_classes(annotation: Any) -> list[type]:
    """List the classes in an annotation or in a list of annotations, outermost first."""
    if isinstance(annotation, list):
        return [cls for element in annotation for cls in list_classes(element)]
    origin = typing.get_origin(annotation)
    if origin is typing.Annotated:
        return list_classes(unwrap_annotation(annotation))
    outer = origin or annotation
    classes = []
    if isinstance(outer, type) and outer is not types.UnionType:
        classes.append(outer)
    # An array's type arguments are its shape and dtype, not values that it contains.
    if getattr(outer, "__name__", "") != "ndarray":
        classes += list_classes(list(typing.get_args(annotation)))
    return classes


def format_type(annotation: Any) -> str:
    """Return `annotation` as it is written in source code, without module names."""
    if typing.get_origin(annotation) is typing.Annotated:
        return format_type(typing.get_args(annotation)[0])
    if isinstance(annotation, type):
        return annotation.__name__
    return MODULE_PREFIX.sub("", str(annotation))


def is_assignable(expected: Any, actual: Any) -> bool:
    """Return whether a value annotated `actual` may be passed to an input annotated `expected`.

    Only a certain mismatch gives False. Annotations that cannot be compared are assignable.
    """
    expected = unwrap_annotation(expected)
    actual = unwrap_annotation(actual)
    if typing.get_origin(actual) is typing.Union:
        return any(is_assignable(expected, member) for member in typing.get_args(actual))
    if typing.get_origin(expected) is typing.Union:
        return any(is_assignable(member, actual) for member in typing.get_args(expected))
    expected = typing.get_origin(expected) or expected
    actual = typing.get_origin(actual) or actual
    if Any in (expected, actual) or actual is object or (expected, actual) == (float, int):
        return True
    try:
        return issubclass(actual, expected)
    except TypeError:
        return True
