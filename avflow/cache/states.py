"""The current state of something that a node can read, in a form that is cheap to compare."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

from .files import FileState, TreeTooLargeError, get_file_state, get_signature, list_covered_files
from .records import Read

# These differ between shells, jobs and machines, and decide no result.
VOLATILE_VARIABLES = re.compile(
    r"_|(OLD)?PWD|SHLVL|TERM.*|COLUMNS|LINES|HOSTNAME|TMPDIR|PYTHONPATH|PYTEST_.*|SSH_.*|SLURM_.*"
    r"|.*_THREADS(_NUM)?|.*_VISIBLE_DEVICES|AVFLOW_DEVICE"
)
# A result that depends on a larger directory through another program is never reused.
MAX_TREE_FILE_COUNT = 50_000
TOO_LARGE = "too large"


def get_state(read: Read) -> Any:
    """Return the state of `read`. It is None if nothing exists there, except for a file."""
    kind, name = read
    match kind:
        case "file":
            return get_file_state(name)
        case "listing":
            return _list_names(name)
        case "tree":
            return _get_tree_state(Path(name))
        case "program":
            return shutil.which(name)
        case "variable":
            return os.environ.get(name)
        case "environment":
            return sorted(name for name in os.environ if not VOLATILE_VARIABLES.fullmatch(name))


def is_unchanged(read: Read, state: Any) -> bool:
    """Return whether `read` still has the content that it had in `state`."""
    return _has_same_content(state, get_state(read))


def _has_same_content(old: Any, new: Any) -> bool:
    if isinstance(old, FileState):
        return old.has_same_content(new)
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        return all(_has_same_content(old[path], new[path]) for path in old)
    return old == new


def _list_names(directory: str) -> list[str] | None:
    """A subdirectory's name ends with a slash."""
    try:
        with os.scandir(directory) as entries:
            names = [f"{entry.name}/" if entry.is_dir() else entry.name for entry in entries]
    except OSError, ValueError:
        return None
    return sorted(name for name in names if not name.startswith(("__pycache__", ".avflow")))


def _get_tree_state(path: Path) -> dict[Path, Any] | str | None:
    if get_signature(path) is None:
        return None
    try:
        files = list_covered_files(path, MAX_TREE_FILE_COUNT)
    except TreeTooLargeError:
        return TOO_LARGE
    if path.is_file():
        return {file: get_file_state(str(file)) for file in files}
    # Hashing a directory is left to the cache, which remembers digests. A hard link changes ctime.
    return {file: (get_signature(file) or ())[1:] for file in files}
