"""Import single-file plugins, so that each run in a notebook sees their current content."""

import hashlib
import importlib.util
import os
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from ..storage.files import get_user_cache_directory, write_atomically

MODULE_PREFIX = "avflow_file_"
SHIM_TEMPLATE = """\
from pathlib import Path

from avflow.plugin.plugin_files import import_file

import_file(Path({path!a}))
"""

# The directories that this module has added to `sys.path`. Each maps to the files in it that the
# host program had loaded by then, which are never unloaded.
_added_directories: dict[str, set[str]] = {}


def get_host_sys_path() -> list[str]:
    """Return `sys.path` without the directories of plugin files, which each registry adds."""
    return [entry for entry in sys.path if entry not in _added_directories]


def reset_helper_modules(plugin_directories: list[Path]) -> None:
    """Unload the modules beside plugin files, and give `plugin_directories` precedence."""
    directories = list(dict.fromkeys(map(str, plugin_directories)))
    loaded_files = {
        name: getattr(module, "__dict__", {}).get("__file__") or ""
        for name, module in sys.modules.items()
    }
    for directory in directories:
        host_files = {file for file in loaded_files.values() if file.startswith(directory)}
        _added_directories.setdefault(directory, host_files)

    for name, file in loaded_files.items():
        relative_path = os.sep + name.replace(".", os.sep)
        import_root = file.removesuffix(".py").rpartition(relative_path)[0]
        if import_root not in _added_directories or name.startswith("avflow"):
            continue
        if file not in _added_directories[import_root]:
            del sys.modules[name]

    earlier_directories = [
        entry for entry in sys.path if entry in _added_directories and entry not in directories
    ]
    sys.path[:] = [*get_host_sys_path(), *directories, *earlier_directories]
    importlib.invalidate_caches()


def import_file(path: Path) -> ModuleType:
    """Import the plugin file `path` as `avflow_file_STEM`, so that it shadows no other module."""
    module_name = MODULE_PREFIX + path.stem
    _add_import_shim(module_name, path)
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[module_name] = module
    # No __pycache__ is left beside the user's files.
    previous_setting = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        spec.loader.exec_module(module)
    finally:
        sys.dont_write_bytecode = previous_setting
    return module


def _add_import_shim(module_name: str, path: Path) -> None:
    """Put a module on `sys.path` that imports the plugin file `path` as `module_name`.

    A process that multiprocessing starts inherits `sys.path`, but not `sys.modules`. It imports a
    pickled function's module by name.
    """
    source = SHIM_TEMPLATE.format(path=str(path))
    digest = hashlib.sha256(source.encode()).hexdigest()[:16]
    directory = get_user_cache_directory() / "plugins" / digest
    shim_path = directory / f"{module_name}.py"
    # Only multiprocessing needs the shim, so a read-only home directory must not stop a plugin.
    with suppress(OSError):
        if not shim_path.exists():
            write_atomically(shim_path, source)
    entry = str(directory)
    _added_directories.setdefault(entry, set())
    sys.path[:] = [entry, *(other for other in sys.path if other != entry)]
