"""Read GRID: directories such as `s1` are speakers, and `alignments` has the labels."""

import re
from pathlib import Path

from ...plugin.hooks import CorpusTable
from ..corpus import DEFAULT_SPEAKER
from ..listing import list_directory, sample_recordings
from .directory import build_table

SPEAKER_PATTERN = re.compile(r"s\d+")


def detect_grid(path: Path) -> bool:
    root = path.absolute()
    return any(_find_speaker(root / file.directory) for file in sample_recordings(path))


def read_grid(path: Path) -> CorpusTable:
    """Read the whole corpus, or the directory of one speaker."""
    listing = list_directory(path)
    root = listing.root
    if SPEAKER_PATTERN.fullmatch(root.name) and (root.parent / "alignments").is_dir():
        for file in list_directory(root.parent / "alignments").files:
            listing.files.append(file._replace(directory=f"../alignments/{file.directory}"))
    table = build_table(listing)
    if listing.recordings:
        directories = {file.directory for file in listing.recordings}
        speakers = {name: _find_speaker(root / name) or DEFAULT_SPEAKER for name in directories}
        table.columns["speaker"] = [speakers[file.directory] for file in listing.recordings]
    return table


def _find_speaker(directory: Path) -> str | None:
    for name in (directory.name, directory.parent.name):
        if SPEAKER_PATTERN.fullmatch(name):
            return name
    return None
