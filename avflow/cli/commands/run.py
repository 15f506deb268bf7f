from typing import Annotated

import typer

from ...support.errors import UsageError
from .. import options
from ..console import print_message
from ..graph_support import create_flow, debug_node_errors, get_exit_code, print_run_summary


def run(
    graph: options.GraphArgument,
    output_directory: Annotated[
        str, typer.Option("-o", "--out", metavar="DIR", help="The directory for the results.")
    ],
    corpus: options.OptionalCorpusOption = None,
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
    """Run a graph on a corpus, or repeat a run from its run.json."""
    from ...flows.repeating import list_differences, read_run_record, repeat_run

    record = read_run_record(graph)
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
        if record:
            result = repeat_run(record, flow, corpus, output_directory, overwrite=overwrite)
        elif corpus is None:
            raise UsageError("run needs --corpus, or a run.json in place of the graph")
        else:
            result = flow.run(corpus, out=output_directory, overwrite=overwrite).compute()
    print_run_summary(result, output_directory)
    if record:
        for difference in list_differences(record, result):
            print_message(difference)
    return get_exit_code(result)
