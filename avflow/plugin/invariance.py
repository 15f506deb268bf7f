"""Compare and shift nested values, for the conformance kit's checks of batches and of `start`."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..types.labels import Labels
from ..types.signals import Seconds, Signal, get_field_values

# A batch may change the order of summation. This is relative to an array's largest magnitude.
ROUNDING_TOLERANCE = 1e-4


def _get_members(value: Any) -> dict[Any, Any] | None:
    """Return the fields or items of a container, or None for any other value."""
    if dataclasses.is_dataclass(value):
        return get_field_values(value)
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else None


def are_close(first: Any, second: Any) -> bool:
    """Return whether two results are equal, apart from floating-point rounding."""
    first_members, second_members = _get_members(first), _get_members(second)
    if first_members is not None and second_members is not None:
        return first_members.keys() == second_members.keys() and all(
            are_close(member, second_members[name]) for name, member in first_members.items()
        )
    first, second = np.asarray(first), np.asarray(second)
    if first.shape != second.shape:
        return False
    if first.dtype.kind not in "fc" or second.dtype.kind not in "fc":
        return np.array_equal(first, second)
    tolerance = ROUNDING_TOLERANCE * np.abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=tolerance, equal_nan=True)


def shift_timeline(value: Any, offset: Seconds) -> Any:
    """Return `value` with each signal and each label in it `offset` seconds later."""
    if isinstance(value, Signal | Labels):
        return value.shifted(offset)
    members = _get_members(value)
    if not members or not any(iterate_time_spans(value)):
        return value
    shifted = {name: shift_timeline(member, offset) for name, member in members.items()}
    if isinstance(value, list | tuple):
        return getattr(type(value), "_make", type(value))(shifted.values())
    return shifted if isinstance(value, dict) else dataclasses.replace(value, **shifted)


def iterate_time_spans(value: Any, path: str = "") -> Iterator[tuple[str, Seconds, Seconds]]:
    """Yield the path, the start and the end of each signal and each `Labels` in `value`."""
    if isinstance(value, Signal):
        yield path, value.start, value.end
    elif isinstance(value, Labels):
        segments = list(value)
        if segments:
            yield path, segments[0].start, segments[-1].end
    else:
        for name, member in (_get_members(value) or {}).items():
            yield from iterate_time_spans(member, f"{path}.{name}")
