"""Compile the missing results of a plan into a Dask graph.

A task is a batch of utterances through a fused chain of steps, because Dask's overhead for a task
exceeds the time of most node calls. The graph assumes that nothing fails. A barrier's key lists the
utterances that succeeded, so after a failure its task does nothing, and the driver plans again.
"""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..cache.dependencies import Resolver
from ..cache.packs import Key
from ..cache.store import PackSizes
from ..graph.instances import Edge, Instance
from .batches import Batch, GroupRows, StepWork, WorkerSetup
from .demand import Unit, Units
from .outcomes import merge_outcomes
from .plan import Plan
from .references import ReferenceBuilder
from .supervisor import run_batch

# With this many batches each, the processes finish at about the same time.
BATCHES_PER_PROCESS = 12
MAX_BATCH_SIZE = 5000
MAX_TASK_NAME_LENGTH = 48

# A name that the tasks of one chain share, and an index.
type TaskKey = tuple[str, int]


@dataclass
class TaskGraph:
    """A Dask graph whose tasks return an `Outcome`.

    Attributes:
        graph: The tasks in topological order, after the `WorkerSetup`.
        batch_keys: The tasks that run a batch.
        join_keys: The tasks that need many utterances: barriers, and the sources of `all` edges.
        dependencies: The tasks whose outcomes each task takes.
        resources: What the tasks of each name require of a worker.
        unit_tasks: The task that computes each unit of each instance.
    """

    graph: dict[Any, Any] = field(default_factory=dict)
    batch_keys: list[TaskKey] = field(default_factory=list)
    join_keys: list[TaskKey] = field(default_factory=list)
    dependencies: dict[TaskKey, list[TaskKey]] = field(default_factory=dict)
    resources: dict[str, dict[str, float]] = field(default_factory=dict)
    unit_tasks: dict[Instance, dict[Unit, TaskKey]] = field(default_factory=dict)

    @property
    def setup_key(self) -> TaskKey:
        return next(iter(self.graph))

    def as_high_level_graph(self, extra_tasks: Mapping[Any, Any] | None = None) -> Any:
        """Return the graph with `extra_tasks`, and with the resources as layer annotations."""
        from dask.core import get_dependencies
        from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

        graph = {**self.graph, **(extra_tasks or {})}
        tasks_by_name: dict[str, dict[Any, Any]] = defaultdict(dict)
        dependencies: dict[str, set[str]] = {key[0]: set() for key in graph}
        for key, task in graph.items():
            name = key[0]
            tasks_by_name[name][key] = task
            dependency_keys: Any = get_dependencies(graph, key)
            dependencies[name].update(other for other, _ in dependency_keys if other != name)
        layers = {}
        for name, tasks in tasks_by_name.items():
            resources = self.resources.get(name)
            layers[name] = MaterializedLayer(tasks, {"resources": resources} if resources else None)
        return HighLevelGraph(layers, dependencies)


def choose_batch_size(item_count: int, process_count: int) -> int:
    batch_count = 1 if process_count == 1 else BATCHES_PER_PROCESS * process_count
    return max(1, min(math.ceil(item_count / batch_count), MAX_BATCH_SIZE))


def compile_tasks(
    plan: Plan, units: Units, setup: WorkerSetup, resolver: Resolver, process_count: int
) -> TaskGraph:
    """Return the tasks that compute `units`, in batches that are sized for `process_count`."""
    return _Compiler(plan, units, setup, ReferenceBuilder(plan, resolver)).compile(process_count)


class _Compiler:
    def __init__(
        self, plan: Plan, units: Units, setup: WorkerSetup, references: ReferenceBuilder
    ) -> None:
        self._plan = plan
        self._units = units
        # A cluster would take a task for the cancelled one of the same key in an earlier graph.
        self._token = os.urandom(8).hex()
        self._references = references
        self._setup_key = f"setup-{self._token}", 0
        self._tasks = TaskGraph({self._setup_key: setup})
        self._indices = {instance: index for index, instance in enumerate(plan.instances)}
        self._resources = {
            instance: step["resources"]
            for instance, step in zip(plan.instances, setup.steps, strict=True)
        }
        self._task_counts: Counter[str] = Counter()
        self._barrier_tasks: dict[Key | None, TaskKey] = {}
        self._merge_tasks: dict[Instance, TaskKey] = {}

    def compile(self, process_count: int) -> TaskGraph:
        for chain in self._list_chains():
            if chain[0].barrier:
                self._add_barrier(chain[0])
            else:
                for branch in self._split_chain(chain, process_count):
                    self._add_chain(branch, process_count)
        return self._tasks

    def _list_chains(self) -> list[list[Instance]]:
        """Group the instances that can share tasks. Each chain comes after its dependencies."""
        depths: dict[Instance, int] = {}
        chains: dict[tuple[Any, ...], list[Instance]] = defaultdict(list)
        for index, instance in enumerate(self._plan.instances):
            if not self._units[instance]:
                continue
            depth = 0
            for edge in instance.edges.values():
                if isinstance(edge.source, Instance) and edge.source in depths:
                    has_same_resources = self._resources[edge.source] == self._resources[instance]
                    increment = (
                        0 if has_same_resources and _can_fuse(edge.source, instance, edge) else 1
                    )
                    depth = max(depth, depths[edge.source] + increment)
            depths[instance] = depth
            barrier_index = index if instance.barrier else None
            resources = tuple(sorted(self._resources[instance].items()))
            chains[depth, barrier_index, instance.corpus, resources].append(instance)
        return sorted(chains.values(), key=lambda chain: depths[chain[0]])

    def _split_chain(self, chain: list[Instance], process_count: int) -> list[list[Instance]]:
        """If `chain` has fewer rows than processes, split it into branches that run concurrently.

        A branch is the instances that descend from the same roots. It follows its dependencies.
        """
        if len(set().union(*(self._units[instance] for instance in chain))) >= process_count:
            return [chain]
        roots: dict[Instance, frozenset[Instance]] = {}
        branches = defaultdict(list)
        for instance in chain:
            source_roots = [roots[source] for source in instance.sources if source in roots]
            roots[instance] = frozenset().union(*source_roots) or frozenset({instance})
            branches[roots[instance]].append(instance)
        return [branches[key] for key in sorted(branches, key=len)]

    def _add_barrier(self, barrier: Instance) -> None:
        unit_tasks = self._tasks.unit_tasks[barrier] = {}
        for group in self._units[barrier]:
            key = self._plan.keys[barrier][group]
            if key not in self._barrier_tasks:  # Two instances may have equal keys.
                self._barrier_tasks[key] = self._add_batch({barrier: {group}}, [group])
                self._tasks.join_keys.append(self._barrier_tasks[key])
            unit_tasks[group] = self._barrier_tasks[key]

    def _add_chain(self, chain: list[Instance], process_count: int) -> None:
        rows_by_instance = {instance: set(self._units[instance]) for instance in chain}
        rows = sorted(set().union(*rows_by_instance.values()))
        # A batched node's lists are then full, except at the end.
        node_batch_size = max(instance.batch for instance in chain)
        batch_size = choose_batch_size(len(rows), process_count)
        batch_size = math.ceil(batch_size / node_batch_size) * node_batch_size
        row_tasks: dict[Unit, TaskKey] = {}
        for start in range(0, len(rows), batch_size):
            batch_rows = rows[start : start + batch_size]
            row_tasks |= dict.fromkeys(batch_rows, self._add_batch(rows_by_instance, batch_rows))
        self._tasks.unit_tasks |= dict.fromkeys(chain, row_tasks)

    def _add_batch(self, chain: dict[Instance, set[Unit]], units: list[Unit]) -> TaskKey:
        """Add a task for `units`. `chain` has the units that each of its instances needs."""
        plan = self._plan
        step_work = []
        dependencies: set[TaskKey] = set()
        input_packs: PackSizes = {}
        for instance, needed_units in chain.items():
            instance_units = [unit for unit in units if unit in needed_units]
            if not instance_units:
                continue
            references = {}
            for name, edge in instance.edges.items():
                values = self._references.list_references(instance, instance_units, edge)
                references[name] = _align(values, instance_units, units)
                if isinstance(edge.source, Instance):
                    dependencies.update(self._list_producers(instance, instance_units, edge))
                    self._add_input_packs(input_packs, edge.source, values)
            keys = [plan.keys[instance][unit] for unit in instance_units]
            keys = _align(keys, instance_units, units)
            step_work.append(StepWork(self._indices[instance], keys, references))

        first = next(iter(chain))
        corpus = plan.corpora[first.corpus]
        start_times = []
        if "start" in corpus.columns and not first.barrier:
            start_times = [corpus.get_span(row)[0] for row in units]
        batch = Batch(
            name=f"{self._token[:6]}{len(self._tasks.batch_keys)}",
            item_names=[plan.demand.get_unit_name(first, unit) for unit in units],
            chain=step_work,
            start_times=start_times,
            input_packs=input_packs,
        )
        key = self._create_task_key([instance.step for instance in chain], first)
        self._add_task(key, (run_batch, batch, self._setup_key), dependencies)
        self._tasks.batch_keys.append(key)
        self._tasks.resources[key[0]] = self._resources[first]
        return key

    def _add_input_packs(self, packs: PackSizes, source: Instance, references: list[Any]) -> None:
        if not self._plan.cache.storage.is_remote:
            return
        result_names: list[Key] = []
        for reference in {id(reference): reference for reference in references}.values():
            is_group = isinstance(reference, GroupRows)
            result_names += reference.references if is_group else [reference]
        namespace = self._plan.get_namespace(source)
        packs.setdefault(namespace.name, {}).update(namespace.find_packs(result_names))

    def _list_producers(
        self, dependent: Instance, units: list[Unit], edge: Edge
    ) -> Iterable[TaskKey]:
        """Return the tasks of earlier chains that compute the inputs of `units` from `edge`."""
        source: Any = edge.source
        source_tasks = self._tasks.unit_tasks.get(source)
        if not source_tasks:
            return ()
        if not edge.others:
            source_units = self._plan.demand.list_source_units(dependent, units, edge)
            return filter(None, map(source_tasks.get, source_units))
        # Without one task in between, the number of edges would be quadratic in the batch count.
        if source not in self._merge_tasks:
            key = self._create_task_key([f"all_{source.step}"], source)
            self._add_task(key, (merge_outcomes,), set(source_tasks.values()))
            self._tasks.join_keys.append(key)
            self._merge_tasks[source] = key
        return [self._merge_tasks[source]]

    def _add_task(self, key: TaskKey, call: tuple[Any, ...], dependencies: set[TaskKey]) -> None:
        """`call` is a function and its first arguments. The outcomes of `dependencies` follow."""
        self._tasks.dependencies[key] = sorted(dependencies)
        self._tasks.graph[key] = (*call, *self._tasks.dependencies[key])

    def _create_task_key(self, step_names: list[str], first: Instance) -> TaskKey:
        # Dask's dashboard groups tasks by the text before the first hyphen.
        prefix = "+".join(dict.fromkeys(step_names)).replace("-", "_")
        if len(prefix) > MAX_TASK_NAME_LENGTH:
            prefix = prefix[:MAX_TASK_NAME_LENGTH] + "…"
        name = f"{prefix}-{self._token}{self._indices[first]:x}"
        index = self._task_counts[name]
        self._task_counts[name] += 1
        return name, index


def _can_fuse(source: Instance, dependent: Instance, edge: Edge) -> bool:
    if source.barrier or dependent.barrier or edge.others:
        return False
    return source.corpus == dependent.corpus


def _align(values: list[Any], value_units: list[Unit], units: list[Unit]) -> list[Any]:
    """Return the element of `values` for each of `units`, or None if it has none."""
    if len(value_units) == len(units):
        return values
    values_by_unit = dict(zip(value_units, values, strict=True))
    return [values_by_unit.get(unit) for unit in units]
