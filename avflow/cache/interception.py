"""Report to `recorder` what Python code reads, for the duration of a `with` block.

Audit events cover `open`, directory listings, imports and new processes. `stat` and `os.environ`
raise none, so they are wrapped. Native libraries open files without any event, so `sys.monitoring`
reports the paths that plugin code passes to a library.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import update_wrapper
from typing import Any

from . import recorder
from .attribution import clear_caches

STAT_FUNCTIONS = ("stat", "lstat", "access", "readlink")
# The IDs that `sys.monitoring` reserves for no debugger, profiler or coverage tool.
FREE_TOOL_IDS = (3, 4)

_lock = threading.Lock()
_patches = ExitStack()
_depth = 0
_has_audit_hook = False
_thread_state = threading.local()


@contextmanager
def intercept_reads() -> Iterator[None]:
    """Blocks may nest and overlap. After the last, only an inactive audit hook remains."""
    global _depth
    with _lock:
        if not _depth:
            _install_patches()
        _depth += 1
    try:
        yield
    finally:
        with _lock:
            _depth -= 1
            if not _depth:
                _patches.close()


@contextmanager
def ignore_reads() -> Iterator[None]:
    """Record nothing that this thread reads inside the block."""
    was_ignoring = getattr(_thread_state, "is_ignoring", False)
    _thread_state.is_ignoring = True
    try:
        yield
    finally:
        _thread_state.is_ignoring = was_ignoring


def _report(handler: Callable[..., Any], *arguments: Any) -> Any:
    """Call `handler` with the frame that called the interceptor. Its own reads are ignored."""
    if not _depth or getattr(_thread_state, "is_ignoring", False):
        return None
    _thread_state.is_ignoring = True
    try:
        return handler(sys._getframe(1).f_back, *arguments)
    finally:
        _thread_state.is_ignoring = False


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in recorder.AUDIT_HANDLERS:
        _report(recorder.AUDIT_HANDLERS[event], *arguments)


def _on_call(code: Any, offset: int, function: Any, first_argument: Any) -> Any:
    if not recorder.may_pass_path(sys._getframe(1), function, first_argument):
        return sys.monitoring.DISABLE  # This call site then runs at full speed.
    return _report(recorder.record_library_call, function, first_argument)


class _StatFunction:
    """A wrapper that equals the original, so that tests such as `in os.supports_dir_fd` hold."""

    def __init__(self, original: Callable[..., Any]) -> None:
        self._original = original
        update_wrapper(self, original)

    def __call__(self, path: Any, *arguments: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None and not recorder.is_input(path):
            _report(recorder.record_stat, path)
        return self._original(path, *arguments, **options)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (os, self._original.__name__)


class _InterceptedEnvironment(os._Environ):
    def __getitem__(self, name: str) -> str:
        _report(recorder.record_variable, name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        _report(recorder.record_variable, None)
        return super().__iter__()


def _install_patches() -> None:
    global _has_audit_hook
    if not _has_audit_hook:
        sys.addaudithook(_on_audit_event)
        _has_audit_hook = True
    _patches.callback(clear_caches)
    for name in STAT_FUNCTIONS:
        _patch_attribute(os, name, _StatFunction(getattr(os, name)))
    if type(os.environ) is os._Environ:
        _patch_attribute(os.environ, "__class__", _InterceptedEnvironment)
    for tool_id in FREE_TOOL_IDS:
        with suppress(ValueError):  # Another tool has this ID.
            sys.monitoring.use_tool_id(tool_id, "avflow")
            _patches.callback(sys.monitoring.free_tool_id, tool_id)
            sys.monitoring.register_callback(tool_id, sys.monitoring.events.CALL, _on_call)
            sys.monitoring.set_events(tool_id, sys.monitoring.events.CALL)
            break


def _patch_attribute(owner: Any, name: str, value: Any) -> None:
    _patches.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)
