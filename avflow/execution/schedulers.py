"""Run a task graph on one of Dask's local schedulers."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol

from ..plugin.hooks import Event
from ..support.errors import UsageError
from .children import child_pool
from .compiler import TaskGraph
from .devices import select_device
from .hosts import LocalHost, local_hosts
from .worker import Worker

# A task with a slow item releases its slot, but keeps its thread.
SPARE_THREAD_COUNT = 4


class Scheduler(Protocol):
    """Runs the tasks of one run. It starts nothing until there is work.

    Attributes:
        run_id: Identifies the run's packs and child processes.
        is_local: The workers see this machine's files and environment.
        job_count: The number of processes to use on this machine; None for one for each core.
    """

    run_id: str
    is_local: bool
    job_count: int | None

    def count_processes(self) -> int:
        """Return the number of processes that batches should be sized for."""

    def has_gpu(self, backend: str | None) -> bool:
        """Return whether a worker has a GPU that the library `backend`, or else any, can use."""

    def has_workers(self) -> bool:
        """Return whether other processes than this one can take tasks now."""

    def run_tasks(
        self, tasks: TaskGraph, worker: Worker | None, emit: Callable[[Event], None]
    ) -> list[Any]:
        """Return the results of `tasks.batch_keys`. `worker` can compute them in this process."""

    def close(self) -> None:
        """Stop the run's child processes."""


def create_run_id() -> str:
    return os.urandom(8).hex()


def count_jobs(job_count: int | None) -> int:
    """Return `job_count`, or by default the number of cores that this process may use."""
    if job_count is not None:
        return job_count
    core_count = os.process_cpu_count() or 1
    if core_count <= 2:
        return core_count
    from dask.system import cpu_count  # It also knows a container's limit, but is slow to import.

    return cpu_count()


def check_job_count(job_count: int | None) -> None:
    if job_count is not None and job_count < 1:
        raise UsageError(f"the number of jobs must be at least 1, got {job_count}")


class LocalScheduler:
    """A `Scheduler` on this machine.

    Args:
        job_count: The number of child processes; by default one for each core. With 1, nodes run in
            this process, unless a step has a timeout.
        dask_scheduler: Anything that `dask.compute` takes as its `scheduler`, except a cluster.
    """

    is_local = True

    def __init__(
        self, job_count: int | None, dask_scheduler: Any = None, *, run_id: str | None = None
    ) -> None:
        check_job_count(job_count)
        self.run_id = run_id or create_run_id()
        self.job_count = job_count
        self._dask_scheduler = dask_scheduler

    def count_processes(self) -> int:
        return count_jobs(self.job_count)

    def has_gpu(self, backend: str | None) -> bool:
        return select_device("auto", backend) != "cpu"

    def has_workers(self) -> bool:
        return self.count_processes() > 1

    def start_children(self, count: int) -> None:
        """Start up to `count` child processes now, so that they load while the driver works."""
        if self.job_count != 1 and self._dask_scheduler is None:
            child_pool.start_children(self.run_id, min(count, self.count_processes()))

    def run_tasks(
        self, tasks: TaskGraph, worker: Worker | None, emit: Callable[[Event], None]
    ) -> list[Any]:
        slot_count = min(self.count_processes(), len(tasks.batch_keys))
        self.start_children(slot_count)
        # Only a child process can be stopped at a timeout.
        has_timeout = worker and any(instance.timeout for instance in worker.instances)
        is_in_process = self.job_count == 1 and not has_timeout
        local_hosts[self.run_id] = LocalHost(slot_count, emit, worker if is_in_process else None)
        threads = ThreadPoolExecutor(slot_count + SPARE_THREAD_COUNT)
        try:
            if is_in_process and len(tasks.batch_keys) == 1 and self._dask_scheduler is None:
                # One task needs no scheduling, and importing Dask takes 0.1 s.
                function, batch, setup_key = tasks.graph[tasks.batch_keys[0]]
                return [function(batch, tasks.graph[setup_key])]
            get = self._select_get_function(threads, is_in_process)
            return list(get(tasks.graph, tasks.batch_keys))
        finally:
            # After an interrupt or an error, this stops the tasks that are still running.
            local_hosts[self.run_id].cancel()
            threads.shutdown(wait=False)

    def close(self) -> None:
        local_hosts.pop(self.run_id, None)
        child_pool.close_run(self.run_id)

    def _select_get_function(
        self, threads: ThreadPoolExecutor, is_in_process: bool
    ) -> Callable[..., Any]:
        import dask.local
        import dask.threaded

        if self._dask_scheduler is not None:
            return dask.base.get_scheduler(scheduler=self._dask_scheduler)
        if is_in_process:  # Ctrl-C and the debugger need the calling thread.
            return dask.local.get_sync
        return partial(dask.threaded.get, pool=threads)
