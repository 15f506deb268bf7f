"""Work backwards from the targets to the rows and groups that each instance must cover."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from ..corpus.corpus import Corpus, Group
from ..graph.instances import Column, Edge, Instance, Target, list_upstream
from ..support.errors import UsageError, format_suggestion

# What one result is for: a row index for a `map`, and a group for a `fit` or a `reduce`.
type Unit = Any
# By instance or column.
type Units = dict[Any, list[Unit]]

# Searching more IDs for a similar one would delay the error message.
MAX_SUGGESTION_ID_COUNT = 10_000


class Demand:
    """What `targets` need, regardless of the cache.

    Attributes:
        instances: The targets and their dependencies, in topological order.
        units: The sorted units of each instance and column.
    """

    def __init__(self, targets: Sequence[Target], corpora: Mapping[str, Corpus]) -> None:
        self._targets = targets
        self._corpora = corpora
        self._groups: dict[Instance, dict[Group, list[int]]] = {}
        self.instances = list_upstream(target.instance for target in targets)
        self.units = self.propagate(lambda _, units: units)

    def propagate(self, select_units: Callable[[Instance, list[Unit]], list[Unit]]) -> Units:
        """Return the needed units, following only those that `select_units` returns."""
        requested: dict[Instance | Column, set[Unit]] = defaultdict(set)
        for target in self._targets:
            requested[target.instance].update(self.list_target_units(target))
        selected: Units = {}
        for instance in reversed(self.instances):
            units = select_units(instance, sorted(requested.pop(instance, ())))
            selected[instance] = units
            if units:
                for edge in instance.edges.values():
                    requested[edge.source].update(self.list_source_units(instance, units, edge))
        return selected | {column: sorted(rows) for column, rows in requested.items()}

    def list_target_units(self, target: Target) -> Sequence[Unit]:
        """Raise `UsageError` if the target names an unknown ID or group, or an empty split."""
        instance = target.instance
        if instance.barrier:
            return self._list_target_groups(target)
        corpus = self._corpora[instance.corpus]
        if target.ids is not None:
            rows_by_id = {item_id: row for row, item_id in enumerate(corpus.ids)}
            for item_id in target.ids:
                if item_id not in rows_by_id:
                    suggestion = format_suggestion(item_id, corpus.ids[:MAX_SUGGESTION_ID_COUNT])
                    raise UsageError(f"{corpus.path} has no id '{item_id}'{suggestion}")
            return sorted(rows_by_id[item_id] for item_id in target.ids)
        if instance.cut_step:  # A cut may validly yield no piece.
            return corpus.get_rows(target.split)[: target.first]
        return self._get_split_rows(instance, instance.corpus, target.split)[: target.first]

    def get_unit_name(self, instance: Instance, unit: Unit) -> str:
        """Return the ID of a row, or a group as `speaker=s1, gender=f`."""
        if instance.barrier:
            pairs = zip(instance.by, unit, strict=True)
            return ", ".join(f"{column}={value}" for column, value in pairs)
        return self._corpora[instance.corpus].ids[unit]

    def get_group_rows(self, barrier: Instance) -> dict[Group, list[int]]:
        """Return the rows of each group of a `fit` or a `reduce`."""
        if barrier not in self._groups:
            rows: Sequence[int] = []
            if barrier.edges:
                rows = self._get_split_rows(barrier, barrier.corpus, barrier.split)
            self._groups[barrier] = self._corpora[barrier.corpus].group_rows(rows, barrier.by)
        return self._groups[barrier]

    def list_source_groups(
        self, dependent: Instance, units: list[Unit], barrier: Instance
    ) -> list[Group]:
        """For each of the dependent's `units`, return the group of `barrier` that it takes."""
        if not dependent.barrier:
            return self._corpora[dependent.corpus].get_groups(units, barrier.by)
        column_indices = [dependent.by.index(column) for column in barrier.by]
        return [tuple(group[index] for index in column_indices) for group in units]

    def list_source_splits(
        self, dependent: Instance, units: list[Unit], edge: Edge
    ) -> list[str | None]:
        """For each of the dependent's `units`, return the split that an `all` edge reads."""
        if edge.split != "same":
            return [edge.split] * len(units)
        corpus = self._corpora[dependent.corpus]
        if "split" not in corpus.columns:
            return [None] * len(units)
        splits = corpus.get_values("split", units)
        source_corpus = self._corpora[edge.source.corpus]
        translations = {
            split: corpus.translate_split(split, source_corpus) for split in set(splits)
        }
        return [translations[split] for split in splits]

    def list_source_units(
        self, dependent: Instance, units: list[Unit], edge: Edge
    ) -> Collection[Unit]:
        """Return the units of the edge's source that the dependent's `units` take."""
        source = edge.source
        if dependent.is_parent_edge(edge):
            parent_rows = self._corpora[dependent.corpus].parent_rows
            return [parent_rows[row] for row in units]
        if edge.others:
            rows: list[int] = []
            if len(self._corpora[source.corpus]):
                for split in set(self.list_source_splits(dependent, units, edge)):
                    rows += self._get_split_rows(dependent, source.corpus, split)
            return rows
        if isinstance(source, Instance) and source.barrier:
            return self.list_source_groups(dependent, units, source)
        if dependent.barrier:
            group_rows = self.get_group_rows(dependent)
            return [row for group in units for row in group_rows.get(group, ())]
        return units

    def _list_target_groups(self, target: Target) -> list[Group]:
        barrier = target.instance
        groups = {
            self.get_unit_name(barrier, group): group for group in self.get_group_rows(barrier)
        }
        for name in target.ids or ():
            if name not in groups:
                suggestion = format_suggestion(name, groups)
                raise UsageError(f"'{barrier.step}' has no group '{name}'{suggestion}")
        return [groups[name] for name in target.ids or groups]

    def _get_split_rows(
        self, instance: Instance, corpus_name: str, split: str | None
    ) -> Sequence[int]:
        """Raise `UsageError` at the location of `instance` if the split is empty."""
        corpus = self._corpora[corpus_name]
        rows = corpus.get_rows(split)
        if not rows:
            split_names = ", ".join(sorted(set(corpus.columns.get("split", ())))) or "nothing"
            raise UsageError(
                f"{instance.location}: {instance.step}: no utterance is in the split '{split}'; "
                f"{corpus.path} has {split_names}"
            )
        return rows
