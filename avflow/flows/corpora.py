"""Load the corpora of a graph."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ..corpus.corpus import MAIN, Corpus
from ..corpus.load import load_corpus
from ..corpus.source_files import locate_source_files
from ..graph.steps import Graph
from ..plugin.registry import Registry
from ..support.errors import UsageError
from ..support.text import record_text_reads

# A manifest, a directory, the URL of either, or a DataFrame.
type CorpusSource = Any


def load_corpora(
    graph: Graph, main_source: CorpusSource, corpus_format: str | None, registry: Registry
) -> tuple[dict[str, Corpus], list[Path | str]]:
    """Return the corpora by name, and the text files that they were loaded from.

    Args:
        corpus_format: The reader of the main corpus; by default the one that matches.
    """
    for plugin_name in graph.plugins:  # They may add corpus readers.
        with suppress(UsageError):  # `check_graph` reports it, with the other errors.
            registry.load_plugin(plugin_name)
    corpora = {}
    source_files: list[Path | str] = []
    for name, source in {MAIN: main_source, **graph.corpora}.items():
        with record_text_reads() as read_paths:
            if name == MAIN:
                corpus = load_corpus(
                    source,
                    corpus_format=corpus_format,
                    registry=registry,
                    has_cut_step=bool(graph.cuts),
                    test_fallback=graph.test_fallback,
                )
            elif source:
                corpus = load_corpus(source, registry=registry, is_auxiliary=True)
            else:
                corpus = Corpus.empty()
        corpora[name] = corpus
        source_files += locate_source_files(corpus, read_paths)
    return corpora, source_files
