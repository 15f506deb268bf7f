from typing import Annotated, Literal

import typer

from .. import options
from ..console import print_message, print_result


def export(
    corpus: Annotated[
        str,
        typer.Argument(
            metavar="CORPUS", help="A manifest or a directory, such as one that 'prepare' wrote."
        ),
    ],
    output_directory: Annotated[
        str, typer.Option("-o", "--out", metavar="DIR", help="The directory for the manifests.")
    ],
    toolkit: Annotated[
        Literal["lhotse", "kaldi", "avhubert"], typer.Option("--format", help="The toolkit.")
    ],
    corpus_format: options.CorpusFormatOption = None,
    plugins: options.PluginsOption = None,
    jobs: options.JobsOption = None,
    scheduler: options.SchedulerOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Write a corpus's manifests for another toolkit."""
    from ...export.toolkits import export_corpus
    from ..progress import ProgressReporter

    file_names = export_corpus(
        corpus,
        output_directory,
        toolkit,
        corpus_format=corpus_format,
        plugins=plugins or (),
        overwrite=overwrite,
        on_note=print_message,
        jobs=jobs,
        scheduler=scheduler,
        listeners=[ProgressReporter()],
    )
    for file_name in file_names:
        print_result(f"{output_directory.rstrip('/')}/{file_name}")
