"""Attribute a read to the running call or to the modules that are being imported."""

import threading
from functools import lru_cache
from types import FrameType
from typing import Any

from .libraries import find_library
from .records import (
    PACKAGE_DIRECTORY,
    PATH_KINDS,
    CallRecord,
    ModuleRecord,
    Read,
    is_plugin_file,
    is_within,
    process_record,
)
from .snapshots import StateSnapshot, find_module_namespaces
from .states import get_state

ENGINE_DIRECTORIES = tuple(
    f"{PACKAGE_DIRECTORY}{name}" for name in ("cache", "execution", "plugin")
)
# What these read when they are imported, or from the environment, changes no result.
TRUSTED_LIBRARIES = frozenset(
    "PIL av cv2 dask distributed joblib llvmlite matplotlib numba numpy onnxruntime pandas "
    "platformdirs pocketsphinx pydantic scipy sklearn sympy threadpoolctl torch "
    "aiobotocore aiohttp botocore filelock fsspec httpcore httpx httpx2 huggingface_hub s3fs "
    "tokenizers tqdm transformers".split()
)
# These only pass on a request of their caller.
OS_HELPERS = frozenset("collections genericpath glob ntpath os pathlib posixpath".split())
# After this many calls that changed its state, a module is assumed to memoize every read.
MAX_STATE_CHANGE_COUNT = 32

# Listing a large directory for every call would take quadratic time.
_tree_states: dict[Read, Any] = {}


def clear_caches() -> None:
    _tree_states.clear()
    _get_module_namespaces.cache_clear()


def get_package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_session_frame(frame: FrameType) -> bool:
    """Return whether `frame` runs a copy of a function from a notebook or a script."""
    return frame.f_globals.get("__name__") == "__main__" and "__loader__" not in frame.f_globals


def find_readers(frame: FrameType | None) -> tuple[CallRecord | None, list[ModuleRecord]]:
    """Return the call, or else the modules being imported, on whose behalf `frame` runs.

    Both are empty for the engine's own work and for a trusted library's import.
    """
    call = process_record.call
    modules = []
    is_plugin_code_running = False
    while frame is not None:
        file = frame.f_code.co_filename
        if file.startswith(ENGINE_DIRECTORIES):
            # A node may itself be a library's function, with no frame of plugin code.
            is_node_caller = frame.f_globals["__name__"] == "avflow.execution.calls"
            return (call if is_plugin_code_running or is_node_caller else None), []
        if frame.f_globals.get("__name__") == "importlib.metadata":  # It searches `sys.path`.
            return None, []
        is_import = frame.f_code.co_name == "<module>"
        if file in process_record.modules:
            modules.append(process_record.modules[file])
            if is_import:
                return None, modules
        elif is_import and file[0] != "<" and find_library(file) in ("", *TRUSTED_LIBRARIES):
            return None, []
        is_plugin_code_running |= is_plugin_file(file) or is_session_frame(frame)
        frame = frame.f_back
    # Any other thread may have been started by the node.
    return (None if threading.current_thread().name == "fsspecIO" else call), []


def record_read(frame: FrameType, read: Read, *, is_open: bool = False) -> None:
    """Record the current state of `read`. `is_open` says that its content is being read."""
    call, modules = find_readers(frame)
    is_path = read[0] in PATH_KINDS
    for module in modules:
        if not (is_path and is_within(read[1], module.written)):
            process_record.add_module_read(module, read, get_state(read))
    if call is None or (is_path and is_within(read[1], call.written)):
        return
    if read not in call.reads:
        call.reads[read] = _get_tree_state(read) if read[0] == "tree" else get_state(read)
    if is_open:
        call.opened.add(read[1])
    _take_snapshot(frame, call)


def record_write(frame: FrameType, path: str) -> None:
    """Mark `path`, with everything under it, as the reader's own state."""
    call, modules = find_readers(frame)
    if call:
        call.written.add(path)
        modules = [get_node_module(call)]
    for module in modules:
        module.written.add(path)
    forget_read(frame, path)


def forget_read(frame: FrameType, path: str) -> None:
    call, modules = find_readers(frame)
    if call:
        call.reads.pop(("file", path), None)
        modules = [get_node_module(call)]
    for module in modules:
        module.reads.pop(("file", path), None)


def record_import(frame: FrameType, file: str) -> None:
    call, modules = find_readers(frame)
    for module in [get_node_module(call)] if call else modules:
        process_record.add_module_import(module, file)


def get_node_module(call: CallRecord) -> ModuleRecord:
    """avflow's own nodes have no record, so they get one that nothing refers to."""
    return process_record.modules.get(call.module_files[0]) or ModuleRecord(b"")


def _get_tree_state(read: Read) -> Any:
    if read in _tree_states:
        return _tree_states[read]
    state = get_state(read)
    if state is not None and len(state) > 1:
        _tree_states[read] = state
    return state


@lru_cache(maxsize=64)
def _get_module_namespaces(files: tuple[str, ...]) -> list[tuple[str, dict[str, Any]]]:
    return list(find_module_namespaces(files))


def _take_snapshot(frame: FrameType | None, call: CallRecord) -> None:
    """Extend the call's snapshot to the modules on the stack, before they can store the data."""
    node_file = call.module_files[0]
    if call.snapshot is None:
        stateful_files = set()
        for file in call.module_files:
            module = process_record.modules.get(file)
            if module and module.state_change_count >= MAX_STATE_CHANGE_COUNT:
                stateful_files.add(file)
        call.snapshot = StateSnapshot(stateful_files)
        call.snapshot.add_values(node_file, call.shared_values)
        for file, namespace in _get_module_namespaces(tuple(call.module_files)):
            call.snapshot.add_plugin_module(file, namespace)
    while frame is not None and not frame.f_code.co_filename.startswith(ENGINE_DIRECTORIES):
        file = frame.f_code.co_filename
        if is_session_frame(frame):
            call.snapshot.add_plugin_module(node_file, frame.f_globals)
        elif file in process_record.modules:
            call.snapshot.add_plugin_module(file, frame.f_globals)
        elif get_package(frame) not in OS_HELPERS:
            call.snapshot.add_library_module(node_file, frame.f_globals)
        frame = frame.f_back
