"""Tell a worker where to find each input: in a cached result, a corpus field, or several."""

import json
from collections.abc import Iterable
from typing import Any

from ..cache.dependencies import Resolver
from ..corpus.corpus import Group
from ..graph.instances import Edge, Instance, is_barrier
from .batches import GroupRows
from .demand import Unit
from .plan import Plan


class ReferenceBuilder:
    """Valid for as long as the keys of `plan` and the cache's index are unchanged."""

    def __init__(self, plan: Plan, resolver: Resolver) -> None:
        self._plan = plan
        self._resolver = resolver
        self._split_rows: dict[tuple[Any, str | None], GroupRows] = {}

    def list_references(self, dependent: Instance, units: list[Unit], edge: Edge) -> list[Any]:
        """For each of the dependent's `units`, return the reference of its input from `edge`."""
        plan = self._plan
        source = edge.source
        if edge.others:
            splits = plan.demand.list_source_splits(dependent, units, edge)
            return [self._get_split_rows(source, split) for split in splits]
        if dependent.barrier and not is_barrier(source):
            return [
                self._build_group_rows(
                    source, plan.used_rows[dependent, group], dependent.split, dependent.by, group
                )
                for group in units
            ]
        source_units = plan.demand.list_source_units(dependent, units, edge)
        return self._list_unit_references(source, source_units)

    def _list_unit_references(self, source: Any, units: Iterable[Unit]) -> list[Any]:
        if isinstance(source, Instance):
            return self._plan.list_result_names(source, units)
        fields = self._plan.columns[source].fields
        return [fields[row] for row in units]

    def _get_split_rows(self, source: Any, split: str | None) -> GroupRows:
        """The items of a batch share one object, which is then pickled once."""
        if (source, split) not in self._split_rows:
            rows, _ = self._plan.get_split_rows(source, split)
            self._split_rows[source, split] = self._build_group_rows(source, rows, split, (), ())
        return self._split_rows[source, split]

    def _build_group_rows(
        self, source: Any, rows: list[int], split: str | None, by: tuple[str, ...], group: Group
    ) -> GroupRows:
        corpus = self._plan.corpora[source.corpus]
        columns = {name: corpus.get_values(name, rows) for name in corpus.metadata_columns}
        scope = [source.corpus, split, by, group]
        dependencies = {
            name: self._resolver.resolve("column", json.dumps([*scope, name]))
            for name in columns
            if name != "id"  # The key covers the IDs.
        }
        return GroupRows(self._list_unit_references(source, rows), columns, scope, dependencies)
