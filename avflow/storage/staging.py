"""Hold new files in a temporary directory, and then move or upload them to their destination."""

import os
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..support.errors import AvflowError
from ..support.threads import map_concurrently
from . import commit_files
from .backends import Storage
from .file_writers import (
    WriteFunction,
    WrittenFile,
    upload_files,
    write_and_discard_files,
    write_files,
)
from .files import compute_digest
from .local import LocalStorage
from .remote import RemoteStorage
from .workers import Workers


class StagingArea(ABC):
    """A command adds files and fills `retained`. `OutputDirectory` calls the rest."""

    def __init__(self, temporary_directory: Path, workers: Workers) -> None:
        self._temporary_directory = temporary_directory
        self._files_directory = temporary_directory / "files"
        self._files_directory.mkdir()
        self._workers = workers
        self.files: dict[str, str | None] = {}
        """The new files by name in the output directory, with their digests if from `add_files`."""
        self.retained: set[str] = set()
        """Files of the command's earlier output that are still part of it."""

    def add_file(self, name: Path | str) -> Path:
        """Return the temporary path to write the output file `name` to."""
        path = self._files_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        self.files[Path(name).as_posix()] = None
        return path

    def add_files[Item, Result](
        self, write: WriteFunction[Item, Result], items: Sequence[Item], size_bytes: int
    ) -> list[Result]:
        """Have the workers call `write`, and return its results. See `Workers.map_batches`."""
        results: list[Any] = []
        for file in self._write_files(write, items, size_bytes):
            if isinstance(file, Exception):
                results.append(file)
                continue
            results.append(file.result)
            if file.name:
                self.files[file.name] = file.digest
        return results

    def compute_digests(self) -> dict[str, str]:
        return {
            name: digest or compute_digest(self._files_directory / name)
            for name, digest in self.files.items()
        }

    @abstractmethod
    def _write_files(
        self, write: WriteFunction[Any, Any], items: Sequence[Any], size_bytes: int
    ) -> list[WrittenFile | Exception]: ...

    @abstractmethod
    def publish_files(self, names: Sequence[str]) -> dict[str, str]:
        """Transfer files to the destination. The last of `names` from `add_file` arrives last.

        Returns:
            The digest of each file that was written a second time for the transfer.
        """

    @abstractmethod
    def write_bytes(self, name: str, content: bytes) -> None: ...

    @abstractmethod
    def remove_files(self, names: Iterable[str]) -> None: ...


class _LocalStagingArea(StagingArea):
    """Collects the operations for `commit_files`."""

    def __init__(self, temporary_directory: Path, workers: Workers, root: Path) -> None:
        super().__init__(temporary_directory, workers)
        self._root = root
        self.operations = bytearray()

    def _write_files(
        self, write: WriteFunction[Any, Any], items: Sequence[Any], size_bytes: int
    ) -> list[WrittenFile | Exception]:
        function = partial(write_files, write, self._files_directory)
        return self._workers.map_batches(function, items, size_bytes)

    def publish_files(self, names: Sequence[str]) -> dict[str, str]:
        for name in names:
            self._add_operation(f"{self._files_directory}/{name}", name)
        return {}

    def write_bytes(self, name: str, content: bytes) -> None:
        path = self._temporary_directory / str(len(self.operations))
        path.write_bytes(content)
        self._add_operation(str(path), name)

    def remove_files(self, names: Iterable[str]) -> None:
        for name in names:
            self._add_operation("", name)

    def _add_operation(self, source: str, name: str) -> None:
        self.operations += os.fsencode(f"{source}\0{self._root}/{name}\0")


class _PendingUpload(NamedTuple):
    write: WriteFunction[Any, Any]
    items_by_name: dict[str, Any]
    size_bytes: int


class _RemoteStagingArea(StagingArea):
    """A store cannot rename, and no disk need hold all the files, so `add_files` writes twice.

    The first pass gives the names and digests. The second uploads the files that have changed.
    """

    def __init__(self, temporary_directory: Path, workers: Workers, store: RemoteStorage) -> None:
        super().__init__(temporary_directory, workers)
        self._store = store
        self._uploads: list[_PendingUpload] = []
        self._last_written_name = ""

    def _write_files(
        self, write: WriteFunction[Any, Any], items: Sequence[Any], size_bytes: int
    ) -> list[WrittenFile | Exception]:
        function = partial(write_and_discard_files, write)
        files = self._workers.map_batches(function, items, size_bytes)
        items_by_name = {}
        for item, file in zip(items, files, strict=True):
            if isinstance(file, WrittenFile) and file.name:
                items_by_name[file.name] = item
        self._uploads.append(_PendingUpload(write, items_by_name, size_bytes))
        return files

    def publish_files(self, names: Sequence[str]) -> dict[str, str]:
        digests: dict[str, str] = {}
        for write, items_by_name, size_bytes in self._uploads:
            worker_names = [name for name in names if name in items_by_name]
            if not worker_names:
                continue
            marker = self._store.read_marker(self._last_written_name)  # The output manifest.
            function = partial(upload_files, write, self._store, marker)
            named_items = [(name, items_by_name[name]) for name in worker_names]
            changed_bytes = size_bytes * len(worker_names) // len(items_by_name)
            new_digests = self._workers.map_batches(function, named_items, changed_bytes)
            digests.update(zip(worker_names, new_digests, strict=True))
        driver_names = [name for name in names if self.files[name] is None]
        for batch in (driver_names[:-1], driver_names[-1:]):
            paths = [self._files_directory / name for name in batch]
            map_concurrently(self._store.put, paths, batch)
        return digests

    def write_bytes(self, name: str, content: bytes) -> None:
        self._store.write(name, content)
        self._last_written_name = name

    def remove_files(self, names: Iterable[str]) -> None:
        map_concurrently(self._store.delete, names)


@contextmanager
def open_staging_area(storage: Storage, workers: Workers) -> Iterator[StagingArea]:
    """Yield a staging area. On disk, its operations take effect only if the block succeeds."""
    if isinstance(storage, LocalStorage):
        yield from _stage_on_disk(storage.root, workers)
        return
    with tempfile.TemporaryDirectory(prefix="avflow-") as directory:
        yield _RemoteStagingArea(Path(directory), workers, storage)


def _stage_on_disk(root: Path, workers: Workers) -> Iterator[StagingArea]:
    temporary_directory = root / f".avflow-{os.urandom(6).hex()}"
    new_directories = [path for path in (root, *root.parents) if not path.exists()]
    process = subprocess.Popen(
        [sys.executable, "-I", "-S", commit_files.__file__, temporary_directory, *new_directories],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    message = b""
    try:
        temporary_directory.mkdir(parents=True)
        staging = _LocalStagingArea(temporary_directory, workers, root)
        yield staging
        message = b"".join([staging.operations, commit_files.END_MARKER.encode()])
    finally:
        _, error_output = process.communicate(message)
    if process.returncode:
        raise AvflowError(error_output.decode(errors="replace").strip())
