"""The commands that need a corpus, as functions for scripts and notebooks."""

from collections.abc import Mapping
from typing import Any

from .export.result import Result
from .flows.corpora import CorpusSource
from .flows.flow import Flow, Location
from .flows.lazy import Lazy
from .graph.overrides import Settings
from .inference.model import Model

type GraphSource = Location | Mapping[str, Any]


def load(graph: GraphSource, set: Settings = (), **options: Any) -> Flow:
    """Read a graph, and return its `Flow`.

    Args:
        graph: A file, the name of a built-in graph, or a dict.
        set: Overrides, such as `{"snr": [0, 5]}` or `["snr=[0, 5]"]`.
        options: The other attributes of `Flow`, such as `plugins`, `cache` and `jobs`.

    Raises:
        UsageError: If the graph does not exist, or has a syntax error.
    """
    flow = Flow(graph, set, **options)
    flow.graph  # noqa: B018  (Reading it raises any error now.)
    return flow


def run(
    graph: GraphSource, corpus: CorpusSource, set: Settings = (), **options: Any
) -> Lazy[Result]:
    """Return `load(graph, set, **options).run(corpus)`."""
    return load(graph, set, **options).run(corpus)


def fit(
    graph: GraphSource, corpus: CorpusSource, set: Settings = (), **options: Any
) -> Lazy[Model]:
    """Return `load(graph, set, **options).fit(corpus)`."""
    return load(graph, set, **options).fit(corpus)


def check(
    graph: GraphSource, corpus: CorpusSource = None, set: Settings = (), **options: Any
) -> None:
    """Call `load(graph, set, **options).check(corpus)`."""
    load(graph, set, **options).check(corpus)
