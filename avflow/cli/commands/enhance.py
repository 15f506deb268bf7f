import math
import re
from typing import Annotated, Literal

import typer

from ...support.timestamps import TIMESTAMP_PATTERN, parse_timestamp
from .. import options
from ..media_support import load_model_with_progress, parse_track, report_outputs

SEGMENT = re.compile(f"({TIMESTAMP_PATTERN})?-({TIMESTAMP_PATTERN})?")


def enhance(
    files: options.FilesArgument,
    output_path: Annotated[
        str,
        typer.Option("-o", "--out", metavar="PATH", help="A file for one input, or a directory."),
    ],
    model: options.ModelOption = None,
    strength: Annotated[
        float, typer.Option(metavar="X", help="From 0 to 1. At 0.9, noise drops by at most 20 dB.")
    ] = 1.0,
    audio_only: Annotated[
        bool, typer.Option("--no-video", help="Use only the audio, and keep every speaker.")
    ] = False,
    removed: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write the audio that was removed.")
    ] = None,
    track: options.TrackOption = None,
    external_audio: Annotated[
        str | None, typer.Option("--sound", metavar="FILE", help="Use a separate recorder's audio.")
    ] = None,
    loudness: Annotated[
        float | None, typer.Option(metavar="LUFS", help="The target loudness, such as -16 or -23.")
    ] = None,
    level_speakers: options.LevelSpeakersOption = False,
    kept_segments: Annotated[
        list[str] | None,
        typer.Option(
            "--keep", metavar="music|START-END", help="Leave unchanged: music, 0-12 or 1:30-."
        ),
    ] = None,
    face: options.FaceOption = None,
    columns: options.ColumnsOption = None,
    settings: options.SettingsOption = None,
    plugins: options.PluginsOption = None,
    jobs: options.JobsOption = None,
    overwrite: options.OverwriteOption = False,
) -> int:
    """Remove noise, and voices that talk over the people on screen."""
    from ...inference import enhancing

    results = enhancing.enhance(
        options.expand_wildcards(files),
        output_path,
        track=parse_track(track),
        columns=options.parse_assignments(columns, "--column"),
        model=load_model_with_progress(model, plugins),
        face=face,
        video=not audio_only,
        strength=strength,
        removed=removed,
        sound=external_audio,
        loudness=loudness,
        level_speakers=level_speakers,
        keep=[_parse_segment(text) for text in kept_segments or ()],
        set=settings or (),
        overwrite=overwrite,
        jobs=jobs,
    )
    return report_outputs(results)


def _parse_segment(text: str) -> tuple[float, float] | Literal["music"]:
    """Return "music", or the seconds in `START-END`. An empty time is the file's start or end."""
    if text == "music":
        return "music"
    match = SEGMENT.fullmatch(text.replace(" ", ""))
    if not match or not any(match.groups()):
        message = f"expected 'music' or START-END, such as 12.5-20 or 1:30-2:05, got '{text}'"
        raise typer.BadParameter(message, param_hint="--keep")
    start, end = match.groups()
    return parse_timestamp(start or "0"), parse_timestamp(end) if end else math.inf
