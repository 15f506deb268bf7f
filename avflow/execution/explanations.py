"""Explain why results must be computed, by comparing a plan with an earlier usage record."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..cache.packs import split_keys
from ..cache.traces import TraceValidator
from ..graph.instances import Column, Instance
from ..plugin.plugin_files import MODULE_PREFIX
from .demand import Units
from .history import get_column_entry_name, get_source_labels
from .plan import Plan

MAX_LISTED_COUNT = 3


def explain_missing_results(
    plan: Plan, missing: Units, traces: TraceValidator, record: dict[str, Any] | None
) -> dict[str, list[str]]:
    """Return the reasons for each step that has `missing` results.

    Args:
        record: The usage record of the graph's last run, if it has one.
    """
    default_reason = "its results are not in the cache" if record else "it has not run before"
    reasons_by_step: dict[str, dict[str, None]] = {}
    for instance in plan.instances:
        if not missing[instance]:
            continue
        reasons = list(_list_recorded_changes(plan, missing, instance, record)) if record else []
        reasons += _list_changed_dependencies(plan, missing, instance, traces)
        step_reasons = reasons_by_step.setdefault(instance.step, {})
        step_reasons |= dict.fromkeys(reasons or [default_reason])
    return {step: list(reasons) for step, reasons in reasons_by_step.items()}


def _list_changed_dependencies(
    plan: Plan, missing: Units, instance: Instance, traces: TraceValidator
) -> list[str]:
    outdated_traces = plan.get_namespace(instance).outdated_traces
    keys = [plan.keys[instance][unit] for unit in missing[instance]]
    instance_traces = {outdated_traces[key] for key in keys if key and key in outdated_traces}
    names = traces.describe_changes(instance_traces)
    return [f"{name} has changed" for name in names[:MAX_LISTED_COUNT]]


def _list_recorded_changes(
    plan: Plan, missing: Units, instance: Instance, record: dict[str, Any]
) -> Iterator[str]:
    new = plan.recipes[instance].description
    old = record["steps"].get(instance.label)
    if old is None or not new.keys() <= old.keys():
        yield f"{instance.label} is new"
        return
    if new["node"] != old["node"]:
        yield f"the node is {new['node']}, and was {old['node']}"
        return
    yield from _list_recipe_changes(instance, old, new)
    for edge in instance.edges.values():
        if isinstance(edge.source, Column):
            yield from _list_column_changes(plan, missing, edge.source, record)
        elif missing[edge.source]:
            yield f"'{edge.source.step}' runs first"
    has_same_recipe = all(new[name] == old[name] for name in new)
    has_missing_input = any(missing[source] for source in instance.sources)
    if instance.barrier and has_same_recipe and not has_missing_input:
        yield "its list of utterances, or their results, have changed"


def _list_recipe_changes(
    instance: Instance, old: dict[str, Any], new: dict[str, Any]
) -> Iterator[str]:
    for name in sorted(new["parameters"].keys() | old["parameters"].keys()):
        old_value = old["parameters"].get(name)
        new_value = new["parameters"].get(name)
        if new_value == old_value:
            continue
        if isinstance(instance.params.get(name), Path):
            yield f"parameter '{name}' names a file that has changed"
        else:
            yield f"parameter '{name}' is {new_value!r}, and was {old_value!r}"
    for name in sorted({name for name, _ in new["code"].items() ^ old["code"].items()}):
        if not name.endswith("(imports)") or name in old["code"]:
            yield f"the code of {name.removeprefix(MODULE_PREFIX)} has changed"
    if new["seed"] != old["seed"]:
        yield f"the seed is {new['seed']}, and was {old['seed']}"
    if new["edges"] != old["edges"] or get_source_labels(instance) != old["sources"]:
        yield "its input references have changed"


def _list_column_changes(
    plan: Plan, missing: Units, column: Column, record: dict[str, Any]
) -> Iterator[str]:
    entry = record["columns"].get(get_column_entry_name(column))
    if not entry:
        return
    joined_ids, joined_keys = entry
    old_keys = dict(zip(joined_ids.split("\0"), split_keys(joined_keys), strict=False))
    ids = plan.corpora[column.corpus].ids
    keys = plan.columns[column].keys
    new_ids = []
    changed_ids = []
    for row in missing.get(column, []):
        if ids[row] not in old_keys:
            new_ids.append(ids[row])
        elif old_keys[ids[row]] != keys[row]:
            changed_ids.append(ids[row])
    if new_ids:
        yield f"{column.label} is new for {_format_ids(new_ids)}"
    if changed_ids:
        yield f"{column.label} has changed for {_format_ids(changed_ids)}"


def _format_ids(ids: list[str]) -> str:
    text = ", ".join(ids[:MAX_LISTED_COUNT])
    if len(ids) > MAX_LISTED_COUNT:
        text += f" and {len(ids) - MAX_LISTED_COUNT} more"
    return text
