"""Translate intercepted events into reads and writes. Each handler gets the calling frame."""

import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path, PurePath
from types import CodeType, FrameType, MethodDescriptorType
from typing import Any

from .attribution import (
    OS_HELPERS,
    TRUSTED_LIBRARIES,
    find_readers,
    forget_read,
    get_package,
    is_session_frame,
    record_import,
    record_read,
    record_write,
)
from .commands import MAX_PATH_LENGTH, find_candidate_paths, find_variable_names
from .libraries import find_library
from .records import ModuleRecord, is_plugin_file, process_record
from .snapshots import list_global_values, list_reachable_objects
from .states import VOLATILE_VARIABLES

SYSTEM_DIRECTORIES = ("/proc/", "/sys/", "/dev/", "/etc/")
COMPILED_SUFFIXES = (".pyc", ".nbi", ".nbc", "__pycache__")
# These look for, or read, source code. The key and the recorded imports cover that.
CODE_READERS = frozenset(
    "_frozen_importlib _frozen_importlib_external importlib inspect linecache llvmlite numba "
    "pkgutil tokenize zipimport".split()
)
IMPORT_FUNCTIONS = (importlib.import_module, __import__)
FILE_NAME = re.compile(r"\S+\.[A-Za-z]\w*")


def is_input(path: Any) -> bool:
    """Return whether `path` is an input of the running call, which its key already covers."""
    call = process_record.call
    return call is not None and type(path) is str and path in call.inputs


def record_stat(frame: FrameType, name: Any) -> None:
    path = _to_data_path(name)
    if path is None or get_package(_find_caller(frame)) in CODE_READERS:
        return
    # `Path(__file__).resolve()` inspects the module's file and each of its directories.
    if not any(f"{file}{os.sep}".startswith(path + os.sep) for file in _list_stack_files(frame)):
        record_read(frame, ("file", path))


def record_variable(frame: FrameType, name: str | None) -> None:
    """`name` is None for an iteration over the environment."""
    caller = _find_caller(frame)
    file = caller.f_code.co_filename
    is_other_library = find_library(file) not in (None, "", "avflow", *TRUSTED_LIBRARIES)
    if not (is_plugin_file(file) or is_session_frame(caller) or is_other_library):
        return
    if name is None:
        record_read(frame, ("environment", ""))
    elif isinstance(name, str) and not VOLATILE_VARIABLES.fullmatch(name):
        record_read(frame, ("variable", name))


def may_pass_path(frame: FrameType, function: Any, first_argument: Any) -> bool:
    """Return whether plugin code is passing text to a library, or to an import function."""
    if not issubclass(type(first_argument), str | PurePath):
        return False
    if not (is_plugin_file(frame.f_code.co_filename) or is_session_frame(frame)):
        return False
    if any(function is import_function for import_function in IMPORT_FUNCTIONS):
        return True
    module_name = getattr(function, "__module__", None) or ""
    if module_name.partition(".")[0] in (*sys.stdlib_module_names, "__main__"):
        return False
    module_file = getattr(sys.modules.get(module_name), "__file__", None)
    is_plugin_function = module_file in process_record.modules
    return not is_plugin_function and not isinstance(function, MethodDescriptorType)


def record_library_call(frame: FrameType, function: Any, first_argument: str | PurePath) -> None:
    text = str(first_argument)
    if any(function is import_function for import_function in IMPORT_FUNCTIONS):
        # Importing a module that is already loaded raises no audit event.
        name = text
        with suppress(ImportError):
            name = importlib.util.resolve_name(text, frame.f_globals.get("__package__"))
        if file := getattr(sys.modules.get(name), "__file__", None):
            record_import(frame, file)
    elif isinstance(first_argument, PurePath) or FILE_NAME.fullmatch(text) or is_path_text(text):
        _record_trees(frame, [text])


def is_path_text(text: str) -> bool:
    """Return whether `text` names an existing file, or a directory with a path separator."""
    if len(text) > MAX_PATH_LENGTH or not text.strip("./"):
        return False
    return os.path.isfile(text) or (os.sep in text and os.path.isdir(text))  # noqa: PTH112, PTH113


def _record_trees(frame: FrameType, names: Iterable[Any]) -> None:
    """Record paths that are given to code whose reads raise no event."""
    for name in names:
        path = _to_data_path(name)
        if path is None:
            continue
        # Most words name no file. A relative one is looked up in each run's working directory.
        if not os.path.isabs(name) and not os.path.exists(path):  # noqa: PTH110, PTH117
            path = os.fsdecode(name)
        record_read(frame, ("tree", path))


def _on_open(frame: FrameType, name: Any, mode: Any, flags: int) -> None:
    if is_input(name) or not isinstance(name, str | bytes | os.PathLike):
        return
    if os.fsdecode(name).endswith(".pyc") and not flags & os.O_CREAT:
        _reject_outdated_bytecode(os.fsdecode(name))
    path = _to_data_path(name)
    if path is None:
        return
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        record_write(frame, path)
    elif flags & os.O_RDWR:  # Such as a memory map, which may never be written to.
        record_read(frame, ("tree", path))
    elif not (path.endswith(".py") and get_package(_find_caller(frame)) in CODE_READERS):
        record_read(frame, ("file", path), is_open=True)


def _on_listing(frame: FrameType, name: Any) -> None:
    path = _to_data_path("." if name is None else name)
    if path and get_package(_find_caller(frame)) not in CODE_READERS:
        record_read(frame, ("listing", path))


def _on_removal(frame: FrameType, *arguments: Any) -> None:
    is_relative_to_descriptor = any(isinstance(value, int) and value >= 0 for value in arguments)
    if not is_relative_to_descriptor:
        for path in filter(None, map(_to_data_path, arguments)):
            record_write(frame, path)


def _on_mkdir(frame: FrameType, name: Any, *_: Any) -> None:
    if path := _to_data_path(name):
        forget_read(frame, path)


def _on_popen(frame: FrameType, program: Any, arguments: Any, directory: Any, env: Any) -> None:
    if isinstance(arguments, str | bytes | os.PathLike):
        arguments = [arguments]
    words = [os.fsdecode(argument) for argument in arguments]
    working_directory = os.fsdecode(directory or "")
    program_name = os.fsdecode(program or words[0])
    if os.sep in program_name:
        program_name = os.path.join(working_directory, program_name)  # noqa: PTH118
    record_read(frame, ("program", program_name))
    for name in find_variable_names(words):
        _record_shell_variable(frame, name)
    for name, value in (env or {}).items():
        if isinstance(name, str) and os.environ.get(name) != value:
            words.append(os.fsdecode(value))
    _record_trees(frame, find_candidate_paths(words[1:], working_directory))
    _record_trees(frame, [directory])


def _record_shell_variable(frame: FrameType, name: str) -> None:
    if not VOLATILE_VARIABLES.fullmatch(name):
        record_read(frame, ("variable", name))


def _on_system(frame: FrameType, command: Any) -> None:
    _on_popen(frame, "sh", ["sh", command], None, None)


def _on_spawn(frame: FrameType, program: Any, arguments: Any, env: Any) -> None:
    if get_package(frame) != "subprocess":
        _on_popen(frame, program, arguments, None, env)


def _on_fork(frame: FrameType, *_: Any) -> None:
    """A Python subprocess may read any path that the plugin's variables and constants name."""
    if find_readers(frame) == (None, []):
        return
    values: list[Any] = []
    current: FrameType | None = frame
    while current is not None and get_package(current) != "avflow":
        if is_plugin_file(current.f_code.co_filename) or is_session_frame(current):
            global_values = list_global_values(current.f_globals)
            values += [*current.f_locals.values(), *global_values]
            for value in global_values:
                if getattr(value, "__globals__", None) is current.f_globals:
                    values += value.__code__.co_consts
        current = current.f_back
    for value in list_reachable_objects(values):
        if isinstance(value, Path) or (isinstance(value, str) and is_path_text(value)):
            _record_trees(frame, [value])


def _on_multiprocessing_event(frame: FrameType, *_: Any) -> None:
    """The spawn method executes Python, and the forkserver method connects to its server."""
    if get_package(frame) in ("multiprocessing", "joblib"):
        _on_fork(frame)


def _on_sqlite_connect(frame: FrameType, name: Any) -> None:
    path = os.fsdecode(name)
    if path.startswith("file:"):
        path = path.removeprefix("file:").removeprefix("//").partition("?")[0]
    if path not in ("", ":memory:"):
        _record_trees(frame, [path])


def _on_dlopen(frame: FrameType, name: Any) -> None:
    if name and os.sep in os.fsdecode(name):
        _record_trees(frame, [name])


def _on_exec(frame: FrameType, code: Any) -> None:
    if not isinstance(code, CodeType) or code.co_name != "<module>":
        return
    file = code.co_filename
    if is_plugin_file(file):
        with suppress(OSError):
            source = Path(file).read_bytes()
            record_import(frame, file)
            process_record.modules[file] = ModuleRecord(source)
            process_record.code_revision += 1
            process_record.revision += 1
    elif find_library(file) not in (None, "", "avflow", *TRUSTED_LIBRARIES):
        record_import(frame, file)


AUDIT_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "exec": _on_exec,
    "os.listdir": _on_listing,
    "os.scandir": _on_listing,
    "os.mkdir": _on_mkdir,
    "os.remove": _on_removal,
    "os.rename": _on_removal,
    "os.rmdir": _on_removal,
    "shutil.rmtree": _on_removal,
    "subprocess.Popen": _on_popen,
    "os.system": _on_system,
    "os.posix_spawn": _on_spawn,
    "os.fork": _on_fork,
    "_posixsubprocess.fork_exec": _on_multiprocessing_event,
    "socket.connect": _on_multiprocessing_event,
    "sqlite3.connect": _on_sqlite_connect,
    "ctypes.dlopen": _on_dlopen,
}


def _to_data_path(name: Any) -> str | None:
    """Return the absolute path, or None if it cannot be a dependency or the key covers it."""
    if not isinstance(name, str | bytes | os.PathLike):
        return None
    path = os.path.abspath(os.fsdecode(name))  # noqa: PTH100
    call = process_record.call
    if call and (path in call.inputs or path in call.parameters):
        call.opened.add(path)
        return None
    if f"{path}/".startswith(SYSTEM_DIRECTORIES) or path.endswith(COMPILED_SUFFIXES):
        return None
    return path if path != os.sep and is_plugin_file(path) else None


def _find_caller(frame: FrameType) -> FrameType:
    while frame.f_back and get_package(frame) in OS_HELPERS:
        frame = frame.f_back
    return frame


def _list_stack_files(frame: FrameType | None) -> list[str]:
    """List the source files of the code on the stack."""
    files = []
    while frame is not None:
        files.append(frame.f_code.co_filename)
        frame = frame.f_back
    return files


def _reject_outdated_bytecode(path: str) -> None:
    """Force a recompilation. Python misses an edit of equal size within the same second."""
    if is_plugin_file(path):
        with suppress(FileNotFoundError, ValueError):
            source = Path(importlib.util.source_from_cache(path))
            if Path(path).stat().st_mtime < source.stat().st_ctime + 1:
                raise PermissionError(path)
