"""Identify the content of local files, and list the files that a path covers."""

import hashlib
import os
import stat
import time
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from ..storage.records import CACHE_SUBDIRECTORY, RUN_RECORD
from .packs import KEY_SIZE, Key

# A file can change twice within one tick of the file system's clock. Some file systems round
# timestamps to two seconds.
CLOCK_TICK_NS = 50_000_000
COARSE_CLOCK_TICK_NS = 2_000_000_000
# A larger file is hashed only where the cache can remember its digest.
MAX_EAGER_HASH_BYTES = 16 << 20
# SQLite creates and deletes these on reading. `-wal` counts when it holds data.
SQLITE_SUFFIXES = ("-shm", "-journal")

# Bound before `intercept_reads` can wrap them, because they run for every input of every call.
_stat, _lstat = os.stat, os.lstat

# ctime in ns, mtime in ns and size. An equal signature implies equal content, but not the reverse.
type Signature = tuple[int, int, int]
# A signature, with the digest that the content had at that time if it is known.
type FileVersion = tuple[Signature | None, Key | None]


class TreeTooLargeError(OSError):
    """A directory holds more files than `list_covered_files` was allowed to list."""


class FileState(NamedTuple):
    """What `stat` and `open` would find at a path."""

    signature: Signature | None = None
    """None unless the path is a regular file."""
    digest: Key | None = None
    """None for a file that is unreadable or larger than `MAX_EAGER_HASH_BYTES`."""
    is_directory: bool = False
    link_target: str = ""

    def has_same_content(self, other: FileState) -> bool:
        if self.digest is None:
            return self == other
        return (self.digest, self.link_target) == (other.digest, other.link_target)


def to_signature(status: os.stat_result) -> Signature:
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size


def get_signature(path: str | Path) -> Signature | None:
    """Return None if `path` does not exist."""
    try:
        return to_signature(_stat(path))
    except OSError, ValueError:
        return None


def to_absolute_name(path: str | Path) -> str:
    """Return `path` as the tracer names it: absolute and normalized, with links unresolved."""
    return os.path.abspath(path)  # noqa: PTH100


def is_settled(signature: Signature, now_ns: int) -> bool:
    """Return whether any later write to the file must change `signature`."""
    changed_ns = max(signature[:2])
    tick_ns = CLOCK_TICK_NS if changed_ns % 1_000_000 else COARSE_CLOCK_TICK_NS
    return changed_ns < now_ns - tick_ns


def hash_file(path: str) -> Key | None:
    """Return None if `path` cannot be read."""
    hasher = hashlib.sha256()
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            while block := file.read(1 << 16):
                hasher.update(block)
    except OSError:
        return None
    return hasher.digest()[:KEY_SIZE]


@lru_cache(maxsize=4096)
def _hash_settled_file(path: str, signature: Signature) -> Key | None:
    return hash_file(path)


def get_file_state(path: str) -> FileState:
    link_target = ""
    try:
        status = _lstat(path)
        if stat.S_ISLNK(status.st_mode):
            link_target = os.readlink(path)  # noqa: PTH115
            status = _stat(path)
    except OSError, ValueError:
        return FileState(link_target=link_target)
    if not stat.S_ISREG(status.st_mode):
        return FileState(is_directory=stat.S_ISDIR(status.st_mode), link_target=link_target)
    signature = to_signature(status)
    if status.st_size > MAX_EAGER_HASH_BYTES:
        digest = None
    elif is_settled(signature, time.time_ns()):
        digest = _hash_settled_file(path, signature)
    else:
        digest = hash_file(path)
    return FileState(signature, digest, link_target=link_target)


def list_files(directory: Path) -> list[Path]:
    """List every file under `directory`, following links. A regular file gives an empty list."""
    return list(_walk_files(directory))


def list_covered_files(path: Path, max_file_count: int | None = None) -> list[Path]:
    """List the files that code may read when it is given `path`.

    A directory covers every file under it. A file covers itself and the files that extend its
    name, as `net.onnx.data` extends `net.onnx`.

    Raises:
        TreeTooLargeError: If a directory holds more than `max_file_count` files.
    """
    if path.is_file():
        return [path, *_find_sidecar_files(path)]
    if max_file_count is None:
        return list_files(path)
    files = list(islice(_walk_files(path), max_file_count + 1))
    if len(files) > max_file_count:
        raise TreeTooLargeError(f"{path} holds more than {max_file_count} files")
    return files


def _walk_files(root: Path) -> Iterator[Path]:
    visited: set[Path] = set()
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        real_path = Path(directory).resolve()
        # Each run rewrites its results directory, which would make every next run recompute.
        is_results = bool(visited) and RUN_RECORD in names and ".avflow-outputs" in subdirectories
        if (
            is_results
            or real_path in visited
            or real_path.name in ("__pycache__", CACHE_SUBDIRECTORY)
        ):
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories.sort()
        for name in sorted(names):
            yield Path(directory, name)


def _find_sidecar_files(path: Path) -> Iterator[Path]:
    signature = get_signature(path.parent)
    try:
        if signature and is_settled(signature, time.time_ns()):
            names = _list_settled_directory(path.parent.absolute(), signature)
        else:
            names = _list_settled_directory.__wrapped__(path.parent, signature)
    except OSError:
        return
    later_names = (names[index] for index in range(bisect_right(names, path.name), len(names)))
    for name in takewhile(lambda name: name.startswith(path.name), later_names):
        sidecar = path.with_name(name)
        if name[len(path.name)].isalnum() or name.endswith(SQLITE_SUFFIXES):
            continue
        if sidecar.is_file() and sidecar.stat().st_size:
            yield sidecar


@lru_cache(maxsize=16)
def _list_settled_directory(directory: Path, signature: Signature | None) -> list[str]:
    return sorted(os.listdir(directory))  # noqa: PTH208
