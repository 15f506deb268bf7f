from pathlib import Path
from typing import Annotated, Literal

import typer

from .. import options
from ..console import print_message


def download(
    corpus_name: Annotated[Literal["grid"], typer.Argument(metavar="CORPUS", help="The corpus.")],
    speakers: Annotated[
        list[str], typer.Argument(metavar="SPEAKER", help="From s1 to s34, without s21.")
    ],
    output_directory: Annotated[
        Path, typer.Option("-o", "--out", metavar="DIR", help="Gets a directory for each speaker.")
    ] = Path("grid"),
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="A mirror that has s1.zip and alignments.zip."),
    ] = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Download speakers of the GRID corpus."""
    from ...corpus.download import download_grid

    directories = download_grid(speakers, output_directory, url, print_message, overwrite=overwrite)
    for directory in directories:
        print(directory)
