"""List the files and recordings below a corpus's directory."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..storage.records import CACHE_SUBDIRECTORY, RUN_RECORD, list_result_files
from ..support.errors import UsageError

RECORDING_EXTENSIONS = frozenset(
    "3gp aac ac3 aif aiff amr asf au avi caf dv flac flv m2ts m4a m4v mka mkv mov mp3 mp4 "
    "mpeg mpg mts mxf oga ogg ogv opus sph ts vob w64 wav webm wma wmv wv".split()
)
SAMPLES_PER_DIRECTORY = 3


class ListedFile(NamedTuple):
    """A file below a corpus's root. Strings are used because a million `Path`s take seconds."""

    directory: str
    """Relative to the root, with a trailing slash. It is empty for the root itself."""
    stem: str
    suffix: str

    @classmethod
    def from_name(cls, directory: str, name: str) -> ListedFile:
        stem, dot, extension = name.rpartition(".")
        if not dot:
            return cls(directory, name, "")
        return cls(directory, stem, dot + extension)

    @property
    def relative_path(self) -> str:
        return self.directory + self.stem + self.suffix

    @property
    def is_recording(self) -> bool:
        return self.suffix[1:].lower() in RECORDING_EXTENSIONS


@dataclass
class Listing:
    """The files below `root`, which is absolute. `recordings` is a subset of `files`."""

    root: Path
    files: list[ListedFile]
    recordings: list[ListedFile]
    warnings: list[str]


def list_directory(path: Path) -> Listing:
    """List the files below `path`, except hidden ones and the results of earlier runs.

    Raises:
        UsageError: If `path` is not a directory.
    """
    if not path.is_dir():
        raise UsageError(f"{path}: this corpus format needs a directory, got a file")
    root = path.absolute()
    warnings: list[str] = []
    files = []
    for directory, names in _walk_directories(root, warnings):
        files += [ListedFile.from_name(directory, name) for name in names]
    return Listing(root, files, [file for file in files if file.is_recording], warnings)


def sample_recordings(path: Path) -> Iterator[ListedFile]:
    """Yield a few recordings from each directory below `path`, for detecting its layout."""
    if not path.is_dir():
        return
    for directory, names in _walk_directories(path.absolute(), []):
        recording_names = filter(_has_recording_extension, names)
        for name in islice(recording_names, SAMPLES_PER_DIRECTORY):
            yield ListedFile.from_name(directory, name)


def _has_recording_extension(name: str) -> bool:
    _, dot, extension = name.rpartition(".")
    return bool(dot) and extension.lower() in RECORDING_EXTENSIONS


def _walk_directories(
    root: Path, warnings: list[str], directory: str = "", result_paths: Collection[Path] = ()
) -> Iterator[tuple[str, list[str]]]:
    """Yield `directory` and each one below it, with the names of its files.

    Args:
        warnings: Gets a message for each directory that has the results of an earlier run.
        result_paths: The resolved paths of such results, which are omitted.
    """
    file_names = []
    subdirectory_names = []
    with os.scandir(root / directory) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if not entry.is_dir():
                file_names.append(entry.name)
            elif entry.name != CACHE_SUBDIRECTORY and not _is_link_to_ancestor(entry):
                subdirectory_names.append(entry.name)

    if directory and RUN_RECORD in file_names:
        recorded_paths = list_result_files(root / directory)
        if recorded_paths:
            warnings.append(f"left out, as the results of an earlier run: {directory}")
            result_paths = {*result_paths, *recorded_paths}
    if result_paths:
        file_names = [
            name for name in file_names if (root / directory / name).resolve() not in result_paths
        ]
    yield directory, file_names
    for name in subdirectory_names:
        yield from _walk_directories(root, warnings, f"{directory}{name}/", result_paths)


def _is_link_to_ancestor(entry: os.DirEntry[str]) -> bool:
    if not entry.is_symlink():
        return False
    path = Path(entry.path)
    return any(path.samefile(ancestor) for ancestor in path.parents)


def abbreviate_names(names: Collection[str], max_count: int = 3) -> str:
    """Return the first `max_count` of the sorted `names` for a message, and count the others."""
    text = ", ".join(sorted(names)[:max_count])
    if len(names) > max_count:
        text += f" and {len(names) - max_count} more"
    return text
