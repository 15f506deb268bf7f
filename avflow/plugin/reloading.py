"""Import a plugin under tracing, and again if its modules are out of date."""

import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType

from ..cache.files import get_signature
from ..cache.imports import ModuleReference, find_closure
from ..cache.interception import ignore_reads, intercept_reads
from ..cache.records import PATH_KINDS, is_plugin_file, process_record
from ..cache.states import is_unchanged
from .built_in_sources import scan_built_in_modules

# Linux rounds a process's start time down to this. Python imports no plugin any sooner.
CLOCK_TICK_SECONDS = 0.01


def import_plugin(load: Callable[[], ModuleType]) -> ModuleType:
    """Return `load()`, with every module behind it traced and current.

    What a module read is unknown if the host program imported it, so it is executed again.
    """
    outdated_files = _find_outdated_files()
    try:
        with intercept_reads():
            module = load()
    except Exception:
        # The plugin may need a name that its helper has gained since it was loaded.
        if not _unload_modules(outdated_files & process_record.modules.keys()):
            raise
        with intercept_reads():
            return load()
    process_record.plugin_modules.add(module.__name__)
    if not outdated_files:
        return module
    outdated_files &= _list_imported_files(module)
    were_all_untraced = outdated_files.isdisjoint(process_record.modules)
    originals = _unload_modules(outdated_files)
    if not originals:
        return module
    with intercept_reads():
        new_module = load()
    if were_all_untraced and all(map(_is_unchanged_since_start, outdated_files)):
        # The host program holds the originals, whose classes must stay the plugin's classes.
        _restore_modules(originals)
        return sys.modules.get(module.__name__, new_module)
    return new_module


def _list_loaded_files() -> dict[str, str]:
    """Return the source file of each loaded module that could belong to a plugin, by name."""
    files = {}
    for name, module in list(sys.modules.items()):
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        is_source = file.endswith(".py")
        if is_source and is_plugin_file(file) and name not in ("__main__", "__mp_main__"):
            files[name] = file
    return files


def _find_outdated_files() -> set[str]:
    if process_record.call:
        return set()
    with ignore_reads():
        scan_built_in_modules()
        return set(filter(_is_outdated, _list_loaded_files().values()))


def _is_outdated(file: str) -> bool:
    try:
        source = Path(file).read_bytes()
    except OSError:
        return False
    record = process_record.modules.get(file)
    if record is None or record.source != source:
        return True
    for read, states in record.reads.items():
        if not all(is_unchanged(read, state) for state in states):
            return True
    return False


def _is_unchanged_since_start(file: str) -> bool:
    """Return whether executing `file` at any time in this process gave the same result."""
    record = process_record.modules.get(file)
    if record is None:  # It is imported inside a function, and was not executed again.
        return False
    for kind, name in record.reads:
        if kind not in PATH_KINDS or kind == "tree" or not _predates_process(name):
            return False
    return _predates_process(file)


def _predates_process(path: str) -> bool:
    signature = get_signature(path) or get_signature(Path(path).parent)
    return signature is not None and max(signature[:2]) < _get_start_time_ns()


@cache
def _get_start_time_ns() -> int:
    import psutil

    start_seconds = psutil.Process().create_time()
    if sys.platform == "linux":  # psutil adds a boot time that is rounded down to a second.
        boot_seconds = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        start_seconds += boot_seconds - psutil.boot_time() + CLOCK_TICK_SECONDS
    return int(start_seconds * 1e9)


def _list_imported_files(module: ModuleType) -> set[str]:
    root = ModuleReference(module.__name__, Path(str(module.__file__)))
    closure = find_closure([root], observed=True)
    return {*closure.files, *closure.indexes}


def _unload_modules(files: set[str]) -> dict[str, ModuleType]:
    """Remove the modules of `files`, and plugin modules that import them. Returns them by name."""
    if not files:
        return {}
    loaded_files = {
        name: file for name, file in _list_loaded_files().items() if Path(file).exists()
    }
    candidates = set(files)
    for name in process_record.plugin_modules & loaded_files.keys():
        candidates |= _list_imported_files(sys.modules[name])
    unloaded = {}
    for name, file in loaded_files.items():
        if file in candidates and files & _list_imported_files(sys.modules[name]):
            unloaded[name] = sys.modules[name]
    for name, module in unloaded.items():
        del sys.modules[name]
        process_record.modules.pop(loaded_files[name], None)
        parent_name, _, attribute = name.rpartition(".")
        if (
            parent_name not in unloaded
            and getattr(sys.modules.get(parent_name), attribute, None) is module
        ):
            delattr(sys.modules[parent_name], attribute)
    return unloaded


def _restore_modules(originals: dict[str, ModuleType]) -> None:
    for name, module in originals.items():
        parent_name, _, attribute = name.rpartition(".")
        if parent_name in sys.modules and parent_name not in originals:
            setattr(sys.modules[parent_name], attribute, module)
    sys.modules.update(originals)
