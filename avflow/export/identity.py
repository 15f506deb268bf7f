"""Identify a command that runs a graph on a corpus, for the output manifest."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..corpus.corpus import Corpus
from ..storage.files import compute_bytes_digest
from ..storage.locations import is_url
from ..storage.output_manifest import Command

# The graph of a call whose source is a dict.
DICT_GRAPH_NAME = "graph"
FINGERPRINT_ITEM_COUNT = 100


def identify_command(
    name: str, call: Mapping[str, Any], corpus: Corpus, step_names: Iterable[str]
) -> Command:
    """Return the identity of the command `name`: its graph and its corpus, but no overrides.

    Args:
        call: The `command` of the run's record.
        step_names: They identify a graph that is a dict.
    """
    working_directory = Path(call["folder"])
    graph: Path | str = call["graph"].removesuffix(".yaml")
    if (working_directory / call["graph"]).is_file():
        graph = working_directory / call["graph"]
    elif graph == DICT_GRAPH_NAME:
        graph = compute_names_digest(step_names)
    if call["corpus"] is None:
        return Command(name, [graph, compute_names_digest(corpus.ids)])
    if is_url(corpus.path):
        return Command(name, [graph, corpus.path])
    return Command(name, [graph, working_directory / corpus.path], _compute_fingerprint(corpus))


def _compute_fingerprint(corpus: Corpus) -> str:
    """Return a digest of the ids, and of the sizes of the first items' files."""
    sizes = []
    for column in corpus.file_columns:
        for path in corpus.resolve_paths(column)[:FINGERPRINT_ITEM_COUNT]:
            with suppress(OSError, ValueError):
                sizes.append(Path(path).stat().st_size)
    return compute_bytes_digest(json.dumps([corpus.ids, sizes]).encode())


def compute_names_digest(names: Iterable[str]) -> str:
    return compute_bytes_digest(json.dumps(sorted(set(names))).encode())
