"""A step's values as a Dask bag.

Each partition depends on the batches of its own utterances, and on one recovery task that all
share. A failure changes the keys of a fit and of everything after it, so that task plans again and
computes the rest, once.
"""

import warnings
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..cache.packs import KEY_SIZE
from ..cache.store import MissingResultError
from ..execution.batches import WorkerSetup
from ..execution.compiler import TaskGraph, TaskKey, choose_batch_size
from ..execution.engine import Engine
from ..execution.outcomes import Failure, Outcome, merge_outcomes
from ..execution.stored_values import StoredValues, open_cache
from ..graph.instances import Target


class Recovery(NamedTuple):
    """The result of a complete run for some utterances."""

    values: StoredValues
    failures: list[Failure]


# It takes utterance IDs, or None for all, and the outcomes whose failures it must not retry.
type RecoverFunction = Callable[[Sequence[str] | None, Sequence[Outcome]], Recovery]


def build_bag(engine: Engine, target: Target, recover: RecoverFunction) -> Any:
    """Return a `dask.bag.Bag` of (ID, value) for `target`. No node runs."""
    from dask.bag import Bag

    plan, missing = engine.create_plan([target])
    setup = engine.create_setup(plan, is_deferred=True)
    tasks = engine.compile_tasks(plan, missing, setup)
    step_name = target.instance.step.replace("-", "_")
    join_keys = set(tasks.join_keys)
    recovery_key = f"{step_name}_recovery-{setup.token}", 0
    extra_tasks: dict[TaskKey, Any] = {
        recovery_key: (_RecoveryTask(recover), *_list_ancestors(tasks, join_keys))
    }

    bag_name = f"{step_name}_values-{setup.token}"
    ids = plan.corpora[target.instance.corpus].ids
    rows = plan.demand.list_target_units(target)
    row_tasks = tasks.unit_tasks.get(target.instance, {})
    partition_size = choose_batch_size(len(rows), engine.scheduler.count_processes())
    starts = range(0, max(1, len(rows)), partition_size)
    for index, start in enumerate(starts):
        partition_rows = rows[start : start + partition_size]
        values = StoredValues.from_plan(plan, target, partition_rows)
        partition = _PartitionTask([ids[row] for row in partition_rows], values, recover)
        batch_keys = {row_tasks[row] for row in partition_rows if row in row_tasks}
        dependencies = _list_ancestors(tasks, batch_keys, excluded=join_keys)
        extra_tasks[bag_name, index] = (
            partition,
            tasks.setup_key,
            recovery_key,
            *dependencies,
        )
    return Bag(tasks.as_high_level_graph(extra_tasks), bag_name, len(starts))


def _list_ancestors(
    tasks: TaskGraph, keys: Iterable[TaskKey], excluded: Container[TaskKey] = ()
) -> list[TaskKey]:
    """List `keys` and the tasks behind them, whose outcomes name the failures that affect them."""
    ancestors = set()
    pending = list(keys)
    while pending:
        key = pending.pop()
        if key not in ancestors and key not in excluded:
            ancestors.add(key)
            pending += tasks.dependencies[key]
    return sorted(ancestors)


@dataclass(frozen=True, eq=False)
class _RecoveryTask:
    recover: RecoverFunction

    def __call__(self, *outcomes: Outcome) -> Recovery | None:
        """Return None if the planned keys hold. `outcomes` are of the fits and their inputs."""
        if not any(outcome.missing_keys for outcome in outcomes):
            return None
        return self.recover(None, outcomes)


@dataclass(frozen=True, eq=False)
class _PartitionTask:
    ids: list[str]
    planned_values: StoredValues
    recover: RecoverFunction

    def __call__(
        self, setup: WorkerSetup, recovery: Recovery | None, *outcomes: Outcome
    ) -> list[tuple[str, Any]]:
        outcome = merge_outcomes(*outcomes)
        if recovery is None:
            failures = list(outcome.failures.values())
            values = _read_values(self.planned_values, self.ids, setup, outcome)
        else:
            failures = list(recovery.failures)
            values = _read_values(recovery.values, self.ids, setup, Outcome())
        planned_names = (recovery.values if recovery else self.planned_values).result_names

        # The cache may have lost results since the bag was planned.
        failed_ids = {failure.item for failure in failures}
        lost_ids = [
            item_id
            for item_id in self.ids
            if item_id in planned_names and item_id not in values and item_id not in failed_ids
        ]
        if lost_ids:
            recovery = self.recover(lost_ids, outcomes)
            failures += recovery.failures
            values |= _read_values(recovery.values, lost_ids, setup, Outcome())

        messages = {failure.item: failure.message for failure in failures}
        for item_id in self.ids:
            if item_id not in values:
                reason = messages.get(item_id, "a step that it needs failed")
                warnings.warn(f"{item_id} is left out: {reason}", stacklevel=1)
        return [(item_id, values[item_id]) for item_id in self.ids if item_id in values]


def _read_values(
    stored: StoredValues, ids: list[str], setup: WorkerSetup, outcome: Outcome
) -> dict[str, Any]:
    """Return the values of `ids` that are in the cache. `outcome` is of their batches."""
    cache = open_cache(setup)
    cache.get_namespace(stored.namespace).expected_packs = outcome.packs.get(stored.namespace, {})
    values = {}
    for item_id in ids:
        name = stored.result_names.get(item_id)
        if name is None or name[:KEY_SIZE] in outcome.missing_keys:
            continue
        try:
            name += outcome.reused_traces.get(name, b"")
            values[item_id] = stored.read_value(name, setup, cache)
        except MissingResultError:
            continue
    cache.close()
    return values
