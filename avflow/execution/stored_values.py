"""Read a step's values from the cache, in any process."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ..cache.packs import Key
from ..cache.store import Cache
from ..graph.instances import Target
from ..plugin.codec import Serializer
from ..plugin.registry import Registry
from ..support.errors import AvflowError
from .batches import WorkerSetup
from .demand import Unit
from .engine import Engine
from .file_transfer import localize_setup
from .plan import Plan

# Reading a result and writing its file costs at least as much as this many bytes do.
MIN_VALUE_BYTES = 4096

# By setup token. Each needs the plugins, which a process loads once.
_serializers: dict[str, Serializer] = {}
_serializers_lock = threading.Lock()


@dataclass(frozen=True)
class StoredValues:
    """The location of one target's values in the cache.

    Attributes:
        fields: The path of the field to take from each result.
        result_names: By utterance ID. Utterances that failed are absent.
    """

    namespace: str
    fields: tuple[str, ...]
    result_names: dict[str, Key]

    @classmethod
    def from_plan(cls, plan: Plan, target: Target, rows: Sequence[int]) -> StoredValues:
        instance = target.instance
        ids = plan.corpora[instance.corpus].get_values("id", rows)
        names = plan.list_result_names(instance, rows)
        result_names = {item_id: name for item_id, name in zip(ids, names, strict=True) if name}
        return cls(plan.recipes[instance].namespace, target.fields, result_names)

    def read_value(self, result_name: Key, setup: WorkerSetup, cache: Cache) -> Any:
        """Raise `MissingResultError` if the result is no longer in `cache`."""
        payload = cache.get_namespace(self.namespace).read(result_name)
        return _get_serializer(setup).decode(payload, self.fields)


class ValueReference(NamedTuple):
    """One result in the cache. With `packs`, a worker need not list the result's namespace."""

    unit: Unit
    result_name: Key
    packs: dict[str, int]


class ValueReader:
    """Reads the values of `target`. A pickled copy, for a `BatchFunction`, reads them in a worker.

    Attributes:
        references: Of each of `units`, by default of `target`, that succeeded.
        size_bytes: Their total size.
    """

    def __init__(
        self, engine: Engine, plan: Plan, target: Target, units: Sequence[Unit] | None = None
    ) -> None:
        if units is None:
            units = plan.demand.list_target_units(target)
        self._engine = engine
        self._plan = plan
        self._target = target
        self._namespace = plan.get_namespace(target.instance)
        self.references: list[ValueReference] = []
        self.size_bytes = 0
        packs: dict[str, int] = {}
        for unit, name in zip(units, plan.list_result_names(target.instance, units), strict=True):
            if name is None:
                continue
            own_packs = self._namespace.find_packs([name])
            if own_packs != packs:  # Consecutive references share one dictionary.
                packs = own_packs
            self.references.append(ValueReference(unit, name, packs))
            self.size_bytes += max(MIN_VALUE_BYTES, self._namespace.get_size(name))

    def __reduce__(self) -> tuple[Any, ...]:
        return _WorkerValueReader, (self._setup, self._namespace.name, self._target.fields)

    def read_values(self, references: Iterable[ValueReference]) -> Iterator[Any]:
        """Yield the value of each reference. One that has left the cache is computed again."""
        units = [reference.unit for reference in references]
        values = self._engine.read_values(self._plan, self._target, units)
        for expected_unit in units:
            unit, value = next(values, (None, None))
            if unit != expected_unit:
                instance = self._target.instance
                name = self._plan.demand.get_unit_name(instance, expected_unit)
                raise AvflowError(
                    f"'{instance.step}' of {name} left the cache, and failed when it was computed "
                    "again; run again"
                )
            yield value
        self._engine.cache.close()

    @cached_property
    def _setup(self) -> WorkerSetup:
        return self._engine.create_setup(self._plan, is_read_only=True)


@dataclass(frozen=True)
class _WorkerValueReader:
    setup: WorkerSetup
    namespace: str
    fields: tuple[str, ...]

    def read_values(self, references: Iterable[ValueReference]) -> Iterator[Any]:
        serializer = _get_serializer(self.setup)
        with closing(Cache(self.setup.cache_location, self.setup.run_id)) as cache:
            namespace = cache.get_namespace(self.namespace)
            for reference in references:
                namespace.expected_packs = reference.packs
                yield serializer.decode(namespace.read(reference.result_name), self.fields)


def open_cache(setup: WorkerSetup) -> Cache:
    return Cache(setup.cache_location, setup.run_id, assume_reachable=True)


def _get_serializer(setup: WorkerSetup) -> Serializer:
    with _serializers_lock:
        if setup.token not in _serializers:
            registry = Registry(localize_setup(setup).plugin_files)
            for plugin_name in setup.plugin_names:
                registry.load_plugin(plugin_name)
            _serializers[setup.token] = Serializer(registry, Path(setup.corpus_root))
        return _serializers[setup.token]
