"""Read user-supplied text files, without guessing their encoding."""

import gzip
import zlib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from .errors import UsageError

MAX_TEXT_BYTES = 1_000_000_000
SMALL_TEXT_BYTES = 1 << 16

_read_paths: ContextVar[list[Path]] = ContextVar("read_paths")


@contextmanager
def record_text_reads() -> Iterator[list[Path]]:
    """Yield a list that receives each path that `read_text` reads in the block."""
    paths: list[Path] = []
    with _read_paths.set(paths):
        yield paths


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Return the text of a UTF-8 file, or of a UTF-16 file that has a byte-order mark.

    Line endings become `\\n`. A file named `*.gz` is decompressed.

    Raises:
        UsageError: If the file has another encoding, or is larger than `max_bytes`.
    """
    _read_paths.get([]).append(path)
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        try:
            # `read` allocates its whole limit, which takes longer than reading a small file.
            data = file.read(min(SMALL_TEXT_BYTES, max_bytes + 1))
            if len(data) == SMALL_TEXT_BYTES and path.stat().st_size <= max_bytes:
                data += file.read(max_bytes + 1 - len(data))
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UsageError(f"{path}: damaged ({error})") from error
    if max(len(data), path.stat().st_size) > max_bytes:
        raise UsageError(f"{path}: larger than the limit of {max_bytes:,} bytes")
    encoding = "utf-16" if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        valid_prefix = error.object[: error.start].decode(encoding)
        raise _build_encoding_error(path, valid_prefix, "is not valid UTF-8") from error
    # UTF-32, and UTF-16 without its mark, decode without an error but leave NUL characters.
    if "\0" in text:
        raise _build_encoding_error(path, text.partition("\0")[0], "has a NUL character")
    return _normalize_newlines(text)


def _normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _build_encoding_error(path: Path, valid_prefix: str, reason: str) -> UsageError:
    line_number = _normalize_newlines(valid_prefix).count("\n") + 1
    return UsageError(f"{path}:{line_number}: the text {reason}; save the file as UTF-8")
