"""Read LRS2 and LRS3: each clip has a `.txt` file that starts with `Text:`."""

import codecs
import re
from pathlib import Path

from ...plugin.hooks import CorpusTable
from ..corpus import DEFAULT_SPEAKER
from ..listing import list_directory, sample_recordings
from .directory import build_table

TEXT_PREFIX = "Text:"
WORD_TABLE_HEADER = re.compile(r"^WORD\s+START\s+END", re.MULTILINE)


def detect_lrs(path: Path) -> bool:
    return any(
        _is_lrs_transcript(path / f"{file.directory}{file.stem}.txt")
        for file in sample_recordings(path)
    )


def read_lrs(path: Path) -> CorpusTable:
    """Read the clips with their text and word times. Each talk or programme is one speaker."""
    listing = list_directory(path)
    table = build_table(listing)
    if "text" not in table.columns:
        return table
    texts = table.columns["text"]
    alignments = table.columns.get("alignment", [""] * len(texts))
    speakers = [DEFAULT_SPEAKER] * len(texts)
    for row, recording in enumerate(listing.recordings):
        if not texts[row].startswith(TEXT_PREFIX):
            continue
        if not alignments[row] and WORD_TABLE_HEADER.search(texts[row]):
            alignments[row] = f"{recording.directory}{recording.stem}.txt"
        texts[row] = texts[row].partition("\n")[0].removeprefix(TEXT_PREFIX).strip()
        speakers[row] = (listing.root / recording.directory).name
    if any(alignments):
        table.columns["alignment"] = alignments
    table.columns["speaker"] = speakers
    return table


def _is_lrs_transcript(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        first_bytes = file.read(64)
    return first_bytes.removeprefix(codecs.BOM_UTF8).lstrip().startswith(TEXT_PREFIX.encode())
