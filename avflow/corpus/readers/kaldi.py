"""Read Kaldi's data directories. No command in `wav.scp` is ever run."""

import re
from dataclasses import replace
from pathlib import Path

from ...plugin.hooks import CorpusTable
from ...support.errors import UsageError
from ...support.text import read_text
from ..conversion_commands import AudioEntry, parse_conversion_command
from ..manifest_files import find_default_manifest
from ..split_names import get_role
from ..tables import build_columns

KALDI_FILE_NAMES = ("wav.scp", "video.scp", "segments", "text", "utt2spk", "spk2gender")
# An end time of -1 is the end of the recording.
OPEN_END = re.compile(r"-1(\.0*)?")


def detect_kaldi(path: Path) -> bool:
    return path.is_dir() and not find_default_manifest(path) and bool(_list_data_directories(path))


def read_kaldi(path: Path) -> CorpusTable:
    """Read a data directory, or a directory of them that are named after their splits."""
    data_directories = _list_data_directories(path)
    if not data_directories:
        raise UsageError(f"{path}: expected a directory with wav.scp or */wav.scp")
    rows = []
    for directory in data_directories:
        is_split = directory != path and get_role(directory.name)
        for row in _read_rows(directory):
            if is_split:
                row["split"] = directory.name
            rows.append(row)
    return CorpusTable(build_columns(rows))


def _list_data_directories(path: Path) -> list[Path]:
    if (path / "wav.scp").is_file():
        return [path]
    return sorted(file.parent for file in path.glob("*/wav.scp"))


def _read_key_value_file(path: Path) -> dict[str, str]:
    """Return the rest of each line by its first word, or {} if the file does not exist."""
    if not path.is_file():
        return {}
    values = {}
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        key, *remainder = line.split(maxsplit=1)
        if key in values:
            raise UsageError(f"{path}:{line_number}: '{key}' is repeated")
        values[key] = "".join(remainder).strip()
    return values


def _read_rows(directory: Path) -> list[dict[str, str]]:
    audio_entries, video_entries, segments, texts, speakers, genders = (
        _read_key_value_file(directory / name) for name in KALDI_FILE_NAMES
    )
    if not segments:
        segments = {recording_id: recording_id for recording_id in audio_entries}
    sources = {
        recording_id: _parse_entry(directory / "wav.scp", recording_id, entry)
        for recording_id, entry in audio_entries.items()
    }
    rows = []
    for utterance_id, segment in segments.items():
        try:
            recording_id, row = _parse_segment(segment, sources)
        except ValueError as error:
            raise UsageError(
                f"{directory / 'segments'}: '{utterance_id} {segment}': {error}"
            ) from error
        row = {"id": utterance_id} | row
        if recording_id in video_entries:
            entry = video_entries[recording_id]
            row["video"] = _parse_entry(directory / "video.scp", recording_id, entry).path
        if utterance_id in texts:
            row["text"] = texts[utterance_id]
        if utterance_id in speakers:
            row["speaker"] = speakers[utterance_id]
            if row["speaker"] in genders:
                row["gender"] = genders[row["speaker"]]
        rows.append(row)
    return rows


def _parse_segment(segment: str, sources: dict[str, AudioEntry]) -> tuple[str, dict[str, str]]:
    """Return the recording's ID and the row's media fields, given `RECORDING [START END [N]]`."""
    recording_id, *values = segment.split() or [""]
    if recording_id not in sources or len(values) not in (0, 2, 3):
        raise ValueError(
            "expected UTTERANCE RECORDING START END [CHANNEL], with a recording of wav.scp"
        )
    source = sources[recording_id]
    fields = {"audio": source.path, "video": source.path}
    if values:
        fields["start"] = values[0]
        fields["end"] = "" if OPEN_END.fullmatch(values[1]) else values[1]
    if len(values) == 3:
        if not re.fullmatch("[0-9]{1,2}", values[2]):
            raise ValueError(f"CHANNEL must be an index from 0, got '{values[2]}'")
        source = source.select_channel(int(values[2]))
    if source.format_channel():
        fields["channel"] = source.format_channel()
    return recording_id, fields


def _parse_entry(table_path: Path, recording_id: str, entry: str) -> AudioEntry:
    """Return the source that an entry of a `.scp` file refers to."""
    source = AudioEntry(entry)
    if entry.endswith("|"):
        try:
            source = parse_conversion_command(entry.removesuffix("|"))
        except ValueError as error:
            raise UsageError(
                f"{table_path}: '{recording_id}': commands are not run, so an entry must name a "
                f"file or only convert one: {error}"
            ) from error
    return replace(source, path=_resolve_path(table_path.parent, source.path))


def _resolve_path(directory: Path, name: str) -> str:
    """Return the absolute path or the URL of a file that the data directory `directory` names."""
    if "://" in name:
        return name
    # Kaldi's paths are relative to the recipe's directory, which is usually the working directory.
    for base in (directory, Path.cwd(), *directory.absolute().parents[:2]):
        if (base / name).is_file():
            return str((base / name).absolute())
    return str((directory / name).absolute())
