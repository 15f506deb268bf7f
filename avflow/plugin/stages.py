"""A stage is the contract that makes its nodes interchangeable."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Stage:
    """A node of the stage takes any subset of `inputs`, and returns `output`.

    Attributes:
        output: The type of the result.
        inputs: The type of each input, by name.
        training: The further inputs that a trainable node's `fit` may take, each as a `Many`.
        model: The base class of the stage's nodes, if other steps take their fitted models.
        defines_features: Each node computes different features, so a model that was fitted on one
            node's results cannot be applied to another's.
        find_violations: For `check_node`. It takes the inputs by name and the result, and returns
            a message for each violation of the contract.
    """

    output: Any
    inputs: Mapping[str, Any]
    training: Mapping[str, Any] = field(default_factory=dict)
    model: type | None = None
    defines_features: bool = False
    find_violations: Callable[[Mapping[str, Any], Any], Iterable[str]] = lambda _inputs, _result: ()
