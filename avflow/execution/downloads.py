"""Prefetch a batch's remote files, and delete each copy after its last use."""

import math
import os
import posixpath
import shutil
import tempfile
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from ..cache.dependencies import Dependency, describe_remote_file
from ..cache.records import PATH_KINDS, CallRecord
from ..storage.files import FileInfo, compute_md5, is_disk_full
from ..storage.remote import RemoteStorage, StorageError, UnreadableObjectError
from ..support.errors import AvflowError
from .batches import Batch
from .fields import FILE_FIELD_TYPES

MAX_PREFETCH_COUNT = 12
MAX_PREFETCH_BYTES = 1 << 30


class _Download(NamedTuple):
    """`path` repeats the URL's directories below the temporary directory `root`."""

    version: FileInfo
    root: Path
    path: Path
    future: Future[None]


class _Sibling(NamedTuple):
    """A remote file that no field names, but that a node looked for beside its input."""

    url: str
    version: FileInfo
    path: Path


class SiblingNeededError(Exception):
    """The call did not find `siblings`, so it must be repeated after `fetch_siblings`."""

    def __init__(self, siblings: list[_Sibling]) -> None:
        super().__init__(siblings)
        self.siblings = siblings


class Downloads:
    """The local copies of one batch's remote files."""

    def __init__(self, batch: Batch) -> None:
        self._last_item_indices: dict[str, int] = {}
        self._queue: deque[tuple[str, FileInfo]] = deque()
        self._downloads: dict[str, _Download] = {}
        self._siblings: dict[Path, _Sibling] = {}
        self._unread_siblings: dict[Path, _Sibling] = {}
        self._executor: ThreadPoolExecutor | None = None
        file_columns = [
            references
            for work in batch.chain
            for references in work.references.values()
            if isinstance(next(filter(None, references), None), FILE_FIELD_TYPES)
        ]
        for item_index, fields in enumerate(zip(*file_columns, strict=True)):
            for field in fields:
                if field and isinstance(field.version, FileInfo):
                    if field.path not in self._last_item_indices:
                        self._queue.append((field.path, field.version))
                    self._last_item_indices[field.path] = item_index

    @property
    def has_files(self) -> bool:
        return bool(self._downloads)

    def fetch(self, url: str, version: FileInfo) -> Path:
        """Wait for the copy of `url`, and prefetch the next files.

        Raises:
            AvflowError: If the object is missing, unreadable, or no longer has `version`.
            StorageError: If the store is unreachable, or the local disk is full.
        """
        if url not in self._downloads:
            self._start_download(url, version)
        self._prefetch()
        download = self._downloads[url]
        download.future.result()
        return download.path

    def find_origin(self, path: Path) -> tuple[str, FileInfo] | None:
        """Return the URL and the version that `path` is a copy of, if it is one."""
        for url, download in self._downloads.items():
            if download.path == path:
                return url, download.version
        return None

    def restore_urls(self, message: str) -> str:
        """Return `message` with each copy's path replaced by its URL."""
        for url, download in self._downloads.items():
            message = message.replace(str(download.path), url)
        return message

    def discard_input_reads(self, call: CallRecord) -> None:
        """Remove the call's reads of the copies, which its key covers, and of their parents."""
        for kind, name in list(call.reads):
            path = Path(name)
            origin = self._find_download(path) if kind in PATH_KINDS else None
            if origin is None:
                continue
            _, download = origin
            if path == download.path or (kind == "file" and download.path.is_relative_to(path)):
                del call.reads[kind, name]

    def resolve_sibling_reads(self, call: CallRecord) -> list[Dependency]:
        """Replace the reads that `discard_input_reads` left by dependencies on remote files.

        Raises:
            SiblingNeededError: If the node looked for files that only the store has.
            AvflowError: If it listed a copy's directory, or memoized that a sibling is absent.
        """
        unread_siblings = self._unread_siblings
        self._unread_siblings = {}
        dependencies = []
        needed_siblings = []
        for kind, name in list(call.reads):
            path = Path(name)
            origin = self._find_download(path) if kind in PATH_KINDS else None
            if origin is None:
                continue
            del call.reads[kind, name]
            input_url, download = origin
            url = _join_url(input_url, os.path.relpath(path, download.path))
            if download.path.is_relative_to(path) or kind == "listing":
                raise _explain_invisible_file(url)
            unread_siblings.pop(path, None)
            version = self._siblings[path].version if path in self._siblings else _read_version(url)
            if version and path not in self._siblings:
                needed_siblings.append(_Sibling(url, version, path))
            dependencies.append(Dependency("url", url, describe_remote_file(version)))
        for sibling in unread_siblings.values():
            raise _explain_invisible_file(sibling.url)
        if needed_siblings:
            raise SiblingNeededError(needed_siblings)
        return dependencies

    def fetch_siblings(self, siblings: list[_Sibling]) -> None:
        """Download `siblings`, which the next call must then read."""
        for sibling in siblings:
            _download_file(sibling.url, sibling.version, sibling.path)
            self._siblings[sibling.path] = sibling
        self._unread_siblings = {sibling.path: sibling for sibling in siblings}

    def release_files(self, next_item_index: float) -> None:
        """Delete the copies that no item from `next_item_index` on needs."""
        if not self._downloads and not self._queue:
            return
        for url in list(self._downloads):
            if self._last_item_indices.get(url, -1) < next_item_index:
                download = self._downloads.pop(url)
                if not download.future.cancel():
                    download.future.exception()  # Waits for it.
                shutil.rmtree(download.root, ignore_errors=True)
        while self._queue and self._last_item_indices[self._queue[0][0]] < next_item_index:
            self._queue.popleft()

    def close(self) -> None:
        self.release_files(math.inf)
        if self._executor:
            self._executor.shutdown()

    def _find_download(self, path: Path) -> tuple[str, _Download] | None:
        for url, download in self._downloads.items():
            if path.is_relative_to(download.root):
                return url, download
        return None

    def _prefetch(self) -> None:
        while self._queue and len(self._downloads) < MAX_PREFETCH_COUNT:
            total_bytes = sum(download.version.size for download in self._downloads.values())
            if total_bytes >= MAX_PREFETCH_BYTES:
                break
            url, version = self._queue.popleft()
            if url not in self._downloads:
                self._start_download(url, version)

    def _start_download(self, url: str, version: FileInfo) -> None:
        try:
            root = Path(tempfile.mkdtemp(prefix="avflow-")).resolve()
        except OSError as error:
            raise _explain_local_error(error) from error
        path = root.joinpath(*map(_to_local_name, url.partition("://")[2].split("/")))
        self._executor = self._executor or ThreadPoolExecutor(MAX_PREFETCH_COUNT)
        future = self._executor.submit(_download_file, url, version, path)
        self._downloads[url] = _Download(version, root, path, future)


def _to_local_name(component: str) -> str:
    """Return a URL's path component as a file name that stays within its directory."""
    if not component.strip("."):
        return "_"
    if os.name == "nt":
        return component.replace("\\", "_").replace(":", "_")
    return component


def _join_url(url: str, relative_path: str) -> str:
    scheme, _, address = url.partition("://")
    joined = posixpath.join(address, Path(relative_path).as_posix())
    return f"{scheme}://{posixpath.normpath(joined)}"


def _read_version(url: str) -> FileInfo | None:
    try:
        return RemoteStorage(url, assume_reachable=True).read_file_info()
    except UnreadableObjectError as error:
        raise AvflowError(str(error)) from None


def _explain_invisible_file(url: str) -> AvflowError:
    return AvflowError(
        f"the node needs {url}, which a worker cannot download for it; add it to the corpus as a "
        "column, and take it as a Path"
    )


def _download_file(url: str, version: FileInfo, path: Path) -> None:
    remote_file = RemoteStorage(url, assume_reachable=True)
    try:
        remote_file.download("", path)
        # Most ETags are the content's MD5, which saves a second request.
        is_unchanged = (
            compute_md5(path) == version.version or remote_file.read_file_info() == version
        )
    except FileNotFoundError:
        raise AvflowError(f"{url}: no such file") from None
    except UnreadableObjectError as error:
        raise AvflowError(str(error)) from None
    except OSError as error:
        if is_disk_full(error):
            raise _explain_local_error(error) from error
        raise
    if not is_unchanged:
        raise AvflowError(f"{url} changed during the run")


def _explain_local_error(error: OSError) -> StorageError:
    return StorageError(
        f"cannot download to the temporary directory: {error.strerror}. Finished work is kept; "
        "free some space or set TMPDIR, and run again"
    )
