"""Files below an fsspec URL."""

import posixpath
import re
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from ..support.errors import AvflowError, UsageError
from ..support.threads import map_concurrently
from .files import FileInfo, compute_digest, compute_md5, is_disk_full
from .workers import Workers

READ_AHEAD_BYTES = 8 << 20
RETRY_TIMEOUT_SECONDS = 120.0
RETRY_INTERVAL_SECONDS = 1.0
# A download that fails this often while the store answers other requests is of a corrupt object.
MAX_OBJECT_FAILURE_COUNT = 3
# Request Timeout and Too Many Requests. Any other client error would only be repeated.
RETRIED_CLIENT_STATUSES = (408, 429)
# The keys that identify a file's version in fsspec's details, in order of preference.
ETAG_KEYS = ("ETag", "etag")
TIMESTAMP_KEYS = ("mtime", "LastModified", "last_modified", "created")


class StorageError(AvflowError):
    """A store is unreachable. This fails the run, and is not attributed to a corpus item."""


class UnreadableObjectError(StorageError):
    """A store responds, but rejects a request or cannot deliver one object."""


class StoreMarker(NamedTuple):
    """A file as the driver sees it. A worker may have another endpoint for the same URL."""

    name: str
    info: FileInfo | None


class RemoteStorage:
    """The `name` and `directory` arguments are POSIX paths, relative to `root`.

    A failed request is retried for `RETRY_TIMEOUT_SECONDS`, but only after the store has responded
    once, so that a mistyped URL fails immediately.

    Args:
        root: A URL.
        assume_reachable: Retry the first request too.
    """

    is_remote = True

    def __init__(self, root: str, *, assume_reachable: bool = False) -> None:
        self.root = root
        self._is_reachable = assume_reachable

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteStorage, (self.root,)

    @property
    def is_http(self) -> bool:
        """A web server may have no listings, and those that it has give no size or version."""
        return self.root.startswith(("http://", "https://"))

    def list_files(self, directory: str, prefix: str = "") -> dict[str, FileInfo]:
        """Return the files directly in `directory` whose names start with `prefix`."""
        if prefix:
            pattern = f"{self._join_path(directory)}/{prefix}*"
            listing = self._request("glob", pattern, detail=True).values()
        else:
            listing = self._list_details(directory)
        return self._select_files(listing, directory)

    def list_files_recursively(self, directory: str = "") -> dict[str, FileInfo]:
        """Return every file below `directory`, by its name relative to `directory`."""
        with suppress(FileNotFoundError):
            listing = self._request("find", self._join_path(directory), detail=True).values()
            return self._select_files(listing, directory)
        return {}

    def list_directories(self, directory: str) -> list[str]:
        """Return the sorted names of the directories directly in `directory`."""
        listing = self._list_details(directory)
        paths = [details["name"] for details in listing if details["type"] == "directory"]
        return sorted(posixpath.basename(path.rstrip("/")) for path in paths)

    def list_tree(self, directory: str) -> list[str]:
        """Return the name, relative to the root, of every file below `directory`."""
        return [posixpath.join(directory, name) for name in self.list_files_recursively(directory)]

    def read_file_info(self, name: str = "") -> FileInfo | None:
        """Return None if `name`, by default the root itself, is not a file."""
        with suppress(FileNotFoundError):
            try:
                details = self._request("info", self._join_path(name))
            except StorageError:
                if not self.is_http:
                    raise
                details = {}  # The download tells a corrupt object from an unreachable server.
            if self.is_http and details.get("ETag", "W/").startswith("W/"):
                return self._hash_content(name)
            if details["type"] == "file":
                return _parse_file_info(details)
        return None

    def read_versions(self, names: Collection[str]) -> dict[str, str]:
        """Return the version of each of `names` that exists, in few requests."""
        files: dict[str, FileInfo | None] = {}
        if len(names) == 1:
            files = {name: self.read_file_info(name) for name in names}
        elif names:
            files |= self.list_files("")
            for directory in {name.partition("/")[0] for name in names if "/" in name}:
                for name, info in self.list_files_recursively(directory).items():
                    files[f"{directory}/{name}"] = info
        infos = {name: files.get(name) for name in names}
        return {name: f"{info.size} {info.version}" for name, info in infos.items() if info}

    def compute_digests(self, versions: Mapping[str, str], workers: Workers) -> dict[str, str]:
        """Download each file of `versions`, which is from `read_versions`, for its digest."""
        names = list(versions)
        if not names:
            return {}
        function = partial(self._download_digests, self.read_marker(names[0]))
        size_bytes = sum(int(version.partition(" ")[0]) for version in versions.values())
        return dict(zip(names, workers.map_batches(function, names, size_bytes), strict=True))

    def read_marker(self, name: str) -> StoreMarker:
        """Return a marker for `require_marker`, from the existing file `name`."""
        return StoreMarker(name, self.read_file_info(name))

    def require_marker(self, marker: StoreMarker) -> None:
        """Raise an `AvflowError` if `root` leads this process to another store than `marker`'s."""
        if self.read_marker(marker.name) != marker:
            raise AvflowError(f"{self.root}: '{marker.name}' changed during this command")

    def open(self, name: str) -> _RangeReader:
        def fetch_range(start: int, end: int) -> bytes:
            return self._request("cat_file", self._join_path(name), start=start, end=end)

        return _RangeReader(fetch_range)

    def read(self, name: str, start: int | None = None) -> bytes:
        """Return the content of `name` from the byte offset `start`.

        With a `start`, S3 needs one request instead of two, but the file must not be empty.
        """
        return self._request("cat_file", self._join_path(name), start=start)

    def download(self, name: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._request("get_file", self._join_path(name), str(path))

    def write(self, name: str, content: bytes) -> None:
        self._upload("pipe_file", name, self._join_path(name), content)

    def put(self, temporary_path: Path, name: str) -> None:
        """Upload the local file `temporary_path` as `name`."""
        self._upload("put_file", name, str(temporary_path), self._join_path(name))

    def delete(self, name: str) -> None:
        """Delete `name`, unless it is missing or the store rejects the request."""
        with suppress(FileNotFoundError, StorageError):
            self._request("rm_file", self._join_path(name))

    @cached_property
    def _file_system_and_root(self) -> tuple[Any, str]:
        import fsspec

        try:
            return fsspec.url_to_fs(self.root, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            hint = "; install avflow with its 's3' extra" if self.root.startswith("s3") else ""
            raise UsageError(f"{self.root}: {error}{hint}") from error

    def _join_path(self, name: str) -> str:
        _, root_path = self._file_system_and_root
        return posixpath.join(root_path, name).rstrip("/")

    def _download_digests(self, marker: StoreMarker, names: Sequence[str]) -> list[str]:
        def download_digest(name: str) -> str:
            with tempfile.TemporaryDirectory(prefix="avflow-") as directory:
                path = Path(directory, "download")
                self.download(name, path)
                return compute_digest(path)

        self.require_marker(marker)
        return map_concurrently(download_digest, names)

    def _hash_content(self, name: str) -> FileInfo:
        """Without a strong ETag only the content shows an edit: `Last-Modified` is in seconds."""
        with tempfile.TemporaryDirectory(prefix="avflow-") as directory:
            path = Path(directory, "download")
            self.download(name, path)
            return FileInfo(path.stat().st_size, compute_md5(path))

    def _request(self, method_name: str, *arguments: Any, **options: Any) -> Any:
        """Call a method of the fsspec file system, with retries.

        Raises:
            UnreadableObjectError: If the store rejects the request, or fails only on this one.
            StorageError: If the store is unreachable, or the local disk is full.
            FileNotFoundError: If the file does not exist.
        """
        file_system, _ = self._file_system_and_root
        method = getattr(file_system, method_name)
        deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
        object_failure_count = 0
        while True:
            try:
                response = method(*arguments, **options)
            except Exception as raised:  # Each store's library has its own exception types.
                error = _unwrap_http_error(raised) if self.is_http else raised
                if isinstance(error, FileNotFoundError):
                    self._is_reachable = True
                    raise
                # A query string may contain a signature.
                reason = re.sub(r"\?\S+", "", f"{type(error).__name__}: {error}")
                if is_disk_full(error):
                    message = f"{self.root}: the disk is full ({reason}); free some space"
                    raise StorageError(message) from None
                if method_name == "get_file" and not _is_rejection(error):
                    object_failure_count = object_failure_count + 1 if self._responds() else 0
                if _is_rejection(error) or object_failure_count >= MAX_OBJECT_FAILURE_COUNT:
                    message = f"{self.root}: the store rejects the request ({reason})"
                    raise UnreadableObjectError(message) from None
                if not self._is_reachable or time.monotonic() > deadline:
                    message = f"{self.root}: the store cannot be reached ({reason})"
                    raise StorageError(message) from None
                time.sleep(RETRY_INTERVAL_SECONDS)
            else:
                self._is_reachable = True
                return response

    def _responds(self) -> bool:
        """Return whether the store answers a request for a file that does not exist."""
        file_system, _ = self._file_system_and_root
        try:
            file_system.cat_file(f"{self._join_path('')}.avflow-probe")
        except Exception as error:
            if not isinstance(error, FileNotFoundError) and not _is_rejection(error):
                return False
        self._is_reachable = True
        return True

    def _upload(self, method_name: str, name: str, *arguments: Any) -> None:
        try:
            self._request(method_name, *arguments)
        except FileNotFoundError:
            # Some stores have real directories. A missing bucket is probably a typing error.
            file_system, _ = self._file_system_and_root
            if file_system.async_impl:
                raise StorageError(f"{self.root}: no such bucket") from None
            self._request("makedirs", posixpath.dirname(self._join_path(name)), exist_ok=True)
            self._request(method_name, *arguments)

    def _list_details(self, directory: str) -> list[dict[str, Any]]:
        with suppress(FileNotFoundError):
            return self._request("ls", self._join_path(directory), detail=True)
        return []

    def _select_files(
        self, listing: Iterable[dict[str, Any]], directory: str
    ) -> dict[str, FileInfo]:
        prefix = f"{self._join_path(directory)}/"
        files = {}
        for details in listing:
            path = details["name"]
            if details["type"] == "file" and path.startswith(prefix) and not path.endswith("/"):
                files[path.removeprefix(prefix)] = _parse_file_info(details)
        return files


def _unwrap_http_error(error: Exception) -> BaseException:
    """fsspec's `info` raises FileNotFoundError for every failure, even a refused connection."""
    cause = error.__cause__
    if isinstance(error, FileNotFoundError) and cause and getattr(cause, "status", 0) != 404:
        return cause
    return error


def _is_rejection(error: BaseException) -> bool:
    status = getattr(error, "status", None)
    if isinstance(status, int):
        return 400 <= status < 500 and status not in RETRIED_CLIENT_STATUSES
    return isinstance(error, PermissionError)


def _parse_file_info(details: dict[str, Any]) -> FileInfo:
    etag = next((details[key] for key in ETAG_KEYS if details.get(key)), None)
    if details["size"] is None and not etag:  # From a web server's listing.
        return FileInfo(0)
    timestamp = next((details[key] for key in TIMESTAMP_KEYS if details.get(key)), "")
    version = etag or (details["name"], timestamp)
    return FileInfo(details["size"] or 0, str(version).strip('"'))


class _RangeReader:
    """A file that reads ahead, so that a pack's small results do not cost a request each."""

    def __init__(self, fetch_range: Callable[[int, int], bytes]) -> None:
        self._fetch_range = fetch_range
        self._position = 0
        self._buffer_start = 0
        self._buffer = b""

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, length: int) -> bytes:
        """Return `length` bytes from the position of the last `seek`."""
        offset = self._position - self._buffer_start
        if not 0 <= offset <= len(self._buffer) - length:
            end = self._position + max(length, READ_AHEAD_BYTES)
            self._buffer = self._fetch_range(self._position, end)
            self._buffer_start = self._position
            offset = 0
        return self._buffer[offset : offset + length]

    def close(self) -> None:
        self._buffer = b""
