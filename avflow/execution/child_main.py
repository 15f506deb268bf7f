"""The program of a child process: `python -m avflow.execution.child_main PROGRESS_FILE`.

Each request on standard input is a pickle of a `WorkerSetup`, or None to keep the last one, and a
`Batch`. The replies on standard output are `Outcome`s and then None, or else an `AvflowError`.
A request may also be a function, and the replies are then its result and None.
"""

import ctypes
import gc
import os
import pickle
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

from ..support.errors import AvflowError, UsageError
from .progress import ProgressBuffer

# Imports and batches allocate many objects and few reference cycles.
GC_THRESHOLD = 100_000
# The parameters of `mallopt`, and the maximum that glibc's adaptive threshold reaches.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
MMAP_THRESHOLD_BYTES = 32 << 20


def main() -> None:
    signal.signal(signal.SIGINT, _raise_interrupt_once)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if os.name == "posix":  # The process group is in the terminal's background.
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    gc.set_threshold(GC_THRESHOLD)
    _configure_allocator()

    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    # A node has no terminal to read, and what it prints must not mix with the replies.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    progress_path = Path(sys.argv[1])
    progress = ProgressBuffer.from_file(progress_path)
    with suppress(OSError):  # Both processes have mapped it, and a killed run leaves no file.
        progress_path.unlink()

    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        try:
            _serve_requests(requests, replies, progress)
        except AvflowError as error:
            _send_reply(replies, error)
    _run_multiprocessing_finalizers()
    os._exit(0)


def _configure_allocator() -> None:
    """Have glibc reuse freed arrays, which it otherwise maps again, with a fault for each page.

    A Dask worker's environment sets a trim threshold of 64 kB, which this overrides.
    """
    if sys.platform == "linux":
        with suppress(AttributeError):  # Another C library.
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
            mallopt(M_TRIM_THRESHOLD, 2 * MMAP_THRESHOLD_BYTES)


def _run_multiprocessing_finalizers() -> None:
    """Unlink the named semaphores that libraries such as tqdm create.

    `os._exit` skips this, and multiprocessing's resource tracker then warns of a leak.
    """
    module = sys.modules.get("multiprocessing.util")
    if module:
        module._run_finalizers(0)


def _serve_requests(requests: IO[bytes], replies: IO[bytes], progress: ProgressBuffer) -> None:
    # Imported here: after the signal handlers are set, and before the first request arrives.
    from .worker import Worker

    while True:
        request = pickle.load(requests)
        if callable(request):
            _send_reply(replies, request())
            _send_reply(replies, None)
            continue
        setup, batch = request
        if setup is not None:
            try:
                worker = Worker.from_setup(setup)
            except AvflowError as error:
                message = f"a worker on {socket.gethostname()} cannot run this graph: {error}"
                raise UsageError(message) from None
            worker.progress = progress
        for outcome in worker.run_batch(batch):
            _send_reply(replies, outcome)
        _send_reply(replies, None)


def _send_reply(replies: IO[bytes], reply: object) -> None:
    pickle.dump(reply, replies, protocol=5)
    replies.flush()


def _raise_interrupt_once(*_: object) -> None:
    # A second signal must not interrupt the commit of finished results.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


if __name__ == "__main__":
    main()
