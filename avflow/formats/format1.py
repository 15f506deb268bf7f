"""Convert graphs, models and run records of format 1, which avflow 0.1 to 0.3 wrote, to format 2.

Each reader calls this module as it loads a file. No other module knows a former name or layout.
"""

import json
import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import yaml

from ..plugin.registry import Registry
from ..plugin.value_types import CORE_PLUGIN, CORE_TYPES
from ..storage.files import escape_file_name
from ..support.errors import UsageError

type JsonObject = dict[str, Any]
type CsvRow = dict[str, str]

RENAMED_TYPES = {"decoder.words": "hmm.words"}
# By node, the scores that are ratios whose denominators vary between utterances.
RATIO_SCORES = {
    "metrics.word_accuracy": ("word_errors", "character_errors", "keywords"),
    "metrics.label_accuracy": ("frames", "non_silent", "edit", "boundary_ms"),
    "metrics.harm": ("lost",),
    "metrics.separation": ("diarisation_error",),
}


def convert_graph(document: JsonObject) -> JsonObject:
    """Return a parsed graph in format 2, whose grammar is that of format 1."""
    return document | {"avflow": 2}


def convert_graph_text(text: str) -> str:
    """Return the text of a valid graph in format 2. Comments and layout are unchanged."""
    root = yaml.compose(text, Loader=yaml.BaseLoader)
    assert root is not None
    for key, value in root.value:
        if key.value == "avflow":
            return text[: value.start_mark.index] + "2" + text[value.end_mark.index :]
    return text


def convert_model(
    header: JsonObject, members: Mapping[str, bytes], registry: Registry
) -> tuple[JsonObject, dict[str, bytes]]:
    """Return a model's header and its other archive members in format 2.

    Args:
        registry: Tells a plugin's own value types from avflow's.
    """
    steps = [_convert_step(step, header["seed"]) for step in header["steps"]]
    converted_members = dict(members)
    for step in steps:
        for _, member_name in step.get("values", ()):
            converted_members[member_name] = _convert_payload(members[member_name], registry)
    return header | {"format": 2, "steps": steps}, converted_members


def _convert_step(step: JsonObject, graph_seed: int) -> JsonObject:
    """Add the keys that avflow 0.1 did not write."""
    defaults = {"seed": graph_seed, "batch": 1, "resources": {}, "origin": None}
    return step | {key: value for key, value in defaults.items() if key not in step}


def _convert_payload(payload: bytes, registry: Registry) -> bytes:
    """Convert the JSON tree of an encoded value. The array data after it is unchanged."""
    tree_json, separator, array_data = payload.partition(b"\0")
    tree = json.loads(tree_json, object_hook=partial(_convert_tree_node, registry=registry))
    return json.dumps(tree, separators=(",", ":")).encode() + separator + array_data


def _convert_tree_node(tree_node: JsonObject, registry: Registry) -> JsonObject:
    if "object" not in tree_node:
        return tree_node
    type_name, body = tree_node["object"]
    if type_name == "neural.lip_guided":
        # Its first layers were named `in`, which PyTorch cannot export.
        weights = dict(body["dict"])["weights"]
        weights["dict"] = [
            [name.replace(".in.", ".entry."), array] for name, array in weights["dict"]
        ]
    return {"object": [_convert_type_name(type_name, registry), body]}


def _convert_type_name(type_name: str, registry: Registry) -> str:
    """avflow 0.1 named a shared type, such as `Topology`, after the first plugin to mention it."""
    plugin_name, _, class_name = type_name.rpartition(".")
    if all(core_type.__name__ != class_name for core_type in CORE_TYPES):
        return RENAMED_TYPES.get(type_name, type_name)
    registry.load_plugin(plugin_name)  # Raises if it is missing, since the class may be its own.
    try:
        registry.get_codec(type_name)
    except UsageError:
        return f"{CORE_PLUGIN}.{class_name}"
    return type_name


def convert_run_record(record: JsonObject) -> JsonObject:
    """Return the content of `run.json` in format 2. Before avflow 0.3, `command` is None."""
    command = record.get("command")
    if command is not None:
        command = {"corpus_format": None} | command
    return record | {"format": 2, "command": command, "converted_from": 1}


def get_output_digests(record: JsonObject) -> dict[str, str] | None:
    """Return the digest of each result file, if the record holds them as in avflow 0.3."""
    return record.get("checksums")


@dataclass(frozen=True)
class PooledRatio:
    """A ratio that was saved without its denominators, and so cannot be pooled again."""

    value: float | None
    """Its value over all its utterances, if a table of the run has that."""


def recover_pooled_ratio(
    record: JsonObject,
    tables: Mapping[str, list[CsvRow]],
    *,
    output_name: str,
    score_name: str,
    point_cells: CsvRow,
    scores: Collection[float],
) -> PooledRatio | None:
    """Return None if `scores`, a column without denominators, can be pooled by their mean.

    Args:
        record: The run's record, in either format.
        tables: The rows of each of its CSV outputs.
        point_cells: The cells of the sweep axes in the rows that `scores` come from.
    """
    if record.get("converted_from") != 1:
        return None
    steps = record["steps"]
    pooled_value = _find_pooled_value(steps, tables, output_name, score_name, point_cells)
    if pooled_value is not None:
        is_mean = math.isclose(pooled_value, fmean(scores), abs_tol=1e-9)
        return None if is_mean else PooledRatio(pooled_value)
    for step in steps:
        is_output = escape_file_name(step["step"]) == output_name
        if is_output and score_name in RATIO_SCORES.get(step["node"], ()):
            return PooledRatio(None)
    return None


def _find_pooled_value(
    steps: list[JsonObject],
    tables: Mapping[str, list[CsvRow]],
    output_name: str,
    score_name: str,
    point_cells: CsvRow,
) -> float | None:
    """Return the score's value in a `report.mean` table of the same utterances, if any."""
    score_rows = [row for row in tables[output_name] if point_cells.items() <= row.items()]
    splits = {row.get("split") for row in score_rows}
    column = "mean" if score_name == "value" else score_name
    for step in steps:
        if step["node"] != "report.mean" or step["by"]:
            continue
        edge = step["in"]["values"]
        if edge["fields"] or not isinstance(edge["source"], int):
            continue
        if escape_file_name(steps[edge["source"]]["step"]) != output_name:
            continue
        if step["split"] is not None and splits != {step["split"]}:
            continue
        # The first row at a point is the total; rows for each `pairing` follow it.
        for row in tables.get(escape_file_name(step["step"]), []):
            is_same_point = point_cells.items() <= row.items()
            if is_same_point and row["used"] == str(len(score_rows)) and f"{column}_ci" in row:
                with suppress(ValueError):
                    value = float(row.get(column, ""))
                    return value if math.isfinite(value) else None
                return None
    return None
