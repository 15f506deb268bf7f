from typing import Annotated

import typer

from .. import options
from ..console import print_message, print_result
from ..graph_support import create_flow


def verify(
    graph: options.GraphArgument,
    corpus: options.CorpusOption,
    step: Annotated[str | None, typer.Argument(metavar="STEP", help="Only this step.")] = None,
    sample_count: Annotated[
        int, typer.Option("--sample-count", metavar="N", help="Results to check for each step.")
    ] = 5,
    corpus_format: options.CorpusFormatOption = None,
    settings: options.SettingsOption = None,
    plugins: options.PluginsOption = None,
    cache: options.CacheOption = None,
    jobs: options.JobsOption = None,
) -> int:
    """Recompute a sample of cached results, and compare it with the cache."""
    flow = create_flow(
        graph, settings, plugins, corpus_format=corpus_format, cache=cache, jobs=jobs
    )
    verifications = flow.verify(corpus, step, sample_count=sample_count)
    checked_count = mismatch_count = 0
    for verification in verifications:
        checked_count += verification.checked_count
        mismatch_count += len(verification.mismatches)
        for item, problem in verification.mismatches.items():
            print_result(": ".join(filter(None, [verification.label, item, problem])))
    print_result(f"Checked {checked_count:,} results: {mismatch_count:,} differ from the cache")
    if not mismatch_count:
        return 0
    print_message(
        "Such a node is not deterministic, or reads something that avflow cannot trace. Pass what "
        "it reads as a parameter, or empty the cache with 'avflow gc --all'."
    )
    return 1
