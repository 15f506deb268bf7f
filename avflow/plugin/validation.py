"""Declare a function with which `check` validates a parameter's value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Validate:
    """Marks a parameter whose value is validated before anything runs.

    It is metadata for `Annotated`, as in `Annotated[Path, Validate(read_grammar)]`.

    Attributes:
        function: Takes the value, unless that is None, and raises `AvflowError` if it is invalid.
    """

    function: Callable[[Any], object]
