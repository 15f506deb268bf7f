from typing import Annotated

import typer

from .. import options
from ..media_support import parse_track, report_outputs


def separate(
    files: options.FilesArgument,
    output_directory: Annotated[
        str, typer.Option("-o", "--out", metavar="DIR", help="Gets a directory for each input.")
    ],
    model: options.ModelOption = None,
    track: options.TrackOption = None,
    speaker_count: options.SpeakerCountOption = None,
    speaker_names: options.SpeakerNamesOption = None,
    level_speakers: options.LevelSpeakersOption = False,
    transcript: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Subtitles for the page. Default: those beside the input."
        ),
    ] = None,
    settings: options.SettingsOption = None,
    plugins: options.PluginsOption = None,
    jobs: options.JobsOption = None,
    overwrite: options.OverwriteOption = False,
) -> int:
    """Write a track for each person, and who speaks when."""
    from ...inference import separating
    from ..progress import ProgressReporter

    results = separating.separate(
        options.expand_wildcards(files),
        output_directory,
        model,
        track=parse_track(track),
        speaker_count=speaker_count,
        speaker_names=speaker_names or (),
        level_speakers=level_speakers,
        transcript=transcript,
        set=settings or (),
        plugins=plugins or (),
        listeners=[ProgressReporter(print_all_notes=True)],
        overwrite=overwrite,
        jobs=jobs,
    )
    return report_outputs(results)
