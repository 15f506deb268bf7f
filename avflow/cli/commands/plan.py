from .. import options
from ..graph_support import create_flow


def plan(
    graph: options.GraphArgument,
    corpus: options.CorpusOption,
    corpus_format: options.CorpusFormatOption = None,
    settings: options.SettingsOption = None,
    plugins: options.PluginsOption = None,
    cache: options.CacheOption = None,
) -> None:
    """Print what a run would compute."""
    from ...export.table_text import as_columns

    flow = create_flow(graph, settings, plugins, corpus_format=corpus_format, cache=cache)
    table = flow.plan(corpus)
    for row in table.rows:
        del row["why"]
    print(as_columns(table))
    missing_count = sum(row["to run"] for row in table.rows)
    print(f"{missing_count:,} results to compute" if missing_count else "Nothing to compute")
