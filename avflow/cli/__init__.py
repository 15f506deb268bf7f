"""The `avflow` command. Results go to standard output, and messages to standard error."""

import gc
import os
import signal
import sys
import time

from ..support.threads import SINGLE_THREAD_ENVIRONMENT
from .app import INTERRUPTED_EXIT_CODE, run_command

__all__ = ["main", "run_command"]

# A wrapper such as `timeout` forwards the terminal's signal, so one Ctrl-C can arrive twice.
DUPLICATE_SIGNAL_SECONDS = 0.5


class _InterruptHandler:
    """Handles SIGINT and SIGTERM. The first raises KeyboardInterrupt, and a later one exits."""

    def __init__(self) -> None:
        self.first_signal_time: float | None = None

    def install(self) -> None:
        signal.signal(signal.SIGTERM, self._handle_signal)
        if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
            signal.signal(signal.SIGINT, self._handle_signal)
        sys.unraisablehook = self._handle_unraisable

    def _handle_signal(self, *_: object) -> None:
        if self.first_signal_time is None:
            self.first_signal_time = time.monotonic()
            raise KeyboardInterrupt
        if time.monotonic() > self.first_signal_time + DUPLICATE_SIGNAL_SECONDS:
            _exit_immediately()

    def _handle_unraisable(self, unraisable: sys.UnraisableHookArgs) -> None:
        """Exit on a KeyboardInterrupt in a finalizer, which Python would ignore."""
        if unraisable.exc_type is KeyboardInterrupt:
            _exit_immediately()
        sys.__unraisablehook__(unraisable)


def _exit_immediately(*_: object) -> None:
    os._exit(INTERRUPTED_EXIT_CODE)


def _configure_process() -> None:
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    for stream in (sys.stdout, sys.stderr):
        # A console's code page may lack the characters of a file name.
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Imports and plans allocate many objects and few reference cycles.
    gc.set_threshold(100_000)


def main() -> None:
    """Run the command in `sys.argv`, and exit with its exit code."""
    handler = _InterruptHandler()
    exit_code = INTERRUPTED_EXIT_CODE
    try:
        handler.install()
        _configure_process()
        exit_code = run_command(sys.argv[1:])
        # This skips the garbage collection at exit, after which Triton would list its "leaks".
        if "triton" not in sys.modules:
            gc.freeze()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, _exit_immediately)
    except BaseException:
        # An exception during the cleanup after an interrupt is a consequence of the interrupt.
        if handler.first_signal_time is None:
            raise
    if handler.first_signal_time is not None:
        exit_code = INTERRUPTED_EXIT_CODE
    sys.exit(exit_code)
