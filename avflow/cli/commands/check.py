from .. import options
from ..graph_support import create_flow


def check(
    graph: options.GraphArgument,
    corpus: options.OptionalCorpusOption = None,
    corpus_format: options.CorpusFormatOption = None,
    settings: options.SettingsOption = None,
    plugins: options.PluginsOption = None,
    cache: options.CacheOption = None,
) -> None:
    """List the errors in a graph, and in a corpus if one is given."""
    flow = create_flow(graph, settings, plugins, corpus_format=corpus_format, cache=cache)
    flow.check(corpus)
    print(f"{flow.graph.name}: {len(flow.graph.steps)} steps, no problems")
