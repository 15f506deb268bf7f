"""Record in the cache what the last run of each graph on each corpus used, for `why` and `gc`.

A usage record has these entries:

- `steps`: the recipe's description and the `sources` of each instance, by label.
- `columns`: the NUL-separated IDs and the joined keys of each column's fields.
- `live`: the joined keys that the run used, by namespace.
- `outdated`: the joined traces that the run found invalid.
- `reasons`: why the run computed results, by step.
- `has_failures`: whether any result failed.
"""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..cache.digests import hash_json
from ..cache.packs import Key
from ..cache.store import Cache
from ..graph.instances import Column, Instance
from ..plugin.codec import Serializer
from ..storage.remote import StorageError
from .engine import Engine

RECORDS_DIRECTORY = "runs"
RECORD_SUFFIX = ".run"
RECORD_ENTRIES = ("steps", "columns", "live", "outdated")
# A record without these is still valid, and `gc` must keep its results.
DEFAULT_ENTRIES = {"reasons": {}, "has_failures": False}


def write_usage_record(
    engine: Engine, graph_path: Path, purpose: object, reasons: dict[str, list[str]]
) -> None:
    """Record the engine's plans, in place of the last record of `graph_path` and `purpose`.

    Args:
        purpose: JSON data that identifies the command and the corpus.
    """
    live_keys: dict[str, list[Key]] = defaultdict(list)
    for namespace, keys in engine.files.used_keys.items():
        live_keys[namespace] += keys
    steps = {}
    columns = {}
    for plan in engine.plans:
        for instance in plan.instances:
            recipe = engine.recipes[instance]
            live_keys[recipe.namespace] += filter(None, plan.keys[instance].values())
            steps[instance.label] = recipe.description | {"sources": get_source_labels(instance)}
        for column, fields in plan.columns.items():
            ids = plan.corpora[column.corpus].get_values("id", fields.keys)
            columns[get_column_entry_name(column)] = [
                "\0".join(ids),
                b"".join(fields.keys.values()),
            ]

    outdated_traces = {trace for trace, is_valid in engine.traces.verdicts.items() if not is_valid}
    if outdated_traces:
        # A recomputed result may have the same trace as the version that was invalid.
        for namespace in live_keys.keys() - engine.files.used_keys.keys():
            outdated_traces.difference_update(engine.cache.get_namespace(namespace).traces.values())

    record = {
        "steps": steps,
        "columns": columns,
        "live": {namespace: b"".join(keys) for namespace, keys in live_keys.items()},
        "outdated": b"".join(outdated_traces),
        "reasons": reasons,
        "has_failures": bool(engine.failures),
    }
    # A read-only cache still serves a run that computes nothing.
    with suppress(OSError, StorageError):
        record_name = _get_record_name(graph_path, purpose)
        engine.cache.storage.write(record_name, engine.serializer.encode(record))


def find_usage_record(engine: Engine, graph_path: Path, purpose: object) -> dict[str, Any] | None:
    """Return the record of `purpose`, or else another of the graph, which shows its changes."""
    record = read_own_usage_record(engine, graph_path, purpose)
    if record:
        return record
    for name in list_usage_records(engine.cache, prefix=hash_json(str(graph_path)).hex()):
        record = read_usage_record(engine.cache, name, engine.serializer)
        if record:
            return record
    return None


def read_own_usage_record(
    engine: Engine, graph_path: Path, purpose: object
) -> dict[str, Any] | None:
    name = _get_record_name(graph_path, purpose)
    return read_usage_record(engine.cache, name, engine.serializer)


def list_usage_records(cache: Cache, prefix: str = "") -> list[str]:
    file_names = sorted(cache.storage.list_files(RECORDS_DIRECTORY, prefix))
    return [f"{RECORDS_DIRECTORY}/{name}" for name in file_names if name.endswith(RECORD_SUFFIX)]


def read_usage_record(cache: Cache, name: str, serializer: Serializer) -> dict[str, Any] | None:
    """Return None if the record is missing or corrupt."""
    try:
        record = serializer.decode(cache.storage.read(name))
        return DEFAULT_ENTRIES | record | {entry: record[entry] for entry in RECORD_ENTRIES}
    except OSError, ValueError, TypeError, KeyError:
        return None


def get_source_labels(instance: Instance) -> dict[str, str]:
    return {name: edge.source.label for name, edge in instance.edges.items()}


def get_column_entry_name(column: Column) -> str:
    return f"{column.label} as {column.kind}"


def _get_record_name(graph_path: Path, purpose: object) -> str:
    stem = f"{hash_json(str(graph_path)).hex()}-{hash_json(purpose).hex()}"
    return f"{RECORDS_DIRECTORY}/{stem}{RECORD_SUFFIX}"
