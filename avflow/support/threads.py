"""Thread pools, and the environment that limits numerical libraries to one thread."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

# Processes run corpus items in parallel. One thread each also keeps the order of summation fixed.
SINGLE_THREAD_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
}
IO_THREAD_COUNT = 16
# With more threads than this, the thread that reads and writes is the bottleneck.
MAX_WORKER_THREAD_COUNT = 4
PREFETCH_ITEM_COUNT = 8


def map_concurrently[T](function: Callable[..., T], *iterables: Iterable[Any]) -> list[T]:
    """Return `list(map(function, *iterables))`, with I/O-bound calls overlapped on threads."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(IO_THREAD_COUNT) as executor:
        return list(executor.map(function, *iterables))


def map_with_prefetch[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Map `function` over `items` in order, on `thread_count` threads including the caller's."""
    if thread_count == 1:
        yield from map(function, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(thread_count - 1, MAX_WORKER_THREAD_COUNT)) as executor:
        yield from executor.map(function, items, buffersize=PREFETCH_ITEM_COUNT)
