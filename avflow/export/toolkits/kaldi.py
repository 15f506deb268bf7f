"""Kaldi's data directories."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable
from typing import NamedTuple

from ...storage.outputs import OutputDirectory
from ...support.errors import UsageError
from .utterances import ExportedUtterance, ExportRequest, ManifestFiles, encode_lines

SAMPLE_RATE = 16000
OPTIONAL_TABLES = ("segments", "video.scp")
SEPARATOR = "-"
# It sorts after `SEPARATOR`, which `%` does not.
ESCAPE_PREFIX = "="


class KaldiName(NamedTuple):
    utterance_id: str
    speaker_id: str


def build_files(request: ExportRequest) -> ManifestFiles:
    """Return the tables of a directory for each split."""
    names = _assign_names([item for items in request.splits.values() for item in items])
    files: ManifestFiles = {}
    for split, utterances in request.splits.items():
        required_tables = _list_foreign_tables(request.output_directory, split)
        for table_name, table in _build_tables(utterances, names, required_tables).items():
            lines = (f"{key} {value}".strip() for key, value in sorted(table.items()))
            files[f"{split}/{table_name}"] = encode_lines(lines)
    return files


def _list_foreign_tables(directory: OutputDirectory, split: str) -> set[str]:
    """Return the optional tables that exist, and that this export has no right to remove.

    They must be replaced, because Kaldi would read them together with the new tables.
    """
    versions = directory.storage.read_versions([f"{split}/{name}" for name in OPTIONAL_TABLES])
    removable = directory.earlier.select_unchanged(directory.read_digests(versions))
    return {path.removeprefix(f"{split}/") for path in versions.keys() - removable.keys()}


def _build_tables(
    utterances: list[ExportedUtterance],
    names: dict[str, KaldiName],
    required_tables: Collection[str],
) -> dict[str, dict[str, str]]:
    has_partial_recordings = not all(utterance.is_whole_recording for utterance in utterances)
    has_segments = has_partial_recordings or "segments" in required_tables
    has_separate_videos = any(utterance.has_separate_video for utterance in utterances)
    has_videos = has_separate_videos or "video.scp" in required_tables
    recording_ids: dict[Hashable, str] = {}
    tables: dict[str, dict[str, str]] = defaultdict(dict)
    for utterance in utterances:
        utterance.require_single_line_names()
        utterance_id, speaker_id = names[utterance.id]
        recording_id = utterance_id
        if has_segments:
            source = (utterance.recording, utterance.channel, utterance.video_path)
            recording_id = recording_ids.setdefault(source, utterance_id)
            times = f"{utterance.start:.3f} {utterance.end:.3f}"
            tables["segments"][utterance_id] = f"{recording_id} {times}"
        if recording_id == utterance_id:
            tables["wav.scp"][recording_id] = _format_audio_entry(utterance)
            tables["reco2dur"][recording_id] = f"{utterance.recording.duration:.6f}"
            if has_videos:
                tables["video.scp"][recording_id] = _format_video_entry(utterance)
        tables["utt2dur"][utterance_id] = f"{utterance.duration:.6f}"
        tables["text"][utterance_id] = utterance.text
        tables["utt2spk"][utterance_id] = speaker_id

    ids_by_speaker = defaultdict(list)
    for utterance_id, speaker_id in sorted(tables["utt2spk"].items()):
        ids_by_speaker[speaker_id].append(utterance_id)
    tables["spk2utt"] = {speaker_id: " ".join(ids) for speaker_id, ids in ids_by_speaker.items()}
    return tables


def _assign_names(utterances: list[ExportedUtterance]) -> dict[str, KaldiName]:
    """Return unique IDs that sort as their speakers do, by corpus ID, with the fewest changes."""
    ids = [_escape_name(utterance.id) for utterance in utterances]
    # By Kaldi's convention, an utterance of an unknown speaker is its own speaker.
    speakers = [utterance.speaker or utterance.id for utterance in utterances]
    names = list(map(KaldiName, ids, map(_escape_name, speakers), strict=True))
    has_prefixes = all(name.utterance_id.startswith(name.speaker_id) for name in names)
    if not (has_prefixes and _has_kaldi_order(names)):
        names = [_add_speaker_prefix(*name) for name in names]
    if not _has_kaldi_order(names):
        # This always succeeds: the separator sorts before every character of every speaker.
        speaker_ids = [_escape_name(speaker, max_escaped=SEPARATOR) for speaker in speakers]
        names = list(map(_add_speaker_prefix, ids, speaker_ids, strict=True))
    return {utterance.id: name for utterance, name in zip(utterances, names, strict=True)}


def _add_speaker_prefix(utterance_id: str, speaker_id: str) -> KaldiName:
    return KaldiName(f"{speaker_id}{SEPARATOR}{utterance_id}", speaker_id)


def _has_kaldi_order(names: list[KaldiName]) -> bool:
    speaker_ids = [name.speaker_id for name in sorted(names)]
    are_unique = len({name.utterance_id for name in names}) == len(names)
    return are_unique and speaker_ids == sorted(speaker_ids)


def _escape_name(name: str, max_escaped: str = " ") -> str:
    """Write unprintable characters, and those up to `max_escaped`, as `=XX` for each byte."""
    parts = []
    for character in name:
        if character > max_escaped and character != ESCAPE_PREFIX and character.isprintable():
            parts.append(character)
        else:
            encoded = character.encode(errors="surrogatepass")
            parts += [f"{ESCAPE_PREFIX}{byte:02X}" for byte in encoded]
    return "".join(parts)


def _format_audio_entry(utterance: ExportedUtterance) -> str:
    """Return the path of a WAV that Kaldi can read, or else a command that converts the file."""
    recording = utterance.recording
    is_plain_path = re.fullmatch(r"[^\s|]+\.wav", recording.path, re.IGNORECASE)
    if is_plain_path and recording.is_mono_pcm16_wav(SAMPLE_RATE):
        return recording.path
    options = ("-ac", "1", "-ar", str(SAMPLE_RATE))
    return f"{recording.format_command(*options, channel=utterance.channel)} |"


def _format_video_entry(utterance: ExportedUtterance) -> str:
    path = utterance.video_path or utterance.recording.path
    if path.rstrip().endswith("|"):
        raise UsageError(
            f"{utterance.id}: a video's path must not end with '|', which makes it a command "
            f"for Kaldi, got {path!r}"
        )
    return path
