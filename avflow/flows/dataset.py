"""Computed steps as a map-style data set, such as PyTorch's `DataLoader` takes."""

import os
import threading
from collections.abc import Sequence
from typing import Any

from ..cache.store import Cache, MissingResultError
from ..execution.engine import Engine
from ..execution.plan import Plan
from ..execution.stored_values import StoredValues, open_cache
from ..export.outputs import FailureReport
from ..graph.instances import Target
from ..support.errors import AvflowError


class Dataset(Sequence[dict[str, Any]]):
    """Each item has an utterance's `id` and a value for each step, which it reads from the cache.

    Attributes:
        ids: The utterances for which every step succeeded.
        failures: Why the others are omitted.
    """

    def __init__(
        self, engine: Engine, plan: Plan, targets: dict[str, Target], failures: list[FailureReport]
    ) -> None:
        first_target = next(iter(targets.values()))
        rows = plan.demand.list_target_units(first_target)
        for target in targets.values():
            keys = plan.keys[target.instance]
            rows = [row for row in rows if keys[row]]
        self.ids = plan.corpora[first_target.instance.corpus].get_values("id", rows)
        self.failures = failures
        self._steps = {
            name: StoredValues.from_plan(plan, target, rows) for name, target in targets.items()
        }
        self._setup = engine.create_setup(plan, is_read_only=True)
        self._caches: dict[tuple[int, int], Cache] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_caches": {}}

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[item_index] for item_index in range(len(self))[index]]
        # Forked loaders and threads must not share the position of an open file.
        reader = os.getpid(), threading.get_ident()
        if reader not in self._caches:
            self._caches[reader] = open_cache(self._setup)
        item_id = self.ids[index]
        item = {"id": item_id}
        for step_name, values in self._steps.items():
            result_name = values.result_names[item_id]
            try:
                item[step_name] = values.read_value(result_name, self._setup, self._caches[reader])
            except MissingResultError:
                raise AvflowError(
                    f"'{step_name}' of {item_id} is no longer in the cache; call dataset() again"
                ) from None
        return item
