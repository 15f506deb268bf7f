"""Split a long recording into overlapping chunks."""

import math
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from .signals import Seconds


class Chunk(NamedTuple):
    """The input from `start` to `end` yields the output from `core_start` to `core_end`."""

    start: Seconds
    core_start: Seconds
    core_end: Seconds
    end: Seconds


def split_into_chunks(
    start: Seconds, duration: Seconds, core_duration: Seconds, context: Seconds
) -> Iterator[Chunk]:
    """Yield chunks whose cores tile the recording.

    The last core lasts up to 1.5 times `core_duration`. Its `core_end` and `end` are infinite.

    Args:
        start: The recording's start time.
        duration: The recording's duration, which may be infinite.
        core_duration: The duration of each core.
        context: How far a chunk extends beyond its core, on each side.
    """
    for index in count():
        is_last = (index + 1.5) * core_duration > duration
        core_start = start + index * core_duration
        core_end = math.inf if is_last else core_start + core_duration
        yield Chunk(max(start, core_start - context), core_start, core_end, core_end + context)
        if is_last:
            return
