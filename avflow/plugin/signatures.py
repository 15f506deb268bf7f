"""The inputs, parameters and result type that a node's function declares."""

import inspect
import typing
from annotationlib import Format
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..types.many import Many
from .annotations import resolve_type_hints
from .requirements import Requires
from .type_checks import format_type, unwrap_annotation

# The engine supplies these arguments to a node that declares them.
SUPPLIED_ARGUMENTS = frozenset({"rng", "checkpoint", "device"})
NO_DEFAULT = inspect.Parameter.empty


@dataclass(frozen=True)
class Argument:
    """An input or a parameter."""

    annotation: Any
    default: Any

    @property
    def required(self) -> bool:
        return self.default is NO_DEFAULT

    @property
    def requirements(self) -> list[str]:
        """The optional packages that the annotation declares with `Requires`."""
        return [marker.requirement for marker in self.find_markers(Requires)]

    def find_markers[T](self, marker_type: type[T]) -> list[T]:
        """Return the instances of `marker_type` in the annotation's `Annotated` metadata."""
        return list(_find_markers(self.annotation, marker_type))

    @property
    def is_many(self) -> bool:
        annotation = unwrap_annotation(self.annotation)
        return (typing.get_origin(annotation) or annotation) is Many

    @property
    def element_type(self) -> Any:
        """The type of one utterance's value: `T` for both `T` and `Many[T]`."""
        annotation = unwrap_annotation(self.annotation)
        if not self.is_many:
            return annotation
        type_arguments = typing.get_args(annotation)
        return unwrap_annotation(type_arguments[0]) if type_arguments else Any


@dataclass(frozen=True)
class Signature:
    """The signature of a node's function, for one utterance.

    Attributes:
        inputs: The positional arguments, which a graph connects under `in`.
        parameters: The keyword-only arguments, which a graph sets under `with`.
        supplied: The declared names of `SUPPLIED_ARGUMENTS`.
        output: The result's annotation, without `| None`.
        is_output_optional: Whether the annotation allows None.
    """

    inputs: dict[str, Argument]
    parameters: dict[str, Argument]
    supplied: frozenset[str]
    output: Any
    is_output_optional: bool = False

    @classmethod
    def from_function(
        cls, function: Callable[..., Any], *, skip_self: bool = False, batched: bool = False
    ) -> Signature:
        """Read the signature of `function`.

        Args:
            skip_self: Ignore the first argument.
            batched: The inputs and the result are lists, whose element types are used.

        Raises:
            TypeError: If an argument is variadic or positional-only, or a batched one is no list.
        """
        hints = resolve_type_hints(function, include_extras=True)
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        declared_arguments = list(signature.parameters.values())
        if skip_self:
            declared_arguments = declared_arguments[1:]

        inputs: dict[str, Argument] = {}
        parameters: dict[str, Argument] = {}
        supplied = set()
        for declared in declared_arguments:
            if declared.kind not in (declared.POSITIONAL_OR_KEYWORD, declared.KEYWORD_ONLY):
                raise TypeError(
                    f"argument '{declared.name}' must be passable by name, "
                    f"got a {declared.kind.description} one"
                )
            hint = hints.get(declared.name, Any)
            is_device_parameter = declared.name == "device" and declared.default is not NO_DEFAULT
            if declared.name in SUPPLIED_ARGUMENTS and not is_device_parameter:
                supplied.add(declared.name)
            elif declared.kind is declared.KEYWORD_ONLY:
                parameters[declared.name] = Argument(hint, declared.default)
            elif batched:
                inputs[declared.name] = Argument(_get_list_element_type(hint), declared.default)
            else:
                inputs[declared.name] = Argument(hint, declared.default)

        output = unwrap_annotation(hints.get("return", Any))
        if batched:
            output = _get_list_element_type(output)
        is_output_optional = type(None) in typing.get_args(hints.get("return"))
        return cls(inputs, parameters, frozenset(supplied), output, is_output_optional)


def _find_markers[T](annotation: Any, marker_type: type[T]) -> Iterator[T]:
    if isinstance(annotation, marker_type):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _find_markers(argument, marker_type)


def _get_list_element_type(annotation: Any) -> Any:
    annotation = unwrap_annotation(annotation)
    if annotation in (Any, list):
        return Any
    if typing.get_origin(annotation) not in (list, Sequence):
        raise TypeError(f"a batched node takes and returns lists, got {format_type(annotation)}")
    return unwrap_annotation(typing.get_args(annotation)[0])
