from pathlib import Path
from typing import Annotated

import typer

from .. import options
from ..console import print_message
from ..graph_support import get_exit_code, print_run_summary


def demo(
    output_directory: Annotated[
        Path, typer.Option("-o", "--out", metavar="DIR", help="For the corpus and the results.")
    ] = Path("avflow-demo"),
    cache: options.CacheOption = None,
    jobs: options.JobsOption = None,
    overwrite: options.OverwriteOption = False,
) -> int:
    """Show vsep, enhance and separate on synthetic video."""
    from ...demo.corpus import write_conversation, write_corpus
    from ...demo.settings import DEMO_SETTINGS
    from ...flows.flow import Flow
    from ...inference.enhancing import enhance
    from ...inference.separating import separate
    from ..progress import ProgressReporter

    corpus_directory = output_directory / "corpus"
    print_message(f"Drawing a synthetic talking face into {corpus_directory}")
    manifest = write_corpus(corpus_directory, overwrite=overwrite)

    results_directory = output_directory / "results"
    flow = Flow(
        "vsep",
        DEMO_SETTINGS,
        cache=cache or output_directory / "cache",
        jobs=jobs,
        listeners=[ProgressReporter()],
    )
    result = flow.run(manifest, out=results_directory, overwrite=overwrite).compute()
    print_run_summary(result, results_directory)
    print_message(f"Listen to {results_directory / 'noisy'} and {results_directory / 'enhanced'}")
    exit_code = get_exit_code(result)

    video_path = output_directory / "conversation.mkv"
    write_conversation(video_path, overwrite=overwrite)
    for function, output_name in ((enhance, "cleaned.mkv"), (separate, "people")):
        output_path = output_directory / output_name
        (processed,) = function(video_path, output_path, overwrite=overwrite, jobs=jobs)
        if processed.error:
            print_message(processed.error)
            exit_code = 1
        else:
            command = f"avflow {function.__name__} {video_path} -o {output_path}"
            print_message(f"'{command}' wrote {processed.output}")
    print_message("The corpus is synthetic: these scores show that the chain works, not how well.")
    return exit_code
