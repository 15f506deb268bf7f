"""Atomic writes, digests and names of single files."""

import errno
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

MAX_NAME_BYTES = 120
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
UNSAFE_NAME_CHARACTER = re.compile(r"[^\w=,@+ .-]|^\.|[. ]$")


class FileInfo(NamedTuple):
    size: int
    """In bytes."""
    version: str = ""
    """For a remote file: its ETag, its MD5, or its name and modification time. Empty if unknown."""


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path, which is renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.urandom(6).hex()}{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write all of `content` to `path`, or nothing. Text is encoded as UTF-8."""
    if isinstance(content, str):
        content = content.encode(errors="replace")
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def compute_md5(path: Path) -> str:
    """Return the hexadecimal digest that most stores use as a file's ETag."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS


def compute_bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def get_user_cache_directory() -> Path:
    """Return avflow's per-user cache directory. Everything in it can be recomputed."""
    from platformdirs import user_cache_path

    return user_cache_path("avflow", appauthor=False)


def escape_file_name(text: str) -> str:
    """Return `text` as a single path component. Different texts give different names."""

    def percent_encode(match: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))

    name = UNSAFE_NAME_CHARACTER.sub(percent_encode, text) or "%"
    if len(name.encode()) > MAX_NAME_BYTES:
        return f"{name[:24]}~{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return name
