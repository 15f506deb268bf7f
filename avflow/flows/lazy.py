"""A run or a fit as a Dask collection: nothing is computed until it is asked for."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

from ..execution.compiler import TaskGraph
from ..execution.outcomes import Outcome

# It takes a Dask scheduler or None, and the outcomes of the tasks that have already run.
type ComputeFunction[T] = Callable[[Any, Sequence[Outcome]], T]


class Lazy[T]:
    """Its graph has a task for each batch that the cache lacks, and a last one for the result.

    That last task also computes what could not be planned: the work after a failure, a `select` or
    a `cut`.

    Args:
        name: Appears in the last task's key.
        compile_tasks: Returns the batches that can be planned without computing any.
        compute: Computes whatever is missing, and returns the result.
    """

    def __init__(
        self, name: str, compile_tasks: Callable[[], TaskGraph], compute: ComputeFunction[T]
    ) -> None:
        self._name = name
        self._key = f"result_of_{name}-{os.urandom(8).hex()}", 0
        self._compile_tasks = compile_tasks
        self._compute = compute
        self._is_persisted = False

    def __repr__(self) -> str:
        return f"<Lazy {self._key[0]}: call .compute()>"

    def compute(self, client: Any = None, *, scheduler: Any = None) -> T:
        """Return the result.

        Args:
            client: A Dask client; by default the one in Dask's configuration, if any.
            scheduler: Any scheduler that `dask.compute` takes, such as "threads".
        """
        scheduler = client or scheduler or get_default_scheduler()
        outcomes: Sequence[Outcome] = ()
        if self._is_persisted:
            from dask.base import get_scheduler

            get = get_scheduler(scheduler=scheduler, collections=[self])
            outcomes = list(get(self._tasks.graph, self._tasks.batch_keys))
        return self._compute(scheduler, outcomes)

    def persist(self, **options: Any) -> Lazy[T]:
        """Start the batches with `dask.persist(**options)`. On a cluster it does not wait."""
        import dask

        if not self._tasks.batch_keys:
            return self
        batches = _LazyBatches(self._name, lambda: self._tasks, self._compute)
        (persisted,) = dask.persist(batches, **options)
        return persisted

    def visualize(self, filename: str = "mydask", **options: Any) -> Any:
        """Draw the tasks with `dask.visualize`."""
        import dask

        return dask.visualize(self, filename=filename, **options)

    @cached_property
    def _tasks(self) -> TaskGraph:
        return self._compile_tasks()

    def __dask_graph__(self) -> Any:
        last_task = (partial(_finish, self._compute), *self._tasks.batch_keys)
        return self._tasks.as_high_level_graph({self._key: last_task})

    def __dask_layers__(self) -> tuple[str]:
        return (self._key[0],)

    def __dask_keys__(self) -> list[Any]:
        return [self._key]

    def __dask_tokenize__(self) -> Any:
        return self._key

    def __dask_postcompute__(self) -> tuple[Any, tuple[()]]:
        return itemgetter(0), ()

    def __dask_postpersist__(self) -> tuple[Any, tuple[()]]:
        return self._rebuild, ()

    @staticmethod
    def __dask_optimize__(graph: Any, _keys: Any, **_options: Any) -> Any:
        return graph

    @staticmethod
    def __dask_scheduler__(graph: Any, keys: Any, **options: Any) -> Any:
        from dask.threaded import get

        return get(graph, keys, **options)

    def _rebuild(self, graph: Any, rename: Any = None) -> Any:
        """Return the collection for the persisted result in `graph`."""
        from dask.delayed import Delayed

        return Delayed(self._key, graph)


class _LazyBatches[T](Lazy[T]):
    """Only the batches, so that persisting them leaves the last task to the driver."""

    def __dask_keys__(self) -> list[Any]:
        return self._tasks.batch_keys

    def _rebuild(self, graph: Any, rename: Any = None) -> Lazy[T]:
        tasks = TaskGraph(dict(graph), list(graph))
        persisted = Lazy(self._name, lambda: tasks, self._compute)
        persisted._is_persisted = True
        return persisted


def _finish[T](compute: ComputeFunction[T], *outcomes: Outcome) -> T:
    return compute(None, outcomes)


def get_default_scheduler() -> Any:
    """Return the scheduler in Dask's configuration, which a new `Client` sets to itself."""
    if "dask" not in sys.modules:
        return None
    import dask

    scheduler = dask.config.get("scheduler", None)
    if scheduler not in ("dask.distributed", "distributed"):
        return scheduler
    from distributed import default_client

    return default_client()
