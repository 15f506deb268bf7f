"""Call a node on a long recording in overlapping chunks, and enforce each node's length limit."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

from ..plugin.nodes import Node
from ..support import notes
from ..support.errors import AvflowError
from ..types.chunks import split_into_chunks
from ..types.faces import Faces
from ..types.labels import Labels
from ..types.signals import Audio, Seconds, Signal, get_field_values, get_stored_type

CHUNK_DURATION: Seconds = 60.0
MAX_UNCHUNKED_DURATION: Seconds = 1.5 * CHUNK_DURATION
TIMED_TYPES = (Signal, Labels)


def check_duration(node: Node, inputs: Mapping[str, Any]) -> Seconds:
    """Return the duration of the longest signal in `inputs`.

    Raises:
        AvflowError: If it exceeds the node's `longest`.
    """
    duration = max((signal.duration for signal in _list_signals(inputs)), default=0.0)
    limit = node.options.longest
    if duration > limit:
        raise AvflowError(
            f"the input lasts {duration:.0f} s, and '{node.name}' accepts {limit:g} s"
        )
    return duration


def call_in_chunks(node: Node, function: Callable[..., Any], inputs: Mapping[str, Any]) -> Any:
    """Return `function(**inputs)`, computed in chunks if `node` has a context and needs them."""
    duration = check_duration(node, inputs)
    if node.options.context is None or duration <= MAX_UNCHUNKED_DURATION:
        return function(**inputs)

    signals = _list_signals(inputs)
    for signal in signals:
        if isinstance(signal, Audio):
            # Decode it once: seeking is exact only to a millisecond, which would be audible.
            signal.samples  # noqa: B018
    # Whole seconds align every chunk with the frames of any common frame rate.
    overlap = math.ceil(node.options.context)
    first_time = min(signal.start for signal in signals)
    max_time = first_time + duration + CHUNK_DURATION  # The last chunk's end is infinite.
    results = []
    for start, core_start, core_end, end in split_into_chunks(
        first_time, duration, CHUNK_DURATION, overlap
    ):
        chunk_inputs = {
            name: _slice_value(value, start, min(end, max_time), shift=-start)
            for name, value in inputs.items()
        }
        token = notes.time_origin.set(notes.time_origin.get() + start)
        try:
            result = function(**chunk_inputs)
        finally:
            notes.time_origin.reset(token)
        core_end = min(core_end, max_time)
        results.append(_slice_value(result, core_start - start, core_end - start, shift=start))
    return _concatenate(results)


def _get_timed_fields(value: Any) -> dict[str, Any]:
    """Return the signals and labels in a dataclass such as `Lips`, by field name."""
    if not dataclasses.is_dataclass(value) or isinstance(value, (*TIMED_TYPES, type)):
        return {}
    fields = get_field_values(value)
    return {name: field for name, field in fields.items() if isinstance(field, TIMED_TYPES)}


def _list_signals(inputs: Mapping[str, Any]) -> list[Signal]:
    values = []
    for value in inputs.values():
        values += [value, *_get_timed_fields(value).values()]
    return [value for value in values if isinstance(value, Signal)]


def _slice_value(value: Any, start: Seconds, end: Seconds, *, shift: Seconds) -> Any:
    """Return the part of `value` from `start` to `end`, delayed by `shift`."""
    if isinstance(value, TIMED_TYPES):
        return value.slice(start, end).shifted(shift)
    if isinstance(value, Faces):
        people = [_slice_value(face, start, end, shift=shift) for face in value.people]
        doubtful = [_slice_value(face, start, end, shift=shift) for face in value.doubtful]
        cuts = [time + shift for time in value.cuts if start < time < end]
        return Faces(people, doubtful, cuts)
    fields = {
        name: _slice_value(field, start, end, shift=shift)
        for name, field in _get_timed_fields(value).items()
    }
    return dataclasses.replace(value, **fields) if fields else value


def _concatenate(results: list[Any]) -> Any:
    first = results[0]
    if isinstance(first, TIMED_TYPES):
        return get_stored_type(first).join(results)  # type: ignore[attr-defined]
    fields = {
        name: _concatenate([getattr(result, name) for result in results])
        for name in _get_timed_fields(first)
    }
    if not fields:
        raise AvflowError(
            f"a node with a context must return signals or labels, got {type(first).__name__}"
        )
    return dataclasses.replace(first, **fields)
