"""The cache: immutable packs of results, each written atomically, with no locks.

A namespace is the directory of one node with one set of parameters. A key can have several versions
there, each with its trace.
"""

import json
import os
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..storage.backends import Storage, open_storage
from ..storage.files import get_user_cache_directory
from ..storage.local import LocalStorage
from ..storage.records import CACHE_SUBDIRECTORY
from ..storage.remote import StorageError, UnreadableObjectError
from ..support.threads import map_concurrently
from .packs import ENTRY, KEY_SIZE, Key, PackWriter, parse_index, read_index

TRACES = "traces"
NOTES_SUFFIX = "-notes"
NAMESPACES_DIRECTORY = "shelves"
CHECKPOINTS_DIRECTORY = "checkpoints"
# The local namespace in which a remote cache's packs are written before their upload.
UPLOADS_NAMESPACE = "uploads"
PACK_SUFFIX = ".pack"
TEMPORARY_SUFFIX = ".draft"
CATALOG_SUFFIX = ".catalogue"
# A remote namespace with this many new packs gets a catalog of their indexes.
MIN_CATALOG_PACK_COUNT = 4
# A trace and its parents lie in different packs, and reopening a remote one costs a request.
MAX_OPEN_TRACE_PACK_COUNT = 8

# The size in bytes of some packs, by namespace and then by file name.
type PackSizes = dict[str, dict[str, int]]


def get_notes_namespace(namespace: str) -> str:
    """Return the namespace that holds the notes of `namespace`'s results, under the same names."""
    return namespace + NOTES_SUFFIX


class MissingResultError(Exception):
    """A result is missing or corrupt. Its pack has been deleted, so it can be recomputed."""


class Namespace:
    """Reads one namespace. A result with a trace is visible if it is of `run_id`, or is valid.

    Attributes:
        expected_packs: The sizes of the packs to search before listing the directory.
        traces: The trace of the visible version, for each key that has one.
        outdated_traces: The trace of an invalid version, for each key that has one.
    """

    def __init__(
        self, storage: Storage, name: str, run_id: str, is_trace_valid: Callable[[Key], bool]
    ) -> None:
        self.name = name
        self.directory = f"{NAMESPACES_DIRECTORY}/{name}"
        self.expected_packs: dict[str, int] = {}
        self._storage = storage
        self._run_id = run_id
        self._is_trace_valid = is_trace_valid
        self._open_packs: dict[int, Any] = {}
        self._max_open_pack_count = MAX_OPEN_TRACE_PACK_COUNT if name == TRACES else 1
        self.clear_index()

    def clear_index(self) -> None:
        """Make the next access list the directory again."""
        self.close()
        self.traces: dict[Key, Key] = {}
        self.outdated_traces: dict[Key, Key] = {}
        self._pack_names: list[str] = []
        self._pack_sizes: dict[str, int] = {}
        self._pack_entries: list[bytes] = []
        # The entries of all packs are numbered consecutively.
        self._first_entry_indices = [0]
        self._entry_indices: dict[Key, int] = {}

    def close(self) -> None:
        while self._open_packs:
            self._open_packs.popitem()[1].close()

    def refresh(self, prefix: str = "") -> dict[Key, int]:
        """Load any new packs whose names start with `prefix`. Returns all names and valid keys."""
        files = self._storage.list_files(self.directory, prefix)
        pack_sizes = {name: info.size for name, info in files.items() if name.endswith(PACK_SUFFIX)}
        cataloged_indexes: dict[str, bytes] = {}
        if pack_sizes.keys() - self._pack_sizes.keys():
            for name in files:
                if name.endswith(CATALOG_SUFFIX):
                    cataloged_indexes |= self._read_catalog(name)
        new_indexes = self._load_packs(pack_sizes, cataloged_indexes)
        if self._storage.is_remote and len(new_indexes) >= MIN_CATALOG_PACK_COUNT and not prefix:
            self._write_catalog(new_indexes)
        return self._entry_indices

    def find_packs(self, result_names: Iterable[Key]) -> dict[str, int]:
        """Return the sizes of the loaded packs that hold any of `result_names`."""
        pack_sizes = {}
        for name in result_names:
            if name in self._entry_indices:
                pack_name = self._pack_names[self._find_pack_index(self._entry_indices[name])]
                pack_sizes[pack_name] = self._pack_sizes[pack_name]
        return pack_sizes

    def get_size(self, name: Key) -> int:
        """Return the size of a payload in bytes, or 0 if no loaded pack holds it."""
        return self._get_entry(name)[2] if name in self._entry_indices else 0

    def read(self, name: Key) -> bytes:
        """Return the payload of a key, or of a key with a trace, or raise `MissingResultError`."""
        if name not in self._entry_indices:
            self._load_packs(self.expected_packs, {})
            self.expected_packs = {}
            if name not in self._entry_indices and name not in self.refresh():
                raise MissingResultError(self.directory)
        pack_index, offset, length, checksum = self._get_entry(name)
        with suppress(FileNotFoundError, UnreadableObjectError):
            file = self._open_pack(pack_index)
            file.seek(offset)
            payload = file.read(length)
            if zlib.crc32(payload) == checksum:
                return payload
        pack_path = self._get_pack_path(pack_index)
        self.clear_index()
        self._storage.delete(pack_path)
        raise MissingResultError(pack_path)

    def _get_entry(self, name: Key) -> tuple[int, ...]:
        """Return the index of a payload's pack, and its offset, length and checksum."""
        entry_index = self._entry_indices[name]
        pack_index = self._find_pack_index(entry_index)
        entry_offset = (entry_index - self._first_entry_indices[pack_index]) * ENTRY.size
        return pack_index, *ENTRY.unpack_from(self._pack_entries[pack_index], entry_offset)

    def _open_pack(self, pack_index: int) -> Any:
        if pack_index not in self._open_packs:
            if len(self._open_packs) >= self._max_open_pack_count:
                self._open_packs.pop(next(iter(self._open_packs))).close()
            self._open_packs[pack_index] = self._storage.open(self._get_pack_path(pack_index))
        return self._open_packs[pack_index]

    def _find_pack_index(self, entry_index: int) -> int:
        return bisect_right(self._first_entry_indices, entry_index) - 1

    def _get_pack_path(self, pack_index: int) -> str:
        return f"{self.directory}/{self._pack_names[pack_index]}"

    def _read_catalog(self, name: str) -> dict[str, bytes]:
        with suppress(FileNotFoundError, UnreadableObjectError, zlib.error):
            indexes = json.loads(zlib.decompress(self._storage.read(f"{self.directory}/{name}")))
            return {pack_name: bytes.fromhex(index) for pack_name, index in indexes.items()}
        return {}

    def _write_catalog(self, indexes: Mapping[str, bytes]) -> None:
        content = json.dumps({name: index.hex() for name, index in indexes.items()}).encode()
        name = f"{self.directory}/{os.urandom(8).hex()}{CATALOG_SUFFIX}"
        with suppress(StorageError):  # The cache may be read-only.
            self._storage.write(name, zlib.compress(content, 1))

    def _load_packs(
        self, pack_sizes: Mapping[str, int], cataloged_indexes: Mapping[str, bytes]
    ) -> dict[str, bytes]:
        """Add the new packs and delete corrupt ones. Returns the indexes that it had to read."""

        def read_pack_index(name: str) -> bytes:
            return read_index(self._storage, f"{self.directory}/{name}", pack_sizes[name])

        new_names = sorted(pack_sizes.keys() - self._pack_sizes.keys())
        unread_names = [name for name in new_names if name not in cataloged_indexes]
        map_function: Any = map_concurrently if self._storage.is_remote else map
        indexes = dict(zip(unread_names, map_function(read_pack_index, unread_names), strict=True))
        for name in new_names:
            index = cataloged_indexes.get(name) or indexes[name]
            if index:
                self._add_pack(name, pack_sizes[name], index)
            else:
                self._storage.delete(f"{self.directory}/{name}")
        return {name: index for name, index in indexes.items() if index}

    def _add_pack(self, pack_name: str, size_bytes: int, index: bytes) -> None:
        names, entries = parse_index(index)
        start = self._first_entry_indices[-1]
        self._entry_indices.update(zip(names, range(start, start + len(names)), strict=True))
        self._first_entry_indices.append(start + len(names))
        self._pack_names.append(pack_name)
        self._pack_sizes[pack_name] = size_bytes
        self._pack_entries.append(entries)
        if max(map(len, names), default=0) <= KEY_SIZE:
            return
        is_from_this_run = pack_name.startswith(self._run_id)
        for name in names:
            key, trace = name[:KEY_SIZE], name[KEY_SIZE:]
            if trace and (is_from_this_run or self._is_trace_valid(trace)):
                self._entry_indices[key] = self._entry_indices[name]
                self.traces[key] = trace
            elif trace:
                self.outdated_traces[key] = trace


class Cache:
    """A connection to a cache. It is not thread-safe.

    Args:
        location: A directory or a URL.
        run_id: Shared by a driver and its workers; by default a new one.
        assume_reachable: Retry even the first request to a store.

    Attributes:
        local: The cache for temporary files, checkpoints and the digests of local files.
        pack_prefix: What the names of new packs start with.
    """

    def __init__(
        self, location: Path | str, run_id: str | None = None, *, assume_reachable: bool = False
    ) -> None:
        self.location = location
        self.storage = open_storage(location, CACHE_SUBDIRECTORY, assume_reachable=assume_reachable)
        self.run_id = run_id or os.urandom(8).hex()
        self.local: Cache = self
        if self.storage.is_remote:
            self.local = Cache(get_user_cache_directory(), self.run_id)
        self.pack_prefix = f"{self.run_id}-"
        self.is_trace_valid: Callable[[Key], bool] = lambda _: False
        self._namespaces: dict[str, Namespace] = {}
        self._writers: dict[str, PackWriter] = {}

    @property
    def directory(self) -> Path:
        """The root of `local`."""
        assert isinstance(self.local.storage, LocalStorage)
        return self.local.storage.root

    def create(self) -> None:
        if not self.directory.exists():
            self.directory.mkdir(parents=True, exist_ok=True)
            (self.directory / ".gitignore").write_text("*\n")

    def get_namespace(self, name: str) -> Namespace:
        if name not in self._namespaces:
            # The lambda sees a later assignment to `is_trace_valid`.
            self._namespaces[name] = Namespace(
                self.storage, name, self.run_id, lambda trace: self.is_trace_valid(trace)
            )
        return self._namespaces[name]

    def list_namespaces(self) -> list[str]:
        return self.storage.list_directories(NAMESPACES_DIRECTORY)

    def get_checkpoint_directory(self, key: Key) -> Path:
        return self.directory / CHECKPOINTS_DIRECTORY / key.hex()

    def add(self, namespace: str, name: Key, payload: bytes) -> None:
        """Append a result to a temporary pack. It is not readable until `commit`."""
        if namespace not in self._writers:
            local_namespace = UPLOADS_NAMESPACE if self.storage.is_remote else namespace
            file_name = f"{self.pack_prefix}{os.urandom(6).hex()}{TEMPORARY_SUFFIX}"
            path = self.directory / NAMESPACES_DIRECTORY / local_namespace / file_name
            self._writers[namespace] = PackWriter(path)
        self._writers[namespace].add(name, payload)

    def commit(self) -> PackSizes:
        """Store the temporary packs, and return their sizes."""
        writers = self._writers
        self._writers = {}
        pack_sizes: PackSizes = {}
        errors: list[OSError] = []

        def store_pack(namespace: str) -> None:
            writer = writers[namespace]
            name = writer.temporary_path.with_suffix(PACK_SUFFIX).name
            try:
                writer.finish()
                path = f"{NAMESPACES_DIRECTORY}/{namespace}/{name}"
                self.storage.put(writer.temporary_path, path)
            except OSError as error:  # The other packs must still be stored or deleted.
                errors.append(error)
            finally:
                writer.temporary_path.unlink(missing_ok=True)
            pack_sizes[namespace] = {name: writer.size}

        # Traces and notes go first, so that no result is ever visible without them.
        metadata = {name for name in writers if name == TRACES or name.endswith(NOTES_SUFFIX)}
        map_function: Any = map_concurrently if self.storage.is_remote else map
        for namespaces in (metadata, writers.keys() - metadata):
            list(map_function(store_pack, namespaces))
        if errors:
            raise errors[0]
        return pack_sizes

    def clear_indexes(self) -> None:
        for namespace in self._namespaces.values():
            namespace.clear_index()

    def close(self) -> None:
        for namespace in self._namespaces.values():
            namespace.close()
