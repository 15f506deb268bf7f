"""The services that a task gets from the process in which Dask runs it."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    contextmanager,
    nullcontext,
    redirect_stdout,
)
from typing import Any

from ..plugin.hooks import Event
from ..support.errors import AvflowError
from ..support.threads import SINGLE_THREAD_ENVIRONMENT
from .batches import Batch
from .children import child_pool
from .devices import count_gpu_resources, gpu_allocator, list_gpu_ids
from .outcomes import Outcome
from .worker import Worker


class TaskHost:
    """The host under a scheduler that the user runs, which offers no services.

    Attributes:
        may_repeat_tasks: Dask may run a task again after it has stored results.
        is_in_process: Batches go to `run_in_process`, and not to a child process.
        declared_gpu_count: The host's `GPU` resource, or 0 if it has declared none.
        statistics: The seconds and counts of the run's results on this host.
    """

    may_repeat_tasks = False
    is_in_process = False
    declared_gpu_count = 0

    def __init__(self, statistics: Outcome | None = None) -> None:
        self.statistics = statistics or Outcome()

    def report(self, events: list[Event]) -> None:
        """Send `events` to the driver."""

    def is_cancelled(self) -> bool:
        return False

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled():
            raise AvflowError("the run was cancelled before this task finished")

    def acquire_gpus(self, count: int) -> AbstractContextManager[tuple[str, ...]]:
        """Wait until the task has `count` GPUs to itself, and provide their IDs."""
        if count == 0:
            return nullcontext(())
        return gpu_allocator.acquire_gpus(list_gpu_ids(self.declared_gpu_count), count)

    @contextmanager
    def acquire_slot(self, *, needs_resources: bool) -> Iterator[None]:
        """Wait until the task may use a process. `needs_resources` excludes GPUs."""
        yield

    def secede(self) -> None:
        """Let Dask start another task, although this one is still running."""

    def run_in_process(self, batch: Batch) -> Iterator[Outcome]:
        raise NotImplementedError


class LocalHost(TaskHost):
    """The driver's own process.

    Args:
        slot_count: How many batches may run at once.
        emit: Receives each event, from one thread at a time.
        worker: If given, it computes every batch.
    """

    def __init__(
        self, slot_count: int, emit: Callable[[Event], None], worker: Worker | None
    ) -> None:
        super().__init__()
        self.is_in_process = worker is not None
        self._emit = emit
        self._worker = worker
        self._is_cancelled = False
        self._slots = threading.Semaphore(slot_count)
        self._resource_lock = threading.Lock()
        self._emit_lock = threading.Lock()
        self._worker_lock = threading.Lock()

    def report(self, events: list[Event]) -> None:
        with self._emit_lock:
            for event in events:
                self._emit(event)

    def cancel(self) -> None:
        self._is_cancelled = True

    def is_cancelled(self) -> bool:
        return self._is_cancelled

    @contextmanager
    def acquire_slot(self, *, needs_resources: bool) -> Iterator[None]:
        resource_lock = self._resource_lock if needs_resources else nullcontext()
        with resource_lock, self._slots:
            yield

    def run_in_process(self, batch: Batch) -> Iterator[Outcome]:
        assert self._worker is not None
        with self._worker_lock, redirect_stdout(sys.stderr), _limit_threads():
            yield from self._worker.run_batch(batch)


class DaskWorkerHost(TaskHost):
    """A worker of a Dask cluster, for one task."""

    # Dask runs a finished task again if its worker is lost.
    may_repeat_tasks = True

    def __init__(self, run_id: str, dask_worker: Any) -> None:
        super().__init__(_cluster_statistics.setdefault(run_id, Outcome()))
        self._topic = get_event_topic(run_id)
        self._dask_worker = dask_worker
        self.declared_gpu_count = count_gpu_resources(dask_worker.state.total_resources)
        self._task = dask_worker.state.tasks[dask_worker.get_current_task()]

    def report(self, events: list[Event]) -> None:
        self._dask_worker.log_event(self._topic, [vars(event) for event in events])

    def is_cancelled(self) -> bool:
        return self._task.state == "cancelled"

    def secede(self) -> None:
        from distributed import secede

        secede()


# By run ID, for the runs that this process drives, and for those that it is a Dask worker of.
local_hosts: dict[str, LocalHost] = {}
_cluster_statistics: dict[str, Outcome] = {}


def find_host(run_id: str) -> TaskHost:
    """Return the host of the task that this thread runs."""
    if run_id in local_hosts:
        return local_hosts[run_id]
    if "distributed" not in sys.modules:
        return TaskHost()
    from distributed import get_worker

    try:
        return DaskWorkerHost(run_id, get_worker())
    except ValueError, KeyError:  # The thread belongs to no Dask worker.
        return TaskHost()


def get_event_topic(run_id: str) -> str:
    return f"avflow-{run_id}"


async def close_run_on_dask_worker(run_id: str) -> None:
    """Stop the run's child processes, without blocking the worker's event loop."""
    import asyncio

    _cluster_statistics.pop(run_id, None)
    await asyncio.to_thread(child_pool.close_run, run_id)


@contextmanager
def _limit_threads() -> Iterator[None]:
    """Give numerical libraries one thread, as in a child process, so that results are equal."""
    if os.environ.items() >= SINGLE_THREAD_ENVIRONMENT.items():
        yield
        return
    from threadpoolctl import threadpool_limits

    with ExitStack() as stack:
        # The variables cover the libraries that a node has yet to import.
        for name, value in SINGLE_THREAD_ENVIRONMENT.items():
            if name in os.environ:
                stack.callback(os.environ.__setitem__, name, os.environ[name])
            else:
                stack.callback(os.environ.pop, name, None)
            os.environ[name] = value
        stack.enter_context(threadpool_limits(1))
        yield
