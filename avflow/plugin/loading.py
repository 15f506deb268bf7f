"""Load a large model once in each process, on the device that avflow chose."""

from collections.abc import Callable
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, cast

from ..cache.files import get_signature, list_covered_files
from ..cache.interception import ignore_reads
from ..cache.records import process_record
from .pretrained import Pretrained

MAX_CACHED_COUNT = 2


def get_device() -> str:
    """Return the running node's device: "cpu", "cuda" or "mps". Outside a node it is "cpu"."""
    return process_record.call.device if process_record.call else "cpu"


def per_process[F: Callable[..., Any]](load: F) -> F:
    """Memoize `load` for the same arguments, until a file that one of them covers has changed."""

    @lru_cache(MAX_CACHED_COUNT)
    def load_once(_signatures: object, *arguments: Any, **options: Any) -> Any:
        return load(*arguments, **options)

    @wraps(load)
    def get_loaded(*arguments: Any, **options: Any) -> Any:
        signatures: list[object] = []
        for value in (*arguments, *options.values()):
            source = value.source if isinstance(value, Pretrained) else value
            if isinstance(source, Path):
                with ignore_reads():
                    signatures += map(get_signature, list_covered_files(source))
        return load_once(tuple(signatures), *arguments, **options)

    return cast(F, get_loaded)
