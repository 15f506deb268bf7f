"""Run a task graph on a Dask cluster, and report why the cluster cannot run it."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from queue import Empty, SimpleQueue
from typing import Any

from ..plugin.hooks import Event
from ..support.errors import AvflowError, UsageError
from .compiler import TaskGraph
from .devices import GPU_RESOURCE, select_device
from .hosts import close_run_on_dask_worker, get_event_topic
from .schedulers import check_job_count, count_jobs, create_run_id
from .worker import Worker

CONNECT_TIMEOUT_SECONDS = 15
# How long tasks may lack a suitable worker before a warning, and by default before an error.
WORKER_WARNING_DELAY_SECONDS = 3.0
WORKER_TIMEOUT_SECONDS = 60.0
POLL_INTERVAL_SECONDS = 1.0
# Batches are sized for at least this many processes, since more workers may join.
MIN_PROCESS_COUNT = 4
SCHEDULER_LOST_MESSAGE = "the Dask scheduler was lost. Finished work is kept; run again to go on"


def is_cluster(scheduler: Any) -> bool:
    """Return whether `scheduler` is an address, a scheduler file, a client or a cluster."""
    if isinstance(scheduler, str):
        return ":" in scheduler or scheduler.endswith(".json")
    return hasattr(scheduler, "scheduler")


class ClusterScheduler:
    """A `Scheduler` on a Dask cluster. It connects on first use.

    Args:
        cluster: A value for which `is_cluster` holds. None starts a cluster on loopback, for its
            dashboard.
        job_count: The number of threads of that loopback cluster; by default one for each core.
        worker_timeout_seconds: How long tasks may lack a worker that can run them.
    """

    is_local = False

    def __init__(self, cluster: Any, job_count: int | None, worker_timeout_seconds: float) -> None:
        check_job_count(job_count)
        self.run_id = create_run_id()
        self._cluster = cluster
        self.job_count = job_count
        self._worker_timeout_seconds = worker_timeout_seconds
        self._exit_stack = ExitStack()
        self._connected_client: Any = None
        self._has_checked_workers = False

    def count_processes(self) -> int:
        thread_count = sum(worker["nthreads"] for worker in self._list_workers())
        return max(MIN_PROCESS_COUNT, thread_count)

    def has_gpu(self, backend: str | None) -> bool:
        """Only the workers that have the resource `GPU` count, and all of them must support it."""
        if self._cluster is None:
            return select_device("auto", backend) != "cpu"
        client = self._client
        with _translate_connection_errors():
            workers = client.sync(client.scheduler.identity, n_workers=-1)["workers"]
            addresses = [
                address
                for address in workers
                if _has_resources(workers[address], {GPU_RESOURCE: 1})
            ]
            if not addresses:
                return False
            devices = client.run(
                _select_worker_device, backend, workers=addresses, on_error="ignore"
            )
        return bool(devices) and "cpu" not in devices.values()

    def has_workers(self) -> bool:
        return bool(self._list_workers())

    def run_tasks(
        self, tasks: TaskGraph, worker: Worker | None, emit: Callable[[Event], None]
    ) -> list[Any]:
        client = self._client
        if not self._has_checked_workers:
            self._has_checked_workers = True
            self._require_avflow_on_workers()
            with suppress(KeyError):  # The scheduler has no dashboard.
                emit(Event("cluster", message=f"Dashboard: {client.dashboard_link}"))
        if self._cluster is None:
            tasks.resources.clear()

        # It receives finished futures, and the lists of events that tasks report.
        messages: SimpleQueue[Any] = SimpleQueue()
        topic = get_event_topic(self.run_id)
        client.subscribe_topic(topic, lambda entry: messages.put(entry[1]))
        futures = client.get(tasks.as_high_level_graph(), tasks.batch_keys, sync=False)
        for future in futures:
            future.add_done_callback(messages.put)
        try:
            self._wait_for_futures(tasks, set(futures), messages, emit)
            return self._gather(futures)
        finally:
            with suppress(Exception):  # The scheduler may be lost.
                client.unsubscribe_topic(topic)
                client.cancel(futures)

    def close(self) -> None:
        client = self._connected_client
        if client is not None and client.status == "running":
            with suppress(Exception):  # A lost cluster has no children to close.
                client.run(close_run_on_dask_worker, self.run_id, on_error="ignore")
        self._exit_stack.close()

    @property
    def _client(self) -> Any:
        if self._connected_client is None:
            self._connected_client = self._connect()
        return self._connected_client

    def _connect(self) -> Any:
        from distributed import Client

        cluster = self._cluster or self._exit_stack.enter_context(self._start_loopback_cluster())
        if isinstance(cluster, Client):
            return cluster
        # Connection errors become one message of avflow's.
        logger = logging.getLogger("distributed.client")
        self._exit_stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        keyword = "scheduler_file" if str(cluster).endswith(".json") else "address"
        try:
            client = Client(
                **{keyword: cluster}, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise AvflowError(f"no Dask scheduler answers at {cluster}: {error}") from error
        return self._exit_stack.enter_context(client)

    def _start_loopback_cluster(self) -> Any:
        from distributed import LocalCluster

        if not find_spec("bokeh"):
            raise UsageError("the dashboard needs Bokeh: install avflow with its 'dashboard' extra")
        # Threads suffice, since each passes its batch to a child process.
        return LocalCluster(
            n_workers=1,
            threads_per_worker=count_jobs(self.job_count),
            processes=False,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )

    def _list_workers(self) -> list[dict[str, Any]]:
        client = self._client
        with _translate_connection_errors():
            identity = client.sync(client.scheduler.identity, n_workers=-1)
        return list(identity["workers"].values())

    def _require_avflow_on_workers(self) -> None:
        with _translate_connection_errors():
            specs = self._client.run(find_spec, "avflow", on_error="ignore")
        for address in sorted(specs):
            if specs[address] is None:
                raise UsageError(f"avflow is not installed on the worker {address}")

    def _wait_for_futures(
        self,
        tasks: TaskGraph,
        pending: set[Any],
        messages: SimpleQueue[Any],
        emit: Callable[[Event], None],
    ) -> None:
        next_poll_time = time.monotonic() + POLL_INTERVAL_SECONDS
        shortage_start_times: dict[str, float] = {}
        while pending:
            try:
                message = messages.get(timeout=POLL_INTERVAL_SECONDS)
            except Empty:
                message = []
            if isinstance(message, list | tuple):
                for event_fields in message:
                    emit(Event(**event_fields))
            else:
                pending.discard(message)
                if message.status != "finished":
                    self._gather([message])  # It raises the task's error.
            now = time.monotonic()
            if now > next_poll_time:
                next_poll_time = now + POLL_INTERVAL_SECONDS
                shortages = self._find_shortages(tasks, {future.key[0] for future in pending})
                shortage_start_times = {
                    shortage: shortage_start_times.get(shortage, now) for shortage in shortages
                }
                for shortage, start_time in shortage_start_times.items():
                    self._report_shortage(shortage, now - start_time, emit)

    def _find_shortages(self, tasks: TaskGraph, task_names: set[str]) -> list[str]:
        """Return a message for each of `task_names` that no worker can run."""
        workers = self._list_workers()
        if not workers:
            return ["the cluster has no workers"]
        shortages = set()
        for task_name in task_names:
            required = tasks.resources.get(task_name, {})
            if not any(_has_resources(worker, required) for worker in workers):
                step = task_name.partition("-")[0]
                option = ",".join(f"{name}={amount:g}" for name, amount in required.items())
                shortages.add(f"no worker can take {step}; start one with --resources {option}")
        return sorted(shortages)

    def _report_shortage(
        self, shortage: str, elapsed_seconds: float, emit: Callable[[Event], None]
    ) -> None:
        timeout_seconds = self._worker_timeout_seconds
        if elapsed_seconds > min(WORKER_WARNING_DELAY_SECONDS, timeout_seconds / 2):
            emit(Event("cluster", message=f"Waiting: {shortage}"))
        if elapsed_seconds <= timeout_seconds:
            return
        with _translate_connection_errors():
            running_tasks = self._client.processing()
        if not any(running_tasks.values()):
            raise AvflowError(f"{shortage}. Finished work is kept; --wait sets how long to wait")

    def _gather(self, futures: list[Any]) -> list[Any]:
        from dask.utils import key_split
        from distributed import KilledWorker

        try:
            return self._client.gather(futures)
        except KilledWorker as error:
            raise AvflowError(
                f"workers keep dying while they run {key_split(error.task)}"
            ) from error
        except (CancelledError, OSError) as error:
            raise AvflowError(SCHEDULER_LOST_MESSAGE) from error


@contextmanager
def _translate_connection_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Dask raises many types for a closed connection.
        raise AvflowError(SCHEDULER_LOST_MESSAGE) from error


async def _select_worker_device(backend: str | None) -> str:
    """Run on a Dask worker, without blocking its event loop."""
    import asyncio

    return await asyncio.to_thread(select_device, "auto", backend)


def _has_resources(worker: dict[str, Any], required: dict[str, float]) -> bool:
    return all(worker["resources"].get(name, 0) >= amount for name, amount in required.items())
