"""The arguments and options that several commands share."""

from collections.abc import Iterable
from glob import glob
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_WAIT_SECONDS = 60.0
CORPUS_HELP = "A manifest or a directory of recordings, or its URL."

GraphArgument = Annotated[
    str, typer.Argument(metavar="GRAPH", help="A YAML file, or a built-in graph such as vsep.")
]
FilesArgument = Annotated[
    list[str], typer.Argument(metavar="FILE", help="Recordings, or directories of them.")
]

CorpusOption = Annotated[str, typer.Option("--corpus", metavar="PATH", help=CORPUS_HELP)]
OptionalCorpusOption = Annotated[
    str | None, typer.Option("--corpus", metavar="PATH", help=CORPUS_HELP)
]
CorpusFormatOption = Annotated[
    str | None,
    typer.Option(
        "--corpus-format",
        metavar="NAME",
        help="The reader: manifest, lhotse, kaldi, grid, lrs, voxceleb, directory, or a plugin's. "
        "Default: the one that matches.",
    ),
]
SettingsOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="PATH=VALUE", help="Override a value of the graph."),
]
PluginsOption = Annotated[
    list[Path] | None, typer.Option("--plugin", metavar="FILE", help="A plugin in a .py file.")
]
CacheOption = Annotated[
    str | None,
    typer.Option("--cache", metavar="DIR|URL", help="Default: $AVFLOW_CACHE, or .avflow-cache."),
]
JobsOption = Annotated[
    int | None,
    typer.Option("-j", "--jobs", metavar="N", help="The number of processes. Default: one a core."),
]
SchedulerOption = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="A Dask scheduler, or its .json file."),
]
DashboardOption = Annotated[
    bool, typer.Option("--dashboard", help="Serve Dask's dashboard on 127.0.0.1.")
]
WaitOption = Annotated[
    float, typer.Option("--wait", metavar="SECONDS", help="The timeout for a missing worker.")
]
PdbOption = Annotated[
    bool, typer.Option("--pdb", help="Open the debugger where a node raises an exception.")
]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace edited files, and those of other commands.")
]
ModelOption = Annotated[
    Path | None,
    typer.Option("--model", metavar="FILE", help="Default: the general model for any face."),
]
ColumnsOption = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="NAME=VALUE", help="A manifest's field, such as speaker=s1."),
]
FaceOption = Annotated[
    int | None,
    typer.Option("--face", metavar="N", help="Only this person: the Nth to appear, from the left."),
]
TrackOption = Annotated[
    str | None,
    typer.Option(
        "--track", metavar="N|all", help="The audio track, from 1. Default: those with speech."
    ),
]
SpeakerCountOption = Annotated[
    int | None, typer.Option(metavar="N", help="How many people speak. Default: estimated.")
]
SpeakerNamesOption = Annotated[
    str | None,
    typer.Option("--speaker-names", metavar="A,B", help="Names for person 1, person 2 and so on."),
]
LevelSpeakersOption = Annotated[
    bool, typer.Option("--level-speakers", help="Bring all speakers to one loudness.")
]


def parse_assignments(assignments: Iterable[str] | None, option_name: str) -> dict[str, str]:
    """Return the values of the repeated `NAME=VALUE` option `option_name`, by name."""
    values = {}
    for assignment in assignments or ():
        name, separator, value = assignment.partition("=")
        if not name or not separator:
            message = f"expected NAME=VALUE, got '{assignment}'"
            raise typer.BadParameter(message, param_hint=option_name)
        values[name.strip()] = value.strip()
    return values


def expand_wildcards(names: Iterable[str]) -> list[Path]:
    """Expand patterns such as `*.mov`, which the shells of Windows pass on unchanged."""
    paths: list[Path] = []
    for name in names:
        matches = [] if Path(name).exists() else sorted(glob(name))  # noqa: PTH207
        paths += map(Path, matches or [name])
    return paths
