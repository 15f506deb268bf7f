"""Read VoiceBank+DEMAND: each `noisy` directory has a `clean` one with the same file names."""

import re
from collections import Counter
from pathlib import Path, PurePosixPath

from ...plugin.hooks import CorpusTable
from ...support.text import read_text
from ..corpus import DEFAULT_SPEAKER
from ..listing import ListedFile, list_directory, sample_recordings
from ..split_names import get_role
from ..tables import build_columns

NOISY_PATTERN = re.compile(r"(?<![a-z])noisy(?![a-z])")
SPEAKER_PATTERN = re.compile(r"p\d+(?=_)")


def detect_voicebank(path: Path) -> bool:
    for file in sample_recordings(path):
        clean_path = _get_clean_path(file)
        if clean_path and (path / clean_path).is_file():
            return True
    return False


def read_voicebank(path: Path) -> CorpusTable:
    """Return a row for each noisy recording, with its clean one as `target`."""
    listing = list_directory(path)
    noisy_files = list(filter(_get_clean_path, listing.recordings))
    stem_counts = Counter(file.stem for file in noisy_files)
    transcript_paths = {
        file.stem: listing.root / file.relative_path
        for file in listing.files
        if file.suffix == ".txt" and stem_counts[file.stem] == 1
    }
    rows = []
    for file in noisy_files:
        row = {"id": file.stem, "audio": file.relative_path, "target": _get_clean_path(file)}
        if stem_counts[file.stem] > 1:
            row["id"] = file.directory + file.stem
        speaker = SPEAKER_PATTERN.match(file.stem)
        row["speaker"] = speaker[0] if speaker else DEFAULT_SPEAKER
        if file.stem in transcript_paths:
            row["text"] = read_text(transcript_paths[file.stem]).strip()
        rows.append(row)
    columns = build_columns(rows)

    # The split of `noisy_testset_wav` is called `test`.
    roles = {
        directory: get_role(PurePosixPath(directory).name) or ""
        for directory in {file.directory for file in noisy_files}
    }
    if all(roles.values()):
        columns["split"] = [roles[file.directory] for file in noisy_files]
    return CorpusTable(columns, warnings=listing.warnings)


def _get_clean_path(file: ListedFile) -> str:
    """Return the relative path of the reference, or "" if `file` is not in a noisy directory."""
    directory, replacement_count = NOISY_PATTERN.subn("clean", file.directory)
    if not replacement_count:
        return ""
    return file._replace(directory=directory).relative_path
