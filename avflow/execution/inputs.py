"""Load the values that a batch's references stand for."""

import json
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ..cache.dependencies import ABSENT, Dependency
from ..cache.files import get_signature
from ..cache.packs import KEY_SIZE, Key
from ..cache.store import Namespace
from ..cache.trace_builder import ItemRecord
from ..graph.instances import Column, Instance
from ..plugin.codec import Serializer
from ..plugin.sources import is_built_in
from ..plugin.type_checks import unwrap_annotation
from ..storage.files import FileInfo
from ..types.many import Many
from .batches import GroupRows
from .downloads import Downloads
from .fields import FILE_FIELD_TYPES, ValueField, read_field
from .shared_values import SharedValue, SharedValues

# A payload, and the key of its trace.
type EncodedResult = tuple[bytes, Key]
# It takes a reference, adds what it reads to the item's record, and returns the argument.
type LoadFunction = Callable[[Any, ItemRecord], Any]


class InputFailedError(Exception):
    """An earlier step of the chain failed for this item."""


class InputLoader:
    """Loads the inputs of the instances in `namespaces`.

    Attributes:
        downloads: The remote files of the current batch.
        shared_values: The decoded results that many items take.
        recent_results: The uncommitted results for the current items by key, or None for a failure.
    """

    downloads: Downloads

    def __init__(self, serializer: Serializer, namespaces: Mapping[Instance, Namespace]) -> None:
        self._serializer = serializer
        self._namespaces = namespaces
        fit_count = sum(instance.step_type == "fit" for instance in namespaces)
        self.shared_values = SharedValues(serializer, fit_count)
        self.recent_results: dict[Key, EncodedResult | None] = {}

    def create_load_function(self, instance: Instance, input_name: str) -> LoadFunction:
        edge = instance.edges[input_name]
        source = edge.source
        load: LoadFunction
        if isinstance(source, Column):
            load = partial(self._load_field, source, may_mutate=not is_built_in(instance.node))
        elif source.barrier or instance.is_parent_edge(edge):
            values = self.shared_values
            load_shared = values.load if source.barrier else values.load_parent
            return partial(_load_shared_value, load_shared, self._namespaces[source], edge.fields)
        else:
            load = partial(self._load_result, self._namespaces[source], edge.fields)
        if not (instance.barrier or edge.others):
            return load
        annotation = unwrap_annotation(instance.signature.inputs[input_name].annotation)
        return partial(
            _load_many,
            load,
            omit_own_row=not instance.barrier and source.corpus == instance.corpus,
            as_list=getattr(annotation, "__origin__", annotation) is list,
        )

    def _load_result(
        self, namespace: Namespace, fields: tuple[str, ...], name: Key, item: ItemRecord
    ) -> Any:
        key = name[:KEY_SIZE]
        if key in self.recent_results:
            result = self.recent_results[key]
            if result is None:
                raise InputFailedError
            payload, trace = result
        else:
            payload = namespace.read(name)
            trace = name[KEY_SIZE:] or namespace.traces.get(key, b"")
        if trace:
            item.parents.add(trace)
        # Every dependent decodes its own copy, so a new result behaves exactly as a cached one.
        return self._serializer.decode(payload, fields)

    def _load_field(self, column: Column, field: Any, item: ItemRecord, *, may_mutate: bool) -> Any:
        if field is None:
            return None
        if type(field) is ValueField and not may_mutate:
            return field.value  # A copy of a fitted model would have to load its network again.
        if isinstance(field, FILE_FIELD_TYPES):
            if isinstance(field.version, FileInfo):
                path = str(self.downloads.fetch(field.path, field.version))
                field = field._replace(path=path, version=(get_signature(path), None))
            item.call.inputs[os.path.normpath(field.path)] = field.version
        elif column.kind == "text" and isinstance(field, str) and "." in field:
            item.add_text_argument(field)
        return read_field(column, field)


def _load_shared_value(
    load: Callable[..., SharedValue],
    namespace: Namespace,
    fields: tuple[str, ...],
    name: Key,
    item: ItemRecord,
) -> Any:
    shared = load(namespace, name, fields)
    if shared.trace:
        item.parents.add(shared.trace)
    item.call.shared_values.append(shared.value)
    return shared.value


def _load_many(
    load: LoadFunction, rows: GroupRows, item: ItemRecord, *, omit_own_row: bool, as_list: bool
) -> Any:
    def record_column_read(column: str) -> None:
        if column != "id":
            absent = Dependency("column", json.dumps([*rows.scope, column]), ABSENT)
            item.dependencies.add(rows.dependencies.get(column, absent))

    references = rows.references
    columns = {name: list(values) for name, values in rows.columns.items()}
    many = Many(
        lambda index: load(references[index], item), len(references), columns, record_column_read
    )
    if omit_own_row:
        many = many.without(item.name)
    return list(many) if as_list else many
