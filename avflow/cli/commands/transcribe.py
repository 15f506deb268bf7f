from typing import Annotated, Literal

import typer

from .. import options
from ..media_support import parse_track, report_outputs


def transcribe(
    files: options.FilesArgument,
    output_path: Annotated[
        str,
        typer.Option("-o", "--out", metavar="PATH", help="A .srt, .vtt or .json, or a directory."),
    ],
    model: Annotated[
        str | None, typer.Option(metavar="NAME|DIR", help="Default: openai/whisper-small.")
    ] = None,
    language: Annotated[
        str | None, typer.Option(metavar="CODE", help="Such as en. Default: detected.")
    ] = None,
    file_format: Annotated[
        Literal["srt", "vtt", "json"] | None,
        typer.Option("--format", help="The format of the files in an output directory."),
    ] = None,
    max_line_length: Annotated[
        int, typer.Option(metavar="N", help="Characters in a line, with the speaker's name.")
    ] = 42,
    track: options.TrackOption = None,
    speaker_count: options.SpeakerCountOption = None,
    speaker_names: options.SpeakerNamesOption = None,
    settings: options.SettingsOption = None,
    plugins: options.PluginsOption = None,
    jobs: options.JobsOption = None,
    overwrite: options.OverwriteOption = False,
) -> int:
    """Write timed subtitles, with Whisper."""
    from ...inference import transcribing
    from ..progress import ProgressReporter

    results = transcribing.transcribe(
        options.expand_wildcards(files),
        output_path,
        model,
        language=language,
        format=file_format,
        max_line_length=max_line_length,
        track=parse_track(track),
        speaker_count=speaker_count,
        speaker_names=speaker_names or (),
        set=settings or (),
        plugins=plugins or (),
        listeners=[ProgressReporter(print_all_notes=True)],
        overwrite=overwrite,
        jobs=jobs,
    )
    return report_outputs(results)
