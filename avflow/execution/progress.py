"""Shared memory that shows a parent which node call its child is in, even after a crash."""

import mmap
import os
import struct
import sys
import time
from typing import NamedTuple

# The start time, the item index, the item count, the step index and the start time again. The two
# times differ while the child is writing, and are zero outside a node.
CALL_FORMAT = struct.Struct("<dqqqd")
# It follows the call: how many items of its batch the child is to process.
ITEM_LIMIT_FORMAT = struct.Struct("<q")
INITIAL_CONTENT = bytes(CALL_FORMAT.size) + ITEM_LIMIT_FORMAT.pack(sys.maxsize)


class Progress(NamedTuple):
    """The running node call.

    Attributes:
        item_index: The index in the batch of the call's first item.
        item_count: More than 1 for a batched node.
        step_index: Into the batch's chain.
        elapsed_seconds: Since the call started.
    """

    item_index: int
    item_count: int
    step_index: int
    elapsed_seconds: float


class ProgressBuffer:
    """Without `memory`, the buffer is private to this process."""

    def __init__(self, memory: mmap.mmap | bytearray | None = None) -> None:
        self._memory = bytearray(INITIAL_CONTENT) if memory is None else memory

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> ProgressBuffer:
        """Map a file that was created with `INITIAL_CONTENT`."""
        with open(path, "r+b") as file:  # noqa: PTH123
            return cls(mmap.mmap(file.fileno(), 0))

    def set_call(
        self, item_index: int, item_count: int, step_index: int, start_time: float
    ) -> None:
        """`start_time` is from `time.perf_counter`."""
        CALL_FORMAT.pack_into(
            self._memory, 0, start_time, item_index, item_count, step_index, start_time
        )

    def clear_call(self) -> None:
        self.set_call(0, 0, 0, 0)

    def get_call(self) -> Progress | None:
        """Return None outside a node, and while the child is writing."""
        start_time, *indices, repeated_start_time = CALL_FORMAT.unpack_from(self._memory)
        if not start_time or start_time != repeated_start_time:
            return None
        item_index, item_count, step_index = indices
        return Progress(item_index, item_count, step_index, time.perf_counter() - start_time)

    def set_item_limit(self, item_count: int = sys.maxsize) -> None:
        ITEM_LIMIT_FORMAT.pack_into(self._memory, CALL_FORMAT.size, item_count)

    def get_item_limit(self) -> int:
        return ITEM_LIMIT_FORMAT.unpack_from(self._memory, CALL_FORMAT.size)[0]
