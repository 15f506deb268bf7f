"""Run functions on the workers of a scheduler: those that read, write or hash many files."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ..cache.files import Signature, get_signature, hash_file
from ..cache.packs import Key
from ..plugin.hooks import Event
from ..storage.workers import BatchFunction, Workers
from .children import child_pool
from .compiler import TaskGraph, choose_batch_size
from .hosts import find_host
from .schedulers import LocalScheduler, Scheduler

# The driver reads up to this much itself, in less time than a process takes to start.
MAX_DRIVER_BYTES = 16 << 20
# Opening a media file takes as long as copying this much.
MIN_DECODED_FILE_BYTES = 64 << 10
# The assumed size of a remote file.
UNKNOWN_FILE_BYTES = 1 << 20
# The name of the tasks, and the step of their events.
TASK_NAME = "files"


class WorkerPool(Workers):
    """Uses `scheduler`, then child processes on this machine, and then this process.

    An item that fails on one goes to the next. So a worker need not see the driver's disk or have
    its credentials, and every error that a caller gets was raised in this process.

    Args:
        emit: Receives the progress.
    """

    def __init__(self, scheduler: Scheduler, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        self._schedulers = [scheduler]
        if not scheduler.is_local:
            self._schedulers.append(LocalScheduler(scheduler.job_count))

    def map_batches[Item, Result](
        self, function: BatchFunction[Item, Result], items: Sequence[Item], size_bytes: int
    ) -> list[Result]:
        if size_bytes <= MAX_DRIVER_BYTES:
            return super().map_batches(function, items, size_bytes)
        results: dict[int, Result] = {}
        pending_indices = list(range(len(items)))
        for scheduler in self._schedulers:
            if pending_indices and scheduler.has_workers():
                results |= self._run_tasks(scheduler, function, items, pending_indices)
                pending_indices = [index for index in pending_indices if index not in results]
        if pending_indices:
            pending_items = [items[index] for index in pending_indices]
            results.update(zip(pending_indices, function(pending_items), strict=True))
        return [results[index] for index in range(len(items))]

    def hash_files(self, paths: list[str]) -> list[Key | None]:
        files = [(path, get_signature(path)) for path in paths]
        size_bytes = sum(signature[2] for _, signature in files if signature)
        if size_bytes <= MAX_DRIVER_BYTES:
            return [hash_file(path) for path in paths]
        digests = self.map_batches(_hash_unchanged_files, files, size_bytes)
        return [
            hash_file(path) if isinstance(digest, OSError) else digest
            for path, digest in zip(paths, digests, strict=True)
        ]

    def close(self) -> None:
        """Stop the workers. Later work starts new child processes, and uses no cluster."""
        for scheduler in self._schedulers:
            scheduler.close()
        del self._schedulers[:-1]

    def _run_tasks(
        self,
        scheduler: Scheduler,
        function: BatchFunction[Any, Any],
        items: Sequence[Any],
        indices: list[int],
    ) -> dict[int, Any]:
        """Return the results of those items at `indices` that succeed on `scheduler`."""
        self._emit(Event("planned", count=len(indices)))
        batch_size = choose_batch_size(len(indices), scheduler.count_processes())
        name = f"{TASK_NAME}-{os.urandom(8).hex()}"
        tasks = TaskGraph()
        for start in range(0, len(indices), batch_size):
            batch_indices = indices[start : start + batch_size]
            batch_items = [items[index] for index in batch_indices]
            call = partial(_collect_results, function, batch_items, batch_indices)
            tasks.graph[name, start] = (partial(_call_in_child, scheduler.run_id, call),)
        tasks.batch_keys = list(tasks.graph)
        batches = scheduler.run_tasks(tasks, None, self._emit)
        return {index: result for batch in batches for index, result in batch.items()}


def estimate_read_bytes(locations: Iterable[str]) -> int:
    """Return the `size_bytes` of decoding the files at `locations`. Empty ones are skipped."""
    size_bytes = 0
    for location in filter(None, locations):
        signature = get_signature(location)
        size_bytes += max(MIN_DECODED_FILE_BYTES, signature[2]) if signature else UNKNOWN_FILE_BYTES
    return size_bytes


def _call_in_child(run_id: str, call: Callable[[], dict[int, Any]]) -> dict[int, Any]:
    """The function of every task. It returns no result if the child crashes."""
    host = find_host(run_id)
    results = {}
    with host.acquire_slot(needs_resources=False):
        host.raise_if_cancelled()
        with child_pool.borrow_child(run_id) as child:
            for reply in child.send_request(call):
                host.raise_if_cancelled()
                if isinstance(reply, dict):
                    results = reply
    host.report([Event("computed", TASK_NAME, count=len(results))])
    return results


def _collect_results(
    function: BatchFunction[Any, Any], items: list[Any], indices: list[int]
) -> dict[int, Any]:
    """Return the results by index, without the items that fail or follow a raised exception."""
    results = {}
    with suppress(Exception):
        for index, result in zip(indices, function(items), strict=True):
            if not isinstance(result, Exception):
                results[index] = result
    return results


def _hash_unchanged_files(files: Sequence[tuple[str, Signature | None]]) -> Iterator[Key | OSError]:
    """Another machine may have a different file at the same path, so signatures are compared."""
    for path, signature in files:
        digest = hash_file(path) if get_signature(path) == signature else None
        yield digest or OSError(f"{path}: unreadable, or changed")
