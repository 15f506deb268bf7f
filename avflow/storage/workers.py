"""The interface through which output files are written and hashed outside the driver."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ..support.threads import map_concurrently
from .files import compute_digest

# It is picklable, yields a result for each item in order, and may be called twice for an item. To
# fail one item and continue, it yields the exception.
type BatchFunction[Item, Result] = Callable[[Sequence[Item]], Iterable[Result]]


class Workers:
    """Does all work in this process. `WorkerPool` uses child processes or a cluster."""

    def map_batches[Item, Result](
        self, function: BatchFunction[Item, Result], items: Sequence[Item], size_bytes: int
    ) -> list[Result]:
        """Return the result of each item. `size_bytes` is about how much `function` reads."""
        return list(function(items)) if items else []

    def hash_files(self, paths: list[str]) -> list[bytes | None]:
        """Return the digest of each local file, or None if it is unreadable."""

        def hash_file(path: str) -> bytes | None:
            with suppress(OSError):
                return bytes.fromhex(compute_digest(Path(path)))
            return None

        return map_concurrently(hash_file, paths)


IN_PROCESS = Workers()
