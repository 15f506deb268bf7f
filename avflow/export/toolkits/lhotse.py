"""Lhotse's recording and supervision manifests."""

import gzip
import json
from typing import Any

from .utterances import ExportedUtterance, ExportRequest, ManifestFiles, Recording, encode_lines


def build_files(request: ExportRequest) -> ManifestFiles:
    """Return `recordings_SPLIT.jsonl.gz` and `supervisions_SPLIT.jsonl.gz` for each split."""
    files: ManifestFiles = {}
    for split, utterances in request.splits.items():
        # A recording is named after its first utterance.
        recording_ids: dict[Recording, str] = {}
        supervisions = []
        for utterance in utterances:
            recording_id = recording_ids.setdefault(utterance.recording, utterance.id)
            supervisions.append(_build_supervision(utterance, recording_id))
        recordings = [_build_recording(*item) for item in recording_ids.items()]
        files[f"recordings_{split}.jsonl.gz"] = _encode_manifest(recordings)
        files[f"supervisions_{split}.jsonl.gz"] = _encode_manifest(supervisions)
    return files


def _build_recording(recording: Recording, recording_id: str) -> dict[str, Any]:
    channels = list(range(recording.channel_count))
    source = {"type": "file", "channels": channels, "source": recording.path}
    # A file source can neither select a track nor pad its start.
    if recording.track is not None or recording.starts_late:
        source |= {"type": "command", "source": recording.format_command()}
    return {
        "id": recording_id,
        "sources": [source],
        "sampling_rate": recording.sample_rate,
        "num_samples": recording.sample_count,
        "duration": recording.sample_count / recording.sample_rate,
        "channel_ids": channels,
    }


def _build_supervision(utterance: ExportedUtterance, recording_id: str) -> dict[str, Any]:
    recording = utterance.recording
    channel: int | list[int] = utterance.channel or 0
    if utterance.channel is None and recording.channel_count > 1:
        channel = list(range(recording.channel_count))
    sample_count = round(utterance.duration * recording.sample_rate)
    supervision: dict[str, Any] = {
        "id": utterance.id,
        "recording_id": recording_id,
        "start": utterance.start,
        "duration": sample_count / recording.sample_rate,
        "speaker": utterance.speaker,
        "channel": channel,
    }
    if utterance.text:
        supervision["text"] = utterance.text
    if utterance.video_path:
        supervision["custom"] = {"video_path": utterance.video_path}
    return supervision


def _encode_manifest(rows: list[dict[str, Any]]) -> bytes:
    # Without a timestamp, equal manifests are equal files.
    return gzip.compress(encode_lines(map(json.dumps, rows)), mtime=0)
