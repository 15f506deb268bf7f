from typing import Annotated

import typer

from ...support.errors import PARTIAL_FAILURE_EXIT_CODE
from .. import options
from ..console import print_failures, print_message
from ..graph_support import create_flow, debug_node_errors

ENHANCER_DATA_ADVICE = (
    "enhancer needs 30 minutes of one person's video to train fully. "
    "Under a minute adds almost nothing to the general model."
)


def fit(
    graph: options.GraphArgument,
    model_path: Annotated[
        str, typer.Option("-o", "--out", metavar="MODEL", help="The model file to write.")
    ],
    corpus: options.CorpusOption,
    corpus_format: options.CorpusFormatOption = None,
    settings: options.SettingsOption = None,
    plugins: options.PluginsOption = None,
    cache: options.CacheOption = None,
    jobs: options.JobsOption = None,
    scheduler: options.SchedulerOption = None,
    dashboard: options.DashboardOption = False,
    wait: options.WaitOption = options.DEFAULT_WAIT_SECONDS,
    pdb: options.PdbOption = False,
    overwrite: options.OverwriteOption = False,
) -> int:
    """Train a model for enhance or recognize."""
    if graph == "enhancer":
        print_message(ENHANCER_DATA_ADVICE)
    flow = create_flow(
        graph,
        settings,
        plugins,
        corpus_format=corpus_format,
        cache=cache,
        jobs=jobs,
        scheduler=scheduler,
        dashboard=dashboard,
        wait=wait,
        debug=pdb,
    )
    with debug_node_errors(pdb):
        model = flow.fit(corpus, out=model_path, overwrite=overwrite).compute()
    print_failures(model.failures)
    print_message(f"Model: {model_path}")
    return PARTIAL_FAILURE_EXIT_CODE if model.failures else 0
