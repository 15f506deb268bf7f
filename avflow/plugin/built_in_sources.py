"""Record the source of each built-in plugin module that the host program imports.

A module without a record is executed again under tracing, which gives its classes new identities.
Built-in plugins read nothing when they are imported, so their source is a complete record.
"""

import sys
import time
from contextlib import suppress
from pathlib import Path

from ..cache.files import get_signature
from ..cache.records import ModuleRecord, process_record

BUILT_IN_PACKAGE = "avflow_plugins"

# Every module that the next scan finds was loaded after this time. `avflow_plugins/__init__.py`
# imports this module before any plugin is loaded.
_last_scan_ns = time.time_ns()
# These were modified between two scans, so possibly after they were loaded.
_ambiguous_files: set[str] = set()


def record_built_in_sources(defining_module: str) -> None:
    """Scan the loaded modules, if `defining_module` is a built-in one that is not yet recorded."""
    if defining_module.partition(".")[0] != BUILT_IN_PACKAGE:
        return
    file = getattr(sys.modules.get(defining_module), "__file__", None)
    if file not in process_record.modules:
        scan_built_in_modules()


def scan_built_in_modules() -> None:
    """Record each loaded built-in module whose file still has the content that was executed."""
    global _last_scan_ns
    scan_start_ns = time.time_ns()
    executing_files = _list_executing_modules()
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] != BUILT_IN_PACKAGE:
            continue
        file = getattr(module, "__file__", None)
        if file is None or file in process_record.modules or file in _ambiguous_files:
            continue
        signature = get_signature(file)
        if file in executing_files or (signature and max(signature[:2]) < _last_scan_ns):
            with suppress(OSError):
                process_record.modules[file] = ModuleRecord(Path(file).read_bytes())
        else:
            _ambiguous_files.add(file)
    _last_scan_ns = scan_start_ns


def _list_executing_modules() -> set[str]:
    """Return the files of the modules that this thread is importing, and so has just read."""
    files = set()
    frame = sys._getframe(1)
    while frame.f_back is not None:
        if frame.f_code.co_name == "<module>":
            files.add(frame.f_code.co_filename)
        frame = frame.f_back
    return files
