"""The result of expanding one step, and the errors of the steps that cannot be expanded."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ..plugin.nodes import Node
from ..support.errors import UsageError
from .instances import Instance
from .steps import InputReference, StepVariant
from .yaml_reader import LocatedString

type AxisNames = frozenset[str]


class InvalidStepError(Exception):
    """A step cannot be expanded. The reason is already in a list of errors."""


@dataclass(frozen=True)
class ExpandedStep:
    """A step at one point of the sweep.

    Attributes:
        instance: None for a `fit` of a plain function, which computes nothing.
        axes: The axes that its result varies over.
        fields: For a `select`, the nested field of the instance's result that it takes.
        fitted_node: For a `fit`, its node.
        apply_parameters: For a `fit`, the parameters that go to the steps that apply it.
    """

    instance: Instance | None
    axes: AxisNames
    fields: tuple[str, ...] = ()
    fitted_node: Node | None = None
    apply_parameters: dict[str, Any] = field(default_factory=dict)

    def require_instance(self, reference: InputReference, errors: StepErrors) -> Instance:
        """Return `instance`, or fail at the `reference` to this step."""
        if self.instance is None:
            message = "its node is not trainable, so it can only be applied"
            errors.fail(reference.location, reference.source, message)
        return self.instance


class StepErrors(list[str]):
    """Messages that each start with a source location and a step's name."""

    def add(self, location: str, name: str, message: str) -> None:
        self.append(f"{location}: {name}: {message}")

    def fail(self, location: str, name: str, message: str) -> NoReturn:
        self.add(location, name, message)
        raise InvalidStepError

    @contextmanager
    def fail_on_usage_error(self, location: str, name: str) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            self.fail(location, name, str(error))


def locate_key(key: str, variant: StepVariant) -> str:
    return key.location if isinstance(key, LocatedString) else variant.location
