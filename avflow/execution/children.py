"""The child processes that run nodes, so that a crash or a hang costs one item and no worker.

Every child is a new interpreter that runs `child_main`. None is forked, since a fork is unsafe in a
process that has threads, as a Dask worker and a notebook do.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from ..plugin.plugin_files import get_host_sys_path
from ..support.errors import AvflowError
from ..support.threads import SINGLE_THREAD_ENVIRONMENT
from .batches import Batch, WorkerSetup
from .devices import build_gpu_environment
from .outcomes import Outcome
from .progress import INITIAL_CONTENT, Progress, ProgressBuffer

POLL_INTERVAL_SECONDS = 0.5
# How long an interrupted child has to store its finished results.
SHUTDOWN_TIMEOUT_SECONDS = 3.0
# Nothing closes the children of a deferred run, or of a cluster's run whose driver was killed.
IDLE_TIMEOUT_SECONDS = 120.0
# The guard leads the child's process group, and kills the group when its standard input closes.
# That happens even after `kill -9` of the parent, and it stops a child that is stuck in C code.
GUARD_COMMAND = ["/bin/sh", "-c", "trap '' INT TERM HUP; read _; kill -9 0"]


@dataclass(frozen=True)
class ChildExit:
    """The child died, during the call `progress` if that is not None."""

    progress: Progress | None
    reason: str


class ChildProcess:
    """Neither it nor any program that it starts outlives this process.

    Attributes:
        gpu_ids: The GPUs that it alone uses. It runs only the batches that need them.
        idle_since: A `time.monotonic` value, or None while the child is borrowed.
        is_busy: It has not finished its batch, and so cannot be reused.
    """

    def __init__(self, run_id: str, gpu_ids: tuple[str, ...]) -> None:
        self.run_id = run_id
        self.gpu_ids = gpu_ids
        self.idle_since: float | None = time.monotonic()
        self.is_busy = False
        self._setup_token = ""
        self._replies: SimpleQueue[Any] = SimpleQueue()

        descriptor, name = tempfile.mkstemp(prefix="avflow-")
        self._progress_path = Path(name)
        with os.fdopen(descriptor, "wb") as file:
            file.write(INITIAL_CONTENT)
        self.progress = ProgressBuffer.from_file(self._progress_path)

        self._guard = None
        if os.name == "posix":
            self._guard = subprocess.Popen(
                GUARD_COMMAND,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
        python_path = os.pathsep.join(get_host_sys_path())
        environment = os.environ | SINGLE_THREAD_ENVIRONMENT | build_gpu_environment(gpu_ids)
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.child_main", name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment | {"PYTHONPATH": python_path},
            process_group=self._guard.pid if self._guard else None,
        )
        self._reaper = threading.Thread(target=self._reap, daemon=True)
        self._reaper.start()
        threading.Thread(target=self._read_replies, daemon=True).start()

    def run_batch(
        self, setup: WorkerSetup, batch: Batch
    ) -> Iterator[Outcome | ChildExit | Progress | None]:
        """Yield each outcome that the child commits, as `send_request` does."""
        self.progress.set_item_limit()
        new_setup = None if setup.token == self._setup_token else setup
        self._setup_token = setup.token
        return self.send_request((new_setup, batch))

    def send_request(self, request: object) -> Iterator[Any]:
        """Yield each reply of `child_main`, and the child's progress at each poll in between.

        Raises:
            AvflowError: If the child cannot continue the run.
        """
        self.is_busy = True
        with suppress(OSError, ValueError):  # If it has died, `ChildExit` follows.
            pickle.dump(request, self._process.stdin, protocol=5)
            self._process.stdin.flush()
        while True:
            try:
                reply = self._replies.get(timeout=POLL_INTERVAL_SECONDS)
            except Empty:
                yield self.progress.get_call()
                continue
            if isinstance(reply, AvflowError):
                raise reply
            if reply is None:
                self.is_busy = False
                return
            yield reply
            if isinstance(reply, ChildExit):
                return

    def interrupt(self) -> None:
        """Ask a busy child to store its finished results and to exit."""
        if self.is_busy:
            with suppress(OSError, ValueError):
                self._process.send_signal(signal.SIGINT)

    def close(self, timeout_seconds: float) -> None:
        """Kill the child, after waiting up to `timeout_seconds` for it to exit."""
        if self.is_busy:
            self._reaper.join(timeout_seconds)
        elif self._setup_token:
            # At the end of its input, a child that has run nodes releases their semaphores.
            with suppress(OSError):
                self._process.stdin.close()
            self._reaper.join(timeout_seconds)
        self._process.kill()
        self._reaper.join()
        for pipe in (self._process.stdin, self._process.stdout):
            with suppress(OSError):
                pipe.close()
        with suppress(OSError):
            self._progress_path.unlink()

    def _reap(self) -> None:
        """Once the child has exited, kill the programs that it started. They hold its pipes."""
        self._process.wait()
        if self._guard:
            self._guard.communicate()

    def _read_replies(self) -> None:
        with suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
            while True:
                self._replies.put(pickle.load(self._process.stdout))
        self._reaper.join()
        exit_code = self._process.returncode
        if exit_code >= 0:
            reason = f"exit code {exit_code}"
        else:
            reason = signal.strsignal(-exit_code) or f"signal {-exit_code}"
        self._replies.put(ChildExit(self.progress.get_call(), reason))


class ChildPool:
    """The children of this process. A run reuses its own, so that a node loads a model once."""

    def __init__(self) -> None:
        self._children: list[ChildProcess] = []
        self._lock = threading.Lock()
        self._is_monitoring = False

    def start_children(self, run_id: str, count: int) -> None:
        """Start children until the run has `count` that use no GPU."""
        with self._lock:
            existing_count = len(self._list_children(run_id, ()))
            for _ in range(count - existing_count):
                self._add_child(run_id, ())

    @contextmanager
    def borrow_child(self, run_id: str, gpu_ids: tuple[str, ...] = ()) -> Iterator[ChildProcess]:
        """Yield the run's most recently used idle child for `gpu_ids`, or a new one."""
        with self._lock:
            idle_children = [
                child for child in self._list_children(run_id, gpu_ids) if child.idle_since
            ]
            if idle_children:
                child = max(idle_children, key=lambda child: child.idle_since or 0)
            else:
                child = self._add_child(run_id, gpu_ids)
            child.idle_since = None
        try:
            yield child
        finally:
            if child.is_busy:
                self._close_children(lambda other: other is child)
            else:
                child.idle_since = time.monotonic()

    def close_run(self, run_id: str) -> None:
        self._close_children(lambda child: child.run_id == run_id)

    def _list_children(self, run_id: str, gpu_ids: tuple[str, ...]) -> list[ChildProcess]:
        return [
            child for child in self._children if (child.run_id, child.gpu_ids) == (run_id, gpu_ids)
        ]

    def _add_child(self, run_id: str, gpu_ids: tuple[str, ...]) -> ChildProcess:
        """The caller holds the lock."""
        try:
            child = ChildProcess(run_id, gpu_ids)
        except OSError as error:
            raise AvflowError(f"cannot start a worker process: {error}") from error
        self._children.append(child)
        if not self._is_monitoring:
            self._is_monitoring = True
            threading.Thread(target=self._close_idle_children, daemon=True).start()
        return child

    def _close_children(self, should_close: Callable[[ChildProcess], bool]) -> None:
        with self._lock:
            closing = [child for child in self._children if should_close(child)]
            self._children = [child for child in self._children if child not in closing]
        for child in closing:
            child.interrupt()
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
        for child in closing:
            child.close(max(0, deadline - time.monotonic()))

    def _close_idle_children(self) -> None:
        while True:
            time.sleep(POLL_INTERVAL_SECONDS)
            self._close_children(_has_timed_out)
            with self._lock:
                if not self._children:
                    self._is_monitoring = False
                    return


def _has_timed_out(child: ChildProcess) -> bool:
    idle_since = child.idle_since
    return idle_since is not None and time.monotonic() - idle_since > IDLE_TIMEOUT_SECONDS


child_pool = ChildPool()
