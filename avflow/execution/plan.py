"""Assign a key to every needed result, and find those that the cache lacks."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..cache.digests import FileDigests, hash_bytes, hash_json
from ..cache.packs import Key
from ..cache.store import Cache, MissingResultError, Namespace, get_notes_namespace
from ..corpus.corpus import Corpus, Group
from ..graph.edges import find_missing_columns
from ..graph.instances import Column, Edge, Instance, Target, is_barrier, list_upstream
from ..support.errors import raise_usage_errors
from .columns import ColumnFields
from .demand import Demand, Unit, Units
from .outcomes import Failure, Note
from .recipes import Recipes

POOLING_ADVICE = (
    ", so that group has no model; fit one model for all groups with --set by=null, "
    "or in your own graph remove the step's 'by'"
)


class Plan:
    """The keys of `targets` and of their dependencies. Building it calls no node.

    A barrier's key lists only the rows that succeeded, so it changes when a failure is fixed.

    Args:
        fitted_keys: The keys of the barriers whose results come from a model file.

    Attributes:
        instances: In topological order.
        keys: By instance or column, and then by unit. None if the result or an input failed.
        failures: The results that failed themselves, and not through an input.
        used_rows: The rows that each group of a barrier receives.
    """

    def __init__(
        self,
        targets: Sequence[Target],
        corpora: Mapping[str, Corpus],
        cache: Cache,
        files: FileDigests,
        recipes: Recipes,
        fitted_keys: Mapping[Instance, dict[Group, Key]],
        known_failures: Mapping[Key, Failure],
    ) -> None:
        instances = list_upstream(target.instance for target in targets)
        raise_usage_errors(find_missing_columns(instances, corpora))
        self.demand = Demand(targets, corpora)
        self.instances = self.demand.instances
        self.corpora = corpora
        self.recipes = recipes
        self.cache = cache
        self._fitted_keys = fitted_keys
        self.columns = {
            column: ColumnFields(column, corpora[column.corpus], rows, files)
            for column, rows in self.demand.units.items()
            if isinstance(column, Column)
        }
        self._reduce_instances: dict[str, list[Instance]] = {}
        for instance in self.instances:
            if instance.step_type == "reduce":
                self._reduce_instances.setdefault(instance.step, []).append(instance)
            for edge in instance.edges.values():
                if edge.source in self.columns and not edge.optional:
                    self.columns[edge.source].mark_required()
        self.assign_keys(known_failures)

    def assign_keys(self, known_failures: Mapping[Key, Failure]) -> None:
        """Compute every key again, given the results that have failed so far."""
        self.keys: dict[Any, Mapping[Unit, Key | None]] = {
            column: fields.keys for column, fields in self.columns.items()
        }
        self.failures: dict[tuple[Instance, Unit], Failure] = {}
        self.used_rows: dict[tuple[Instance, Group], list[int]] = {}
        self._known_failures = known_failures
        # An error for each group that has utterances to process, but none to fit a model on.
        self.missing_models: dict[str, str] = {}
        self._split_rows: dict[tuple[Any, str | None], tuple[list[int], Key]] = {}
        self._reduce_rows: dict[object, list[int]] = {}
        for instance in self.instances:
            self._get_keys(instance)

    def find_missing(self) -> Units:
        """Return the units to compute. The dependencies of a cached result are not needed."""

        def select_uncached(instance: Instance, units: list[Unit]) -> list[Unit]:
            if not units:
                return units
            keys = self.keys[instance]
            cached_keys = self.get_namespace(instance).refresh()
            return [unit for unit in units if keys[unit] and keys[unit] not in cached_keys]

        return self.demand.propagate(select_uncached)

    def count_results(self, units: Units) -> int:
        return sum(len(units[instance]) for instance in self.instances)

    def get_namespace(self, instance: Instance) -> Namespace:
        return self.cache.get_namespace(self.recipes[instance].namespace)

    def list_result_names(self, instance: Instance, units: Iterable[Unit]) -> list[Any]:
        """Return the key of each unit, followed by the trace of the valid cached version if any.

        A worker then reads the version that the driver validated.
        """
        instance_keys = self.keys[instance]
        keys = [instance_keys[unit] for unit in units]
        traces = self.get_namespace(instance).traces
        if not traces:
            return keys
        return [key and key + traces.get(key, b"") for key in keys]

    def get_split_rows(self, source: Any, split: str | None) -> tuple[list[int], Key]:
        """Return the rows that an `all` edge gets from `source`, and the key of their values."""
        if (source, split) not in self._split_rows:
            keys = self._get_keys(source)
            rows = [row for row in self.corpora[source.corpus].get_rows(split) if keys[row]]
            self._split_rows[source, split] = rows, self._hash_rows(source, rows)
        return self._split_rows[source, split]

    def read_cached_notes(self) -> Iterator[Note]:
        """Yield the notes that are stored with the plan's results."""
        existing_namespaces = set(self.cache.list_namespaces())
        for instance in self.instances:
            namespace_name = get_notes_namespace(self.recipes[instance].namespace)
            if namespace_name not in existing_namespaces:
                continue
            namespace = self.cache.get_namespace(namespace_name)
            keys_with_notes = namespace.refresh()
            for unit, key in self.keys[instance].items():
                if key in keys_with_notes:
                    with suppress(MissingResultError):
                        for message in json.loads(namespace.read(key)):
                            item_name = self.demand.get_unit_name(instance, unit)
                            yield Note(instance.step, item_name, message)
            namespace.close()

    def _get_keys(self, instance: Any) -> Mapping[Unit, Key | None]:
        if instance in self.keys:
            return self.keys[instance]
        units = self.demand.units.get(instance, [])
        if not units:
            key_list = []
        elif instance in self._fitted_keys:
            key_list = [self._fitted_keys[instance].get(group) for group in units]
        elif instance.barrier:
            key_list = [self._compute_group_key(instance, group) for group in units]
        else:
            key_list = self._compute_row_keys(instance, units)
        keys = dict(zip(units, key_list, strict=True))
        if self._known_failures:
            for unit, key in keys.items():
                if key is not None and key in self._known_failures:
                    self.failures[instance, unit] = self._known_failures[key]
                    keys[unit] = None
        self.keys[instance] = keys
        return keys

    def _compute_row_keys(self, instance: Instance, rows: list[int]) -> list[Key | None]:
        recipe = self.recipes[instance]
        part_lists: list[list[Any]] = [[recipe.key] * len(rows)]
        for _, edge in sorted(instance.edges.items()):
            part_lists.append(self._list_input_keys(instance, rows, edge))
        # The ID seeds a random node, and selects the row that an `all` edge omits.
        is_random = recipe.description["seed"] is not None
        if is_random or any(edge.others for edge in instance.edges.values()):
            ids = self.corpora[instance.corpus].get_values("id", rows)
            part_lists.append([item_id.encode(errors="replace") for item_id in ids])
        return [
            None if None in parts else hash_bytes(b"".join(parts))
            for parts in zip(*part_lists, strict=True)
        ]

    def _list_input_keys(
        self, dependent: Instance, units: list[Unit], edge: Edge
    ) -> list[Key | None]:
        """For each of the dependent's `units`, return the key of its input from `edge`."""
        source: Any = edge.source
        source_keys = self._get_keys(source)
        if edge.others:
            splits = self.demand.list_source_splits(dependent, units, edge)
            return [self.get_split_rows(source, split)[1] for split in splits]
        source_units = self.demand.list_source_units(dependent, units, edge)
        if is_barrier(source) and source.by:
            known_groups = self._fitted_keys.get(source) or self.demand.get_group_rows(source)
            for unit, group in zip(units, source_units, strict=True):
                if group not in known_groups:
                    group_name = self.demand.get_unit_name(source, group)
                    message = f"'{source.step}' had no utterances with {group_name}"
                    if source.step_type == "fit" and source not in self._fitted_keys:
                        message += POOLING_ADVICE
                        self.missing_models.setdefault(group_name, message)
                    self._add_failure(dependent, unit, message)
        return [source_keys[unit] for unit in source_units]

    def _compute_group_key(self, barrier: Instance, group: Group) -> Key | None:
        group_rows = self.demand.get_group_rows(barrier).get(group)
        if group_rows is None:
            return None
        rows = self._select_successful_rows(barrier, group, group_rows)
        self.used_rows[barrier, group] = rows
        failed_count = len(group_rows) - len(rows)
        if failed_count > barrier.tolerate * len(group_rows) or (group_rows and not rows):
            message = f"stopped, because {failed_count} of its {len(group_rows)} utterances failed"
            self._add_failure(barrier, group, message)
            return None
        parts: list[Any] = [self.recipes[barrier].key, hash_json([barrier.by, group])]
        for _, edge in sorted(barrier.edges.items()):
            if edge.others or is_barrier(edge.source):
                parts += self._list_input_keys(barrier, [group], edge)
            else:
                parts.append(self._hash_rows(edge.source, rows))
        return None if None in parts else hash_bytes(b"".join(parts))

    def _select_successful_rows(
        self, barrier: Instance, group: Group, rows: list[int]
    ) -> list[int]:
        """Return the rows whose inputs succeeded; for a `reduce`, at every point of the sweep.

        The points are then scored on the same utterances, and so can be compared.
        """
        scope = (barrier.step, barrier.corpus, barrier.split, barrier.by, group)
        if scope in self._reduce_rows:
            return self._reduce_rows[scope]
        for instance in self._reduce_instances.get(barrier.step, [barrier]):
            for edge in instance.edges.values():
                if edge.others or is_barrier(edge.source):
                    continue
                keys = self._get_keys(edge.source)
                if self._known_failures or self.failures:
                    rows = [row for row in rows if row not in keys or keys[row]]
        if barrier.step_type == "reduce":
            self._reduce_rows[scope] = rows
        return rows

    def _hash_rows(self, source: Any, rows: list[int]) -> Key:
        """Return the key of a `Many`, whose `rows` must all have succeeded."""
        keys: Any = self._get_keys(source)
        ids = self.corpora[source.corpus].get_values("id", rows)
        return hash_bytes(b"".join([keys[row] for row in rows]) + hash_json(ids))

    def _add_failure(self, instance: Instance, unit: Unit, message: str) -> None:
        item_name = self.demand.get_unit_name(instance, unit)
        self.failures[instance, unit] = Failure(instance.label, item_name, message)
