"""Read any directory: each recording is a row, with the labels and transcript of its name."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...plugin.hooks import CorpusTable
from ...support.text import read_text
from ..label_files import LABEL_SUFFIXES, is_plain_transcript
from ..listing import ListedFile, Listing, abbreviate_names, list_directory

# These files often accompany recordings, so skipping one needs no warning.
SIDECAR_SUFFIXES = LABEL_SUFFIXES | frozenset(
    ".csv .html .jpg .json .jsonl .md .model .pdf .png .py .srt .tsv .txt .vtt .yaml".split()
)


def detect_directory(path: Path) -> bool:
    return path.is_dir()


def read_directory(path: Path) -> CorpusTable:
    return build_table(list_directory(path))


def build_table(listing: Listing) -> CorpusTable:
    """Return a row for each of `listing.recordings` in order, or for each file if it has none."""
    items = listing.recordings or listing.files
    paths = [item.relative_path for item in items]
    ids = [item.directory + item.stem for item in items]
    id_counts = Counter(ids)
    for row, row_id in enumerate(ids):
        if id_counts[row_id] > 1:
            ids[row] = paths[row]
    table = CorpusTable({"id": ids, "file": paths}, warnings=list(listing.warnings))
    if not listing.recordings:
        return table

    table.columns |= {"video": paths, "audio": paths}
    table.columns |= _read_annotation_columns(listing)
    unknown_paths = _list_unknown_files(listing)
    if unknown_paths:
        table.warnings.append(
            f"left out, as no known kind of recording: {abbreviate_names(unknown_paths)}"
        )
    return table


def match_label_directory(
    stems: set[str], label_directories: Sequence[Mapping[str, str]]
) -> Mapping[str, str]:
    """Return the directory that has labels for most of `stems`, or {} if there is no single one.

    GRID's alignment directories often have another speaker's number, so their names are ignored.

    Args:
        label_directories: For each directory, the paths of its label files by their stems.
    """
    match_counts = [len(stems & paths.keys()) for paths in label_directories]
    best_count = max(match_counts, default=0)
    if 2 * best_count <= len(stems) or match_counts.count(best_count) > 1:
        return {}
    return label_directories[match_counts.index(best_count)]


def _read_annotation_columns(listing: Listing) -> dict[str, list[str]]:
    """Return the columns `alignment` and `text`, each only if some recording has a value."""
    label_paths: dict[str, dict[str, str]] = defaultdict(dict)
    transcript_paths: dict[tuple[str, str], Path] = {}
    for file in sorted(listing.files):
        if _is_transcript(listing.root, file):
            transcript_paths[file.directory, file.stem] = listing.root / file.relative_path
        elif file.suffix.lower() in LABEL_SUFFIXES:
            label_paths[file.directory][file.stem] = file.relative_path

    recording_stems = defaultdict(set)
    for recording in listing.recordings:
        recording_stems[recording.directory].add(recording.stem)
    separate_labels = [
        paths for directory, paths in label_paths.items() if directory not in recording_stems
    ]
    matched_labels = {
        directory: label_paths.get(directory) or match_label_directory(stems, separate_labels)
        for directory, stems in recording_stems.items()
    }

    columns: dict[str, list[str]] = {"alignment": [], "text": []}
    for directory, stem, _ in listing.recordings:
        transcript_path = transcript_paths.get((directory, stem))
        columns["alignment"].append(matched_labels[directory].get(stem, ""))
        columns["text"].append(read_text(transcript_path).strip() if transcript_path else "")
    return {name: values for name, values in columns.items() if any(values)}


def _is_transcript(root: Path, file: ListedFile) -> bool:
    suffix = file.suffix.lower()
    return suffix == ".txt" or (suffix == ".lab" and is_plain_transcript(root / file.relative_path))


def _list_unknown_files(listing: Listing) -> list[str]:
    """Return the files that may be recordings in an unknown format."""
    recording_names = {(file.directory, file.stem) for file in listing.recordings}
    paths = []
    for file in listing.files:
        is_known = file.is_recording or file.suffix.lower() in SIDECAR_SUFFIXES
        if file.suffix and not is_known and (file.directory, file.stem) not in recording_names:
            paths.append(file.relative_path)
    return paths
