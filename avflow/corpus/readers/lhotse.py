"""Read Lhotse's cuts, or its recordings and supervisions."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...plugin.hooks import CorpusTable
from ...support.errors import UsageError
from ..conversion_commands import AudioEntry, parse_conversion_command
from ..listing import abbreviate_names
from ..manifest_files import list_manifests, read_manifests
from ..tables import JsonObject, build_json_table, is_json_lines, read_json_lines

# These transforms divide every time by their `factor`.
SPEED_TRANSFORMS = ("Speed", "Tempo")
TIME_DECIMALS = 7


def detect_lhotse(path: Path) -> bool:
    entries = map(_read_first_entry, list_manifests(path))
    return any(_is_cut(entry) or _is_recording_or_supervision(entry) for entry in entries)


def read_lhotse(path: Path) -> CorpusTable:
    """Read a manifest, or a directory with manifests for each split."""
    return read_manifests(path, _read_file)


def list_companion_names(name: str) -> tuple[str, str]:
    """Return the names of the recordings and the supervisions file, given either of them."""
    pattern = "recordings|supervisions"
    return re.sub(pattern, "recordings", name), re.sub(pattern, "supervisions", name)


def _read_first_entry(path: Path) -> JsonObject:
    if is_json_lines(path):
        for _, entry in read_json_lines(path):
            return entry
    return {}


def _is_cut(entry: JsonObject) -> bool:
    return "supervisions" in entry or str(entry.get("type")).endswith("Cut")


def _is_recording_or_supervision(entry: JsonObject) -> bool:
    return "sources" in entry or "recording_id" in entry


def _read_file(path: Path) -> CorpusTable:
    first_entry = _read_first_entry(path)
    if _is_cut(first_entry):
        return _read_cuts(path)
    if _is_recording_or_supervision(first_entry):
        return _read_supervisions(path)
    if is_json_lines(path) and not first_entry:
        return build_json_table(path, [])
    raise UsageError(f"{path}: expected Lhotse's cuts, recordings or supervisions as JSON Lines")


def _read_supervisions(path: Path) -> CorpusTable:
    """Return a row for each supervision, or for each recording if there are no supervisions."""
    recordings_path, supervisions_path = map(path.with_name, list_companion_names(path.name))
    if not recordings_path.is_file():
        raise UsageError(f"{path}: its recordings should be in {recordings_path}, which is missing")
    has_supervisions = supervisions_path != recordings_path and supervisions_path.is_file()

    rows = []
    recordings = {}
    speed_factors = {}
    for line_number, recording in read_json_lines(recordings_path):
        with _report_invalid_entry(recordings_path, line_number):
            recordings[recording["id"]] = recording
            speed_factors[recording["id"]] = _compute_speed_factor(recording)
            if not has_supervisions:
                media_fields = _build_media_fields(path, recording["sources"], None)
                rows.append((line_number, {"id": recording["id"], **media_fields}))
    if not has_supervisions:
        table = build_json_table(recordings_path, rows)
        table.warnings += _describe_speed_perturbation(speed_factors)
        return table

    unused_ids = set(recordings)
    for line_number, supervision in read_json_lines(supervisions_path):
        with _report_invalid_entry(supervisions_path, line_number):
            recording_id = supervision["recording_id"]
            unused_ids.discard(recording_id)
            rows.append((line_number, _build_row(path, recordings[recording_id], supervision)))
    table = build_json_table(supervisions_path, rows)
    table.warnings += _describe_speed_perturbation(speed_factors)
    if rows and unused_ids:
        table.warnings.append(
            f"{len(unused_ids)} recordings have no supervision and are left out: "
            f"{min(unused_ids)}, ..."
        )
    return table


def _read_cuts(path: Path) -> CorpusTable:
    """Return a row for each supervision of each cut, or for the cut if it has none."""
    rows = []
    speed_factors = {}
    for line_number, cut in read_json_lines(path):
        with _report_invalid_entry(path, line_number):
            recording = cut["recording"]
            speed_factors[recording.get("id", cut["id"])] = _compute_speed_factor(recording)
            whole_cut = {"start": 0, "duration": cut["duration"], "channel": cut.get("channel")}
            supervisions = cut["supervisions"] or [whole_cut]
            for supervision in supervisions:
                row_id = cut["id"]
                if len(supervisions) > 1:
                    row_id = f"{row_id}/{supervision['id']}"
                start = float(cut["start"]) + float(supervision["start"])
                shifted = supervision | {"id": row_id, "start": start}
                rows.append((line_number, _build_row(path, recording, shifted)))
    table = build_json_table(path, rows)
    table.warnings += _describe_speed_perturbation(speed_factors)
    return table


def _compute_speed_factor(recording: JsonObject) -> float:
    """Return the factor that converts a time of `recording` to a time of its source file.

    Raises:
        ValueError: If a transform changes more than the speed or the sample rate.
    """
    speed_factor = 1.0
    for transform in recording.get("transforms") or ():
        if transform["name"] in SPEED_TRANSFORMS:
            speed_factor *= float(transform["kwargs"]["factor"])
        elif transform["name"] != "Resample":
            raise ValueError(
                f"avflow reads the source file, and cannot apply the transform "
                f"'{transform['name']}'; write the audio with Lhotse's CutSet.save_audios"
            )
    if not 0 < speed_factor < math.inf:
        raise ValueError(f"a transform's factor must be positive, got {speed_factor}")
    return speed_factor


def _describe_speed_perturbation(speed_factors: dict[str, float]) -> list[str]:
    perturbed_ids = [str(name) for name, factor in speed_factors.items() if factor != 1]
    if not perturbed_ids:
        return []
    return [
        "recordings with a speed or tempo transform are read at their original speed, with "
        f"their times converted: {abbreviate_names(perturbed_ids)}"
    ]


@contextmanager
def _report_invalid_entry(path: Path, line_number: int) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UsageError(f"{path}:{line_number}: {error} is missing") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(f"{path}:{line_number}: invalid Lhotse entry ({error})") from error


def _build_row(path: Path, recording: JsonObject, supervision: JsonObject) -> JsonObject:
    row = dict(supervision.get("custom") or {})
    media_fields = _build_media_fields(path, recording["sources"], supervision.get("channel"))
    media_fields["video"] = row.pop("video_path", media_fields["video"])
    row |= {key: supervision[key] for key in ("text", "speaker", "gender") if key in supervision}
    row |= media_fields
    speed_factor = _compute_speed_factor(recording)
    start = float(supervision["start"])
    row["start"] = round(start * speed_factor, TIME_DECIMALS)
    row["end"] = round((start + float(supervision["duration"])) * speed_factor, TIME_DECIMALS)
    row["id"] = supervision["id"]
    return row


def _build_media_fields(path: Path, sources: list[JsonObject], channel: Any) -> dict[str, str]:
    """Return `audio` and `video`, and `channel` if the row is one of several channels of a file.

    Args:
        path: The manifest.
        channel: Lhotse's ID of a channel, a list of them, or None for all.
    """
    if channel is None:
        channels = []
    elif isinstance(channel, list):
        channels = channel
    else:
        channels = [channel]
    matching_sources = [
        source for source in sources if set(channels) <= set(source.get("channels", channels))
    ]
    if len(matching_sources) != 1:
        raise ValueError(
            f"the channels {channel or 'of the recording'} must be in one source, "
            f"got {len(matching_sources)} sources"
        )
    source = matching_sources[0]
    if source["type"] == "file":
        audio_source = AudioEntry(source["source"])
    elif source["type"] == "command":
        audio_source = parse_conversion_command(source["source"])
    else:
        raise ValueError(f"a source's type must be 'file' or 'command', got '{source['type']}'")
    source_channels = source.get("channels", [])
    if len(channels) == 1 and len(source_channels) > 1:
        audio_source = audio_source.select_channel(source_channels.index(channels[0]))

    file = Path(audio_source.path)
    if not (path.parent / file).exists():
        file = file.absolute()  # Lhotse's own paths are relative to the working directory.
    fields = {"audio": str(file), "video": str(file)}
    if audio_source.format_channel():
        fields["channel"] = audio_source.format_channel()
    return fields
