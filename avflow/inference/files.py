"""The input files, output files and per-file results of the media commands."""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..corpus.listing import RECORDING_EXTENSIONS
from ..storage.inputs import InputFiles
from ..storage.locations import join_location, parse_location
from ..storage.output_manifest import Command
from ..storage.outputs import OutputFile
from ..support.errors import AvflowError, UsageError, raise_usage_errors
from ..types.labels import Labels

type Files = Path | str | Iterable[Path | str]


@dataclass(frozen=True)
class Processed:
    """The result for one input file: an `output` or `labels`, or else an `error`."""

    file: Path
    output: Any = None
    """The path or URL that was written."""
    labels: Labels | None = None
    error: str | None = None

    @classmethod
    def from_error(cls, file: Path, error: AvflowError) -> Processed:
        """Return a failed result whose message starts with `file`, as the user spelled it."""
        message = str(error).removeprefix(f"{file.absolute()}: ").removeprefix(f"{file}: ")
        if not message.startswith(str(file)):
            message = f"{file}: {message}"
        return cls(file, error=message)

    @property
    def text(self) -> str:
        """The labels without silence, separated by spaces."""
        return " ".join(self.labels.spoken) if self.labels else ""


def list_input_files(files: Files) -> list[Path]:
    """Return `files` without duplicates. A directory expands to the media files directly in it.

    Raises:
        UsageError: If a directory contains no media file.
    """
    if isinstance(files, str | Path):
        files = [files]
    paths = []
    for path in map(Path, files):
        if not path.is_dir():
            paths.append(path)
            continue
        media_files = sorted(filter(_is_media_file, path.glob("[!.]*")))
        if not media_files:
            raise UsageError(f"{path}: this directory contains no media files")
        paths += media_files
    return list(dict.fromkeys(paths))


def _is_media_file(path: Path) -> bool:
    return path.suffix[1:].lower() in RECORDING_EXTENSIONS and path.is_file()


def prepare_output_files(
    command_name: str,
    out: Path | str,
    suffix: str = "",
    *,
    files: list[Path],
    other_inputs: Iterable[Path],
    overwrite: bool,
) -> dict[Path, OutputFile]:
    """Return the output of each of `files`, after checking that all of them may be written.

    Args:
        command_name: The name under which the output manifest records them.
        out: A file for a single input, or a directory. Either may be a URL.
        suffix: The outputs' suffix. By default each keeps its input's.
        files: The input files.
        other_inputs: Further files that must not be replaced.
        overwrite: Also allow replacing files that are not the command's own unchanged output.
    """
    paths = _assign_output_paths(out, suffix, files)
    require_distinct_outputs(paths.values())
    inputs = InputFiles([*files, *other_inputs])
    outputs = {}
    errors = []
    for file, path in paths.items():
        command = Command(command_name, [file])
        try:
            outputs[file] = OutputFile(path, command, inputs, overwrite=overwrite)
        except UsageError as error:
            errors.append(str(error))
    raise_usage_errors(errors)
    return outputs


def _assign_output_paths(out: Path | str, suffix: str, files: list[Path]) -> dict[Path, Path | str]:
    location = parse_location(out)
    is_local = isinstance(location, Path)
    is_directory = str(out).endswith(("/", os.sep)) or (is_local and Path(location).is_dir())
    extensions = {suffix[1:].lower()} if suffix else RECORDING_EXTENSIONS
    if Path(location).suffix[1:].lower() in extensions and not is_directory:
        if len(files) > 1:
            raise UsageError(f"{out}: with several inputs, the output must be a directory")
        return dict.fromkeys(files, location)
    if is_local and Path(location).is_file():
        example = f"x{suffix or '.mp4'}"
        raise UsageError(f"{out}: the output must be a directory, or a file such as {example}")
    return {file: join_location(out, file.stem + (suffix or file.suffix)) for file in files}


def require_distinct_outputs(outputs: Collection[Path | str]) -> None:
    """Raise a `UsageError` if two `outputs` would collide on a case-insensitive file system."""
    counts = Counter(str(path).casefold() for path in outputs)
    raise_usage_errors(
        f"{path}: several inputs have this name; process them separately"
        for path in outputs
        if counts[str(path).casefold()] > 1
    )
