"""Recognize the files that a command reads, under any name or link."""

import os
import posixpath
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .locations import is_url, resolve_local_url

# A local file's device and inode, or a remote file's URL without its scheme.
type FileIdentity = tuple[int, int] | str


@dataclass(frozen=True)
class InputFiles:
    """The paths and URLs that a command reads."""

    paths: Iterable[Path | str] = ()
    identities: Collection[tuple[int, int]] = ()
    """The device and inode of further files."""

    def __contains__(self, path: Path | str) -> bool:
        identity = _identify_file(path)
        return identity in self._path_identities or identity in self.identities

    @cached_property
    def _path_identities(self) -> set[FileIdentity]:
        return set(filter(None, map(_identify_file, set(self.paths))))


def _identify_file(path: Path | str) -> FileIdentity | None:
    """Return None for a local file that does not exist."""
    path = resolve_local_url(path)
    if is_url(path):
        # One store has several schemes, such as s3 and s3a.
        return posixpath.normpath(str(path).partition("://")[2])
    with suppress(OSError, ValueError):
        status = os.stat(path)  # noqa: PTH116  (a corpus may list a million files)
        return status.st_dev, status.st_ino
    return None
