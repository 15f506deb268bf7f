"""Record what a command uses, and why it computes what it does."""

from pathlib import Path

from ..execution.demand import Units
from ..execution.engine import Engine
from ..execution.explanations import explain_missing_results
from ..execution.history import find_usage_record, write_usage_record
from ..execution.plan import Plan


class UsageRecorder:
    """Replaces the usage record of `graph_path` and `purpose`. See `write_usage_record`."""

    def __init__(self, engine: Engine, graph_path: Path, purpose: object) -> None:
        self._engine = engine
        self._graph_path = graph_path
        self._purpose = purpose
        # It is read now, because the first plan replaces it and later plans need it too.
        self._earlier_record = find_usage_record(engine, graph_path, purpose)
        # The tasks of a Dask collection run before the job exists, and record nothing.
        self._reasons = {
            step: ["it was computed as part of a Dask collection"] for step in engine.totals.counts
        }

    def add_plan(self, plan: Plan, missing: Units) -> None:
        """Record `plan`, and the reasons for its `missing` results, before they are computed."""
        reasons = explain_missing_results(plan, missing, self._engine.traces, self._earlier_record)
        for step, new_reasons in reasons.items():
            self._reasons[step] = list(dict.fromkeys(self._reasons.get(step, []) + new_reasons))
        self.write_record()

    def write_record(self) -> None:
        write_usage_record(self._engine, self._graph_path, self._purpose, self._reasons)
