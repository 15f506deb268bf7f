"""Files below a directory on this machine."""
# An output may have millions of files, and strings are several times cheaper than `Path` objects.
# ruff: noqa: PTH113, PTH114

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from .files import FileInfo, write_atomically
from .workers import Workers


class LocalStorage:
    """The `name` and `directory` arguments are POSIX paths, relative to `root`."""

    is_remote = False

    def __init__(self, root: Path) -> None:
        self.root = root

    def list_files(self, directory: str, prefix: str = "") -> dict[str, FileInfo]:
        """Return the files directly in `directory` whose names start with `prefix`."""
        files = {}
        with (
            suppress(FileNotFoundError, NotADirectoryError),
            os.scandir(self.root / directory) as entries,
        ):
            for entry in entries:
                with suppress(FileNotFoundError):
                    if entry.name.startswith(prefix) and entry.is_file():
                        files[entry.name] = FileInfo(entry.stat().st_size)
        return files

    def list_directories(self, directory: str) -> list[str]:
        """Return the sorted names of the directories directly in `directory`."""
        return sorted(path.name for path in (self.root / directory).glob("*/"))

    def list_tree(self, directory: str) -> list[str]:
        """Return the name, relative to the root, of everything below `directory`."""
        names = []
        for path, subdirectories, file_names in (self.root / directory).walk():
            parent = path.relative_to(self.root).as_posix()
            names += [f"{parent}/{name}" for name in (*subdirectories, *file_names)]
        return names

    def read_versions(self, names: Collection[str]) -> dict[str, str]:
        """Return an empty version for each of `names` that exists: a disk has no reliable one."""
        return {name: "" for name in names if os.path.lexists(f"{self.root}/{name}")}

    def compute_digests(self, names: Collection[str], workers: Workers) -> dict[str, str | None]:
        """Return None for anything but a readable regular file, such as a symbolic link."""
        digests: dict[str, str | None] = dict.fromkeys(names)
        paths = {}
        for name in names:
            path = f"{self.root}/{name}"
            if os.path.isfile(path) and not os.path.islink(path):
                paths[name] = path
        for name, digest in zip(paths, workers.hash_files(list(paths.values())), strict=True):
            digests[name] = digest.hex() if digest else None
        return digests

    def open(self, name: str) -> BinaryIO:
        return (self.root / name).open("rb")

    def read(self, name: str, start: int = 0) -> bytes:
        """Return the content of `name` from the byte offset `start`."""
        with self.open(name) as file:
            file.seek(start)
            return file.read()

    def write(self, name: str, content: bytes) -> None:
        write_atomically(self.root / name, content)

    def put(self, temporary_path: Path, name: str) -> None:
        """Rename `temporary_path`, which must be on the same file system, to `name`."""
        temporary_path.replace(self.root / name)

    def delete(self, name: str) -> None:
        """Delete `name`, unless it is missing or read-only."""
        with suppress(OSError):
            (self.root / name).unlink()
