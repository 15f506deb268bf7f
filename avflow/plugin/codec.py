"""Serialize values without pickle: a JSON tree, then a zero byte and the arrays' data."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ..storage.files import FileInfo
from ..types.ratio import Ratio
from ..types.signals import get_stored_type
from .torch_values import decode_torch_value, encode_torch_value, is_torch_type

if TYPE_CHECKING:
    from .registry import Registry

SCALAR_TYPES = frozenset({int, float, str, bool, type(None)})
# The values of `dtype.kind` whose bytes are the whole value: no objects, records or dates.
STORABLE_DTYPE_KINDS = "biufcSU"

_encode_json = json.JSONEncoder(separators=(",", ":")).encode
_decode_json = json.JSONDecoder().raw_decode


class RemoteFiles(Protocol):
    """Maps between remote files and their temporary local copies."""

    def find_origin(self, path: Path) -> tuple[str, FileInfo] | None:
        """Return the URL and the version that `path` is a copy of, if it is one."""

    def fetch(self, url: str, version: FileInfo) -> Path:
        """Return a local copy of `url`."""


def get_field(value: Any, fields: tuple[str, ...]) -> Any:
    """Return the nested attribute or dictionary item of `value` at the path `fields`."""
    for name in fields:
        value = value[name] if isinstance(value, dict) else getattr(value, name)
    return value


def has_remote_path(payload: bytes) -> bool:
    """Return whether decoding `payload` may download a file."""
    return b'{"remote_path":' in payload.partition(b"\0")[0]


class Serializer:
    """Converts values to bytes and back. It is not thread-safe.

    Args:
        registry: Has the codecs of dataclasses and of plugins' types.
        corpus_root: Paths below it are stored as relative ones, so that the corpus can move.

    Attributes:
        encoded_paths: The local paths within the value that was last encoded.
        remote_files: If set, the path of a downloaded copy is stored as its URL, and decoded to a
            new copy. Otherwise it is decoded to the URL.
    """

    def __init__(self, registry: Registry, corpus_root: Path | None = None) -> None:
        self._registry = registry
        self._corpus_root = corpus_root
        self.encoded_paths: list[Path] = []
        self.remote_files: RemoteFiles | None = None

    def encode(self, value: Any) -> bytes:
        """Raise `TypeError` if `value` contains a type that has no codec."""
        self.encoded_paths = []
        if type(value) is int:
            return b"%d" % value
        buffer = bytearray()
        header = _encode_json(self._encode_tree(value, buffer)).encode()
        if not buffer:
            return header
        return b"".join((header, b"\0", buffer))

    def decode(self, payload: bytes, fields: tuple[str, ...] = ()) -> Any:
        """Return a new copy of the value, or of its nested field at the path `fields`."""
        separator_index = payload.find(b"\0")
        header = payload if separator_index < 0 else payload[:separator_index]
        value, _ = _decode_json(header.decode())
        if type(value) not in SCALAR_TYPES:
            value = self._decode_tree(value, memoryview(payload)[separator_index + 1 :])
        return get_field(value, fields) if fields else value

    def _encode_tree(self, value: Any, buffer: bytearray) -> Any:
        """Return the JSON tree of `value`, and append its binary data to `buffer`."""
        value_type = type(value)
        if value_type in SCALAR_TYPES:
            return value
        if isinstance(value, np.generic):
            return self._encode_tree(value.item(), buffer)
        if isinstance(value, list):
            return [self._encode_tree(item, buffer) for item in value]
        if isinstance(value, tuple):
            return {"tuple": [self._encode_tree(item, buffer) for item in value]}
        if isinstance(value, dict):
            return {"dict": [self._encode_tree(list(item), buffer) for item in value.items()]}
        if value_type is Ratio:
            return {"ratio": [value.part, value.whole]}
        if isinstance(value, Path):
            return self._encode_path(value)
        offset = len(buffer)
        if value_type is bytes:
            buffer += value
            return {"bytes": [offset, len(buffer)]}
        if value_type is np.ndarray and value.dtype.kind in STORABLE_DTYPE_KINDS:
            buffer += value.tobytes()
            return {"array": [value.dtype.str, value.shape, offset]}
        if is_torch_type(value_type):
            return {"torch": self._encode_tree(encode_torch_value(value), buffer)}
        type_name, codec = self._registry.get_codec_for_type(get_stored_type(value))
        return {"object": [type_name, self._encode_tree(codec.encode(value), buffer)]}

    def _encode_path(self, path: Path) -> dict[str, Any]:
        origin = self.remote_files.find_origin(path) if self.remote_files else None
        if origin:
            url, version = origin
            return {"remote_path": [url, *version]}
        self.encoded_paths.append(path)
        if self._corpus_root and path.is_relative_to(self._corpus_root):
            return {"corpus_path": path.relative_to(self._corpus_root).as_posix()}
        return {"path": str(path)}

    def _decode_tree(self, tree: Any, buffer: memoryview) -> Any:
        if type(tree) is list:
            return [self._decode_tree(item, buffer) for item in tree]
        if type(tree) is not dict:
            return tree
        ((tag, body),) = tree.items()
        match tag:
            case "tuple":
                return tuple(self._decode_tree(body, buffer))
            case "dict":
                return dict(self._decode_tree(body, buffer))
            case "ratio":
                return Ratio(*body)
            case "path":
                return Path(body)
            case "corpus_path":
                return (self._corpus_root or Path()) / body
            case "remote_path":
                url, size, version = body
                if self.remote_files is None:
                    return url
                return self.remote_files.fetch(url, FileInfo(size, version))
            case "bytes":
                start, end = body
                return bytes(buffer[start:end])
            case "array" if np.dtype(body[0]).kind in STORABLE_DTYPE_KINDS:
                dtype, shape, offset = body
                return np.frombuffer(buffer, dtype, math.prod(shape), offset).reshape(shape).copy()
            case "torch":
                return decode_torch_value(self._decode_tree(body, buffer))
            case "object":
                type_name, content = body
                codec = self._registry.get_codec(type_name)
                return codec.decode(self._decode_tree(content, buffer))
        raise ValueError(f"a stored value has the unknown tag '{tag}'")
