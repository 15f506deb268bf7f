"""The `@node` decorator, and a node under its registered name."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, Literal, get_args, overload

from ..support.errors import format_suggestion
from ..types.signals import Seconds
from .annotations import resolve_type_hints
from .built_in_sources import record_built_in_sources
from .signatures import Argument, Signature
from .stages import Stage
from .torch_values import is_torch_type
from .type_checks import format_type, is_assignable, list_classes

type Direction = Literal["higher", "lower"]
type Backend = Literal["torch", "onnxruntime", "ctranslate2"]
type Better = Mapping[str, Direction] | Direction | None

DEFAULT_MAX_DURATION: Seconds = 1800.0
DEFAULT_BATCH_SIZE = 8
# The plugin name of the nodes that a notebook or a script defines.
SESSION_PLUGIN = "session"


@dataclass(frozen=True)
class NodeOptions:
    """The arguments of `node`, with the default of `longest` filled in."""

    stage: str | None
    context: Seconds | None
    longest: Seconds
    better: Better
    batched: bool
    random: bool | None
    requires: str | None
    backend: Backend | None


@overload
def node[T](target: T, /) -> T: ...
@overload
def node[T](
    *,
    stage: str | None = None,
    context: Seconds | None = None,
    longest: Seconds | None = None,
    better: Better = None,
    batched: bool = False,
    random: bool | None = None,
    requires: str | None = None,
    backend: Backend | None = None,
) -> Callable[[T], T]: ...
def node(
    target: Any = None,
    /,
    *,
    stage: str | None = None,
    context: Seconds | None = None,
    longest: Seconds | None = None,
    better: Better = None,
    batched: bool = False,
    random: bool | None = None,
    requires: str | None = None,
    backend: Backend | None = None,
) -> Any:
    """Mark a function, or a dataclass with `fit` and `__call__`, as a node. It stays callable.

    Args:
        stage: The contract that the node meets, so that it can replace the stage's other nodes.
        context: The node's receptive field to either side, in seconds. A long input is then passed
            in overlapping chunks.
        longest: The maximum duration of an input, in seconds. The default is 1800 without a
            `context`, and unlimited with one.
        better: For a metric, "higher" or "lower", or one of them for each score by name.
        batched: The node takes a list for each input and returns a list. A step's `batch` sets the
            length of the lists.
        random: Whether the node draws from a global generator, so that its results depend on the
            graph's seed. By default that is assumed if its code contains `random` or imports a
            library other than NumPy.
        requires: An optional package or extra that the node needs, such as "avflow[align]". A graph
            that uses the node is rejected unless it is installed. See `Requires` for one argument.
        backend: The library with which the node, but not its `fit`, computes on `get_device()`. By
            default, a node that has a `device` argument is judged by the libraries that it imports.

    Raises:
        ValueError: If `better` or `backend` has another value.
    """
    directions = better.values() if isinstance(better, Mapping) else [better or "higher"]
    if not {"higher", "lower"}.issuperset(directions):
        raise ValueError(f"better must be 'higher' or 'lower', got {better!r}")
    if backend and backend not in get_args(Backend.__value__):
        raise ValueError(f"backend must be one of {get_args(Backend.__value__)}, got {backend!r}")
    if not longest:
        longest = DEFAULT_MAX_DURATION if context is None else math.inf
    options = NodeOptions(stage, context, longest, better, batched, random, requires, backend)

    def mark_as_node(target: Any) -> Any:
        target.__avflow__ = options
        record_built_in_sources(target.__module__)
        return target

    return mark_as_node if target is None else mark_as_node(target)


def is_node(value: object) -> bool:
    """Return whether `value` itself, and not only a base class, has the `@node` decorator."""
    return (inspect.isfunction(value) or inspect.isclass(value)) and "__avflow__" in vars(value)


@dataclass(frozen=True, eq=False)
class Node:
    """A node under its registered name.

    Attributes:
        name: `PLUGIN.NAME`, such as `features.dct`.
        target: The decorated function or class.
        plugin: The module that registers the node, which need not be the one that defines it.
    """

    name: str
    target: Any
    plugin: ModuleType | None = None

    @property
    def options(self) -> NodeOptions:
        return self.target.__avflow__

    @property
    def trainable(self) -> bool:
        return inspect.isclass(self.target)

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.target) or ""

    @cached_property
    def call_signature(self) -> Signature:
        function = self.target.__call__ if self.trainable else self.target
        return Signature.from_function(
            function, skip_self=self.trainable, batched=self.options.batched
        )

    @cached_property
    def fit_signature(self) -> Signature:
        """Empty unless the node is trainable."""
        if self.trainable:
            return Signature.from_function(self.target.fit)
        return Signature({}, {}, frozenset(), Any)

    @property
    def parameters(self) -> dict[str, Argument]:
        return self.fit_signature.parameters | self.call_signature.parameters

    @cached_property
    def field_types(self) -> dict[str, Any]:
        """The annotation of each stored field of a trainable node."""
        hints = resolve_type_hints(self.target)
        fields = dataclasses.fields(self.target)
        return {field.name: hints[field.name] for field in fields if field.init}

    @property
    def has_torch_fields(self) -> bool:
        return any(map(is_torch_type, list_classes(list(self.field_types.values()))))

    def unbatch(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return `function`, the node's target or its fitted model, for a single utterance."""
        if not self.options.batched:
            return function

        def call_with_one_item(**arguments: Any) -> Any:
            for name in arguments.keys() & self.call_signature.inputs.keys():
                arguments[name] = [arguments[name]]
            results = function(**arguments)
            if len(results) != 1:
                raise TypeError(
                    f"must return a result for each utterance, got {len(results)} for 1"
                )
            return results[0]

        return call_with_one_item

    def validate(self, stage: Stage | None) -> None:
        """Raise `TypeError` unless the node is well-formed and meets the contract of `stage`."""
        if self.trainable and not _is_trainable_class(self.target):
            raise TypeError("a class must be a dataclass with a classmethod 'fit' and '__call__'")
        # Reading the signatures raises for an invalid argument.
        call_signature, fit_signature = self.call_signature, self.fit_signature
        if self.options.batched and (self.options.context or "rng" in call_signature.supplied):
            raise TypeError("a batched node can have neither a context nor 'rng'")
        if stage is None:
            return

        prefix = f"stage '{self.options.stage}'"
        if stage.model and not (self.trainable and issubclass(self.target, stage.model)):
            raise TypeError(f"{prefix} needs a subclass of {stage.model.__name__}")
        for signature, stage_inputs in (
            (call_signature, stage.inputs),
            (fit_signature, {**stage.inputs, **stage.training}),
        ):
            for name, argument in signature.inputs.items():
                if argument.required and name not in stage_inputs:
                    suggestion = format_suggestion(name, stage_inputs)
                    raise TypeError(f"{prefix} has no input '{name}'{suggestion}")
        if not is_assignable(stage.output, call_signature.output):
            raise TypeError(
                f"{prefix} must return {format_type(stage.output)}, "
                f"got {format_type(call_signature.output)}"
            )


def _is_trainable_class(cls: type) -> bool:
    has_fit = inspect.ismethod(getattr(cls, "fit", None))
    return has_fit and inspect.isfunction(cls.__call__) and dataclasses.is_dataclass(cls)
