"""Delete from a cache whatever the last run of each graph on each corpus did not use."""

import shutil
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..cache.packs import KEY_SIZE, Key, parse_index, read_index, split_keys
from ..cache.store import (
    CATALOG_SUFFIX,
    CHECKPOINTS_DIRECTORY,
    NAMESPACES_DIRECTORY,
    PACK_SUFFIX,
    TEMPORARY_SUFFIX,
    TRACES,
    Cache,
    MissingResultError,
    Namespace,
    get_notes_namespace,
)
from ..cache.traces import walk_traces
from ..plugin.codec import Serializer
from ..plugin.registry import Registry
from ..storage.remote import RemoteStorage
from ..support.errors import UsageError
from .history import list_usage_records, read_usage_record

# An older temporary pack belongs to no running batch.
MAX_TEMPORARY_AGE_SECONDS = 3600


class _Usage(NamedTuple):
    """The keys that one run used in a namespace, and the traces that it found outdated."""

    keys: set[Key]
    outdated_traces: set[Key]


def collect_garbage(location: Path | str, *, everything: bool = False) -> int:
    """Return the number of bytes freed. Only avflow's subdirectory of `location` is modified.

    Args:
        location: The cache's directory or URL.
        everything: Delete the used results too.

    Raises:
        UsageError: If `location` is an existing path without a cache.
    """
    cache = Cache(location)
    is_local = not cache.storage.is_remote
    if is_local and Path(location).exists() and not cache.directory.is_dir():
        raise UsageError(f"{location}: this is no avflow cache, so nothing was deleted")
    initial_size = _measure_size(cache)
    usages = _read_usages(cache, everything=everything)

    referenced_traces: set[Key] = set()
    for name in cache.list_namespaces():
        if name != TRACES:
            kept_names = _sweep(cache, cache.get_namespace(name), partial(_is_used, usages[name]))
            referenced_traces.update(kept[KEY_SIZE:] for kept in kept_names if len(kept) > KEY_SIZE)
    live_traces = {trace for trace, _ in walk_traces(cache, referenced_traces)}
    _sweep(cache, cache.get_namespace(TRACES), live_traces.__contains__)

    if is_local:
        live_keys: set[Key] = set()
        for namespace_usages in usages.values():
            live_keys.update(*(usage.keys for usage in namespace_usages))
        _remove_leftovers(cache.directory, live_keys, everything=everything)
    return initial_size - _measure_size(cache)


def _read_usages(cache: Cache, *, everything: bool) -> dict[str, list[_Usage]]:
    """Return the usages by namespace, and delete the records that are corrupt or unwanted."""
    serializer = Serializer(Registry())
    usages: dict[str, list[_Usage]] = defaultdict(list)
    for record_name in list_usage_records(cache):
        record = None if everything else read_usage_record(cache, record_name, serializer)
        if record is None:
            cache.storage.delete(record_name)
            continue
        outdated_traces = set(split_keys(record["outdated"]))
        for namespace, joined_keys in record["live"].items():
            usages[namespace].append(_Usage(set(split_keys(joined_keys)), outdated_traces))
            usages[get_notes_namespace(namespace)] = usages[namespace]
    return usages


def _is_used(usages: list[_Usage], result_name: Key) -> bool:
    key, trace = result_name[:KEY_SIZE], result_name[KEY_SIZE:]
    return any(key in usage.keys and trace not in usage.outdated_traces for usage in usages)


def _sweep(cache: Cache, namespace: Namespace, is_live: Callable[[Key], bool]) -> set[Key]:
    """Delete each pack that holds garbage, after copying its live results to a new one.

    Returns:
        The names of the remaining results.
    """
    storage = cache.storage
    files = storage.list_files(namespace.directory)
    obsolete_files = []
    retained_names: set[Key] = set()
    repacked_names: set[Key] = set()
    for file_name in sorted(name for name in files if name.endswith(PACK_SUFFIX)):
        index = read_index(storage, f"{namespace.directory}/{file_name}", files[file_name].size)
        names = parse_index(index)[0] if index else []
        live_names = [name for name in names if name not in retained_names and is_live(name)]
        if live_names and len(live_names) == len(names):
            retained_names.update(live_names)
        else:
            repacked_names.update(live_names)
            obsolete_files.append(file_name)
    for name in repacked_names - retained_names:
        with suppress(MissingResultError):
            cache.add(namespace.name, name, namespace.read(name))
    cache.commit()
    namespace.clear_index()
    if obsolete_files:
        obsolete_files += [name for name in files if name.endswith(CATALOG_SUFFIX)]
    for file_name in obsolete_files:
        storage.delete(f"{namespace.directory}/{file_name}")
    return retained_names | repacked_names


def _remove_leftovers(directory: Path, live_keys: set[Key], *, everything: bool) -> None:
    """Remove unused checkpoints, abandoned temporary packs and empty namespaces."""
    live_names = {key.hex() for key in live_keys}
    for checkpoint in directory.glob(f"{CHECKPOINTS_DIRECTORY}/*/"):
        if checkpoint.name not in live_names:
            shutil.rmtree(checkpoint, ignore_errors=True)
    for path in directory.glob(f"{NAMESPACES_DIRECTORY}/*/*{TEMPORARY_SUFFIX}"):
        with suppress(FileNotFoundError):
            if everything or time.time() - path.stat().st_mtime > MAX_TEMPORARY_AGE_SECONDS:
                path.unlink()
    for namespace_directory in directory.glob(f"{NAMESPACES_DIRECTORY}/*/"):
        with suppress(OSError):  # It is not empty.
            namespace_directory.rmdir()


def _measure_size(cache: Cache) -> int:
    if isinstance(cache.storage, RemoteStorage):
        return sum(info.size for info in cache.storage.list_files_recursively().values())
    size_bytes = 0
    for path in cache.directory.rglob("*.*"):
        with suppress(FileNotFoundError):
            size_bytes += path.stat().st_size
    return size_bytes
