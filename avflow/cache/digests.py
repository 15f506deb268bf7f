"""Digests of values, and of local and remote files."""

import hashlib
import json
import os
import posixpath
import stat
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..storage.files import FileInfo
from ..storage.locations import is_url
from ..storage.remote import RemoteStorage, UnreadableObjectError
from ..support.threads import map_concurrently
from .files import FileVersion, hash_file, is_settled, list_covered_files, to_signature
from .packs import KEY_SIZE, Key
from .store import Cache, MissingResultError

# Files in more remote directories than this are found by one recursive listing.
MAX_LISTING_COUNT = 16
SHARED_NAMESPACE = "files"


def hash_bytes(data: bytes) -> Key:
    return hashlib.blake2b(data, digest_size=KEY_SIZE).digest()


def hash_json(value: Any) -> Key:
    return hash_bytes(json.dumps(value, sort_keys=True).encode())


def _request_file_info(url: str) -> FileInfo | None:
    """An unreadable file gets a version that matches no result, so only its own item fails."""
    try:
        return RemoteStorage(url).read_file_info()
    except UnreadableObjectError:
        return FileInfo(0, os.urandom(8).hex())


class FileDigests:
    """Digests of file contents. The cache remembers each by the file's signature and inode.

    Attributes:
        remote_infos: The remote files that listings have shown, by URL.
        used_keys: The cache entries that were consulted, by namespace, so that `gc` keeps them.
        identities: The device and inode of every local file, so that no output replaces one.
    """

    def __init__(
        self, cache: Cache, hash_files: Callable[[list[str]], Iterable[Key | None]] | None = None
    ) -> None:
        self._cache = cache
        self._hash_files = hash_files or (lambda paths: map(hash_file, paths))
        self._indexes: dict[str, dict[Key, int]] = {}
        self.remote_infos: dict[str, FileInfo] = {}
        self.used_keys: dict[str, list[Key]] = {}
        self.identities: set[tuple[int, int]] = set()

    def hash_corpus_files(
        self, paths: Sequence[str], root: Path
    ) -> tuple[list[Key | None], Sequence[FileVersion | FileInfo | None]]:
        """Return each file's digest, or None if it is unreadable, and each file's version."""
        urls = {path for path in paths if "://" in path and is_url(path)}
        # The segments of one recording repeat its path.
        local_paths = [path for path in dict.fromkeys(paths) if path not in urls]
        versions = self._get_versions(local_paths, f"files-{hash_bytes(os.fsencode(root)).hex()}")
        self.commit()
        if len(local_paths) == len(paths):
            return [digest for _, digest in versions], versions
        self._list_remote_files(urls - self.remote_infos.keys())
        local_versions = dict(zip(local_paths, versions, strict=True))
        digests: list[Key | None] = []
        all_versions: list[FileVersion | FileInfo | None] = []
        for path in paths:
            if path in urls:
                entry = self.remote_infos.get(path)
                digests.append(hash_json(entry) if entry else None)
                all_versions.append(entry)
            else:
                digests.append(local_versions[path][1])
                all_versions.append(local_versions[path])
        return digests, all_versions

    def get_version(self, path: str) -> FileVersion:
        """Return the version of one local file or directory. `commit` remembers it."""
        return self._get_versions([path], SHARED_NAMESPACE)[0]

    def hash_covered_files(
        self, path: Path, max_file_count: int | None = None, namespace: str = SHARED_NAMESPACE
    ) -> Key:
        """Return one digest of the names and contents of the files that `path` covers."""
        files = list_covered_files(path, max_file_count)
        versions = self._get_versions([str(file) for file in files], namespace)
        names = [os.path.relpath(file, path) for file in files]
        return hash_bytes(hash_json(names) + b"".join(digest or b"" for _, digest in versions))

    def commit(self) -> None:
        with suppress(OSError):  # The cache may be read-only.
            self._cache.commit()

    def _list_remote_files(self, urls: set[str]) -> None:
        """A listing gives the versions of many files, with no request for each."""
        http_urls = [url for url in urls if RemoteStorage(url).is_http]
        infos = map_concurrently(_request_file_info, http_urls)
        self.remote_infos |= {url: info for url, info in zip(http_urls, infos, strict=True) if info}
        directories_by_store: dict[str, list[str]] = {}
        for directory in {url.rpartition("/")[0] for url in urls.difference(http_urls)}:
            store = "/".join(directory.split("/")[:3])
            directories_by_store.setdefault(store, []).append(directory)
        for directories in directories_by_store.values():
            if len(directories) > MAX_LISTING_COUNT:
                scheme = directories[0].partition("://")[0]
                common_path = posixpath.commonpath([url.partition("://")[2] for url in directories])
                directories = [f"{scheme}://{common_path}"]
                listings = [RemoteStorage(directories[0]).list_files_recursively()]
            else:
                listings = map_concurrently(
                    lambda directory: RemoteStorage(directory).list_files(""), directories
                )
            for directory, entries in zip(directories, listings, strict=True):
                self.remote_infos |= {
                    f"{directory}/{name}": entry for name, entry in entries.items()
                }

    def _get_versions(self, paths: Sequence[str], namespace_name: str) -> list[FileVersion]:
        namespace = self._cache.get_namespace(namespace_name)
        used_keys = self.used_keys.setdefault(namespace_name, [])
        if len(paths) > 1 or namespace_name not in self._indexes:
            self._indexes[namespace_name] = namespace.refresh()
        index = self._indexes[namespace_name]
        now_ns = time.time_ns()
        versions: list[Any] = []
        unhashed: list[tuple[int, Key]] = []
        for path in paths:
            try:
                status = os.stat(path)  # noqa: PTH116
            except OSError, ValueError:
                versions.append((None, None))
                continue
            signature = to_signature(status)
            self.identities.add((status.st_dev, status.st_ino))
            if stat.S_ISDIR(status.st_mode):
                tree_digest = self.hash_covered_files(Path(path), namespace=namespace_name)
                versions.append((signature, tree_digest))
                continue
            key = hash_bytes(b"%d %d %d %d %b" % (*signature, status.st_ino, os.fsencode(path)))
            used_keys.append(key)
            try:
                digest = namespace.read(key) if key in index else None
            except MissingResultError:
                digest, index = None, namespace.refresh()
            if digest is None and stat.S_ISREG(status.st_mode):
                unhashed.append((len(versions), key))
            versions.append((signature, digest))
        digests = self._hash_files([paths[path_index] for path_index, _ in unhashed])
        for (path_index, key), digest in zip(unhashed, digests, strict=True):
            signature = versions[path_index][0]
            versions[path_index] = signature, digest
            if digest and is_settled(signature, now_ns):
                try:  # noqa: SIM105  (`suppress` is slow, and this runs for every file)
                    self._cache.add(namespace_name, key, digest)
                except OSError:
                    pass
        return versions
