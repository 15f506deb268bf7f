"""The content of `run.json`."""

import hashlib
import platform
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from ..corpus.corpus import MAIN
from ..formats.version import FORMAT_VERSION
from ..graph.serialization import serialize_instances
from ..support.version import VERSION
from .outputs import RunOutputs


def build_run_record(result: RunOutputs) -> dict[str, Any]:
    """Return the record of `result`. Saving adds `files`, the names of its output files."""
    instances = list(
        dict.fromkeys(instance for plan in result.plans for instance in plan.instances)
    )
    code_digests: dict[str, str] = {}
    for instance in instances:
        code_digests.update(sorted(result.plan.recipes[instance].description["code"].items()))
    versions = {"avflow": VERSION, "python": platform.python_version(), "code": code_digests}
    notes = [{"step": step, "item": item, "message": text} for step, item, text in result.notes]
    return {
        "format": FORMAT_VERSION,
        "graph": result.graph,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": result.call,
        "corpus": str(result.plan.corpora[MAIN].path),
        "corpus_digest": _compute_corpus_digest(result),
        "versions": versions,
        "seed": result.plan.instances[0].seed,
        "complete": result.complete,
        "steps": serialize_instances(instances),
        "selected": result.winners,
        "computed": result.computed,
        "seconds": result.seconds,
        "failures": [asdict(failure) for failure in result.failures],
        "notes": notes,
    }


def _compute_corpus_digest(result: RunOutputs) -> str:
    """Return a digest of the ids and splits, and of the values and files that the run used."""
    corpus = result.plan.corpora[MAIN]
    ids_and_splits = [*corpus.ids, *corpus.columns.get("split", ())]
    hasher = hashlib.sha256("\0".join(ids_and_splits).encode(errors="replace"))
    for plan in result.plans:
        for column in plan.columns.values():
            hasher.update(b"".join(column.keys.values()))
    return hasher.hexdigest()[:32]
