"""A run's outputs, which are read from the cache on demand, and its failures and notes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ..corpus.corpus import MAIN
from ..execution.engine import Engine
from ..execution.plan import Plan
from ..execution.stored_values import ValueReader
from ..graph.instances import Instance, Target
from ..storage.inputs import InputFiles
from ..storage.output_manifest import Command
from ..types.results import Table
from .identity import identify_command
from .tables import ResultEntry, build_table, rename_conflicts

COUNT_COLUMNS = ("expected", "used", "failed")
ITEM_COLUMNS = ("id", "speaker", "split")

# The targets of one output, each with the values of its sweep axes.
Targets = list[tuple[dict[str, Any], Target]]


@dataclass(frozen=True)
class FailureReport:
    """A failure, with a command that repeats it."""

    step: str
    item: str
    message: str
    command: str
    traceback: str = ""

    def __str__(self) -> str:
        description = f"{self.step}: {self.message}"
        return f"{self.item}: {description}" if self.item else description


class RunOutputs:
    """The data of a finished run. `Result` adds the public mapping interface and `save`.

    Attributes:
        graph: The graph's name.
        plan: The plan of the outputs.
        outputs: The targets of each output, by name.
        failures: The items that failed.
        winners: By `select` step, the axis values of its winners.
        inputs: The files that the run read, which saving never replaces.
        call: The `command` of the run's record.
        computed: By step, the number of results that were computed and not read from the cache.
        seconds: By step, the time that its node took.
        notes: The step, the item and the message of each note.
        workers: They write the files of `save`.
        kept_earlier_results: Whether `save` wrote to `failed-run` to preserve earlier results.
    """

    def __init__(
        self,
        graph: str,
        engine: Engine,
        plan: Plan,
        outputs: dict[str, Targets],
        failures: list[FailureReport],
        winners: dict[str, list[dict[str, Any]]],
        inputs: InputFiles,
        call: dict[str, Any],
    ) -> None:
        self.graph = graph
        self.plan = plan
        self.outputs = outputs
        self.failures = failures
        self.winners = winners
        self.inputs = inputs
        self.call = call
        self.computed = engine.totals.counts
        self.seconds = dict(engine.totals.seconds)
        self.notes = list(engine.notes)
        self.hooks = engine.registry.manager.hook
        self.workers = engine.workers
        self._engine = engine
        self.kept_earlier_results = False

    @property
    def command(self) -> Command:
        """The identity that the results are saved under."""
        return identify_command("run", self.call, self.plan.corpora[MAIN], self.outputs)

    @property
    def item_ids(self) -> set[str]:
        return {item for corpus in self.plan.corpora.values() for item in corpus.ids}

    @property
    def failed_ids(self) -> set[str]:
        return {failure.item for failure in self.failures}

    @property
    def complete(self) -> bool:
        """Whether each fit and reduce that is needed finished, and each output has a value."""
        for targets in self.outputs.values():
            for _, target in targets:
                keys = self.plan.keys[target.instance]
                has_value = (
                    keys[unit] is not None for unit in self.plan.demand.list_target_units(target)
                )
                is_complete = all(has_value) if target.instance.barrier else any(has_value)
                if not is_complete:
                    return False
        return True

    @property
    def columns(self) -> list[str]:
        """The names of the outputs that are columns of the corpus that the run writes."""
        return [name for name, targets in self.outputs.items() if targets[0][1].column]

    @property
    def plans(self) -> list[Plan]:
        """Every plan of the run, including those that came before a `select` or a `cut`."""
        return self._engine.plans

    def iterate_values(self, target: Target, rows: list[Any]) -> Iterator[tuple[Any, Any]]:
        """Yield each of `rows`, which are corpus rows or a barrier's groups, with its value."""
        return self._engine.read_values(self.plan, target, rows)

    def create_reader(self, target: Target, rows: list[Any] | None = None) -> ValueReader:
        """Return a reader with which `workers` get the values of `rows`, by default of all."""
        return ValueReader(self._engine, self.plan, target, rows)

    def is_single(self, name: str) -> bool:
        """Return whether the output `name` is one value: no sweep, no groups, no utterances."""
        (point, target), *other_targets = self.outputs[name]
        return target.instance.barrier and not (other_targets or point or target.instance.by)

    def entries(self, name: str, max_count: int | None = None) -> Iterator[ResultEntry]:
        """Yield each value of the output `name`, after a dict of the columns that identify it.

        The sweep axes come first. An axis gets a trailing underscore if another of these columns
        has its name.

        Args:
            max_count: The maximum number of values at each point of the sweep.
        """
        for point, target in self.outputs[name]:
            for unit, value in islice(self._engine.read_values(self.plan, target), max_count):
                yield self.describe_entry(point, target, unit), value

    def describe_entry(self, point: dict[str, Any], target: Target, unit: Any) -> dict[str, Any]:
        """Return the columns that `entries` gives with the value of `unit`."""
        identity = self._describe_unit(target.instance, unit)
        axis_columns = rename_conflicts(point, {"id", *identity})
        return {axis_columns[axis]: point[axis] for axis in point} | identity

    def _describe_unit(self, instance: Instance, unit: Any) -> dict[str, Any]:
        """Return the columns that identify a corpus row, or for a barrier a group."""
        if not instance.barrier:
            columns = self.plan.corpora[instance.corpus].columns
            return {name: columns[name][unit] for name in ITEM_COLUMNS if name in columns}
        expected_count = len(self.plan.demand.get_group_rows(instance)[unit])
        used_count = len(self.plan.used_rows[instance, unit])
        group_columns = rename_conflicts(instance.by, COUNT_COLUMNS).values()
        cells = [*unit, expected_count, used_count, expected_count - used_count]
        return dict(zip([*group_columns, *COUNT_COLUMNS], cells, strict=True))

    def table(self, name: str) -> Table | None:
        """Return the output `name` as a table, or None if its values are not tabular."""
        return build_table(self.entries(name))
