"""A pack: payloads, then their names, then an (offset, length, checksum) for each, then a footer.

A result's name is its key, followed by the key of its trace if it has one.
"""

import struct
import zlib
from pathlib import Path

from ..storage.backends import Storage
from ..storage.remote import UnreadableObjectError

KEY_SIZE = 16
ENTRY = struct.Struct("<QQI")
FOOTER = struct.Struct("<QBI4s")
MAGIC = b"avp2"
NO_TRACE = bytes(KEY_SIZE)
# Most indexes lie within this many bytes of the end, and so take one request.
TYPICAL_INDEX_BYTES = 1 << 16

Key = bytes


def split_keys(joined: bytes, width: int = KEY_SIZE) -> list[Key]:
    return [joined[offset : offset + width] for offset in range(0, len(joined), width)]


def read_index(storage: Storage, name: str, size: int) -> bytes:
    """Return a pack's index and footer, or empty bytes if the pack is corrupt or missing."""
    try:
        index = storage.read(name, max(0, size - TYPICAL_INDEX_BYTES))
        if len(index) < FOOTER.size:
            return b""
        count, width, checksum, magic = FOOTER.unpack(index[-FOOTER.size :])
        length = count * (width + ENTRY.size) + FOOTER.size
        if magic != MAGIC or not width or length > size:
            return b""
        index = index[-length:] if length <= len(index) else storage.read(name, size - length)
    except FileNotFoundError, UnreadableObjectError:
        return b""
    return index if zlib.crc32(index[: -FOOTER.size]) == checksum else b""


def parse_index(index: bytes) -> tuple[list[Key], bytes]:
    """Return the results' names, and their packed entries."""
    count, width, _, _ = FOOTER.unpack(index[-FOOTER.size :])
    names = split_keys(index[: count * width], width)
    if width > KEY_SIZE:
        names = [name.removesuffix(NO_TRACE) for name in names]
    return names, index[count * width : -FOOTER.size]


class PackWriter:
    """Streams results into a temporary file."""

    def __init__(self, temporary_path: Path) -> None:
        temporary_path.parent.mkdir(parents=True, exist_ok=True)
        self.temporary_path, self.size = temporary_path, 0
        self._file = temporary_path.open("xb")
        self._entries: dict[Key, bytes] = {}

    def add(self, key: Key, payload: bytes) -> None:
        offset = self.size
        self.size += len(payload)
        self._file.write(payload)
        self._entries[key] = ENTRY.pack(offset, len(payload), zlib.crc32(payload))

    def finish(self) -> None:
        with self._file:
            width = len(max(self._entries, key=len, default=NO_TRACE))
            names = (name.ljust(width, b"\0") for name in self._entries)
            index = b"".join([*names, *self._entries.values()])
            footer = FOOTER.pack(len(self._entries), width, zlib.crc32(index), MAGIC)
            self.size += self._file.write(index + footer)
