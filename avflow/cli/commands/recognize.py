import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ...support.errors import UsageError
from .. import options
from ..media_support import load_model_with_progress, report_errors

if TYPE_CHECKING:
    from ...inference.files import Processed

LABEL_SUFFIXES = {"textgrid": ".TextGrid", "ctm": ".ctm", "vtt": ".vtt"}


def recognize(
    files: options.FilesArgument,
    model_path: Annotated[
        Path, typer.Option("--model", metavar="FILE", help="A model from 'avflow fit'.")
    ],
    output_directory: Annotated[
        str | None,
        typer.Option("-o", "--out", metavar="DIR", help="Also write a label file for each input."),
    ] = None,
    label_format: Annotated[
        Literal["textgrid", "ctm", "vtt"] | None,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="The format of the label files. Default: textgrid. Without -o, the labels are "
            "printed in this format instead of JSON.",
        ),
    ] = None,
    face: options.FaceOption = None,
    columns: options.ColumnsOption = None,
    settings: options.SettingsOption = None,
    plugins: options.PluginsOption = None,
    jobs: options.JobsOption = None,
    overwrite: options.OverwriteOption = False,
) -> int:
    """Print the recognized words, as a JSON line for each file."""
    from ...export.label_text import LABEL_FORMATS
    from ...inference import recognizing
    from ...inference.files import list_input_files, prepare_output_files

    column_values = options.parse_assignments(columns, "--column")
    model = load_model_with_progress(model_path, plugins)
    paths = list_input_files(options.expand_wildcards(files))
    suffix = LABEL_SUFFIXES[label_format or "textgrid"]
    format_labels = LABEL_FORMATS[suffix.lower()]
    output_files = {}
    if output_directory:
        output_files = prepare_output_files(
            "recognize",
            output_directory,
            suffix,
            files=paths,
            other_inputs=[Path(model.name), *model.registry.files],
            overwrite=overwrite,
        )
    elif label_format in ("textgrid", "vtt") and len(paths) > 1:
        raise UsageError(f"one {label_format} file holds one recording: name a directory with -o")

    results = recognizing.recognize(
        paths, model, columns=column_values, face=face, set=settings or (), jobs=jobs
    )
    for result in results:
        if result.labels is None:
            continue
        if output_directory:
            text = format_labels(result.labels, result.file.stem)
            with output_files[result.file].write_file() as temporary_path:
                temporary_path.write_bytes(text.encode(errors="replace"))
        if label_format and not output_directory:
            print(format_labels(result.labels, result.file.stem), end="")
        else:
            print(_format_json_line(result))
    return report_errors(results)


def _format_json_line(result: Processed) -> str:
    labels = result.labels
    assert labels is not None
    segments = []
    for index, (label, start, end) in enumerate(labels):
        segment = {"label": label, "start": round(start, 3), "end": round(end, 3)}
        if labels.confidences and label not in labels.silences:
            segment["confidence"] = round(labels.confidences[index], 3)
        segments.append(segment)
    return json.dumps({"file": str(result.file), "text": result.text, "segments": segments})
