"""Write one value to a file, in a format that suits its type."""

import dataclasses
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..storage.files import escape_file_name
from ..support.errors import UsageError
from ..types.labels import Labels
from ..types.results import File, Lips, Picture
from ..types.signals import Audio, Video, get_field_values
from .label_text import LABEL_FORMATS
from .table_text import as_csv, as_latex
from .tables import build_table

CONTACT_SHEET_COLUMN_COUNT = 15
MAX_CONTACT_SHEET_FRAME_COUNT = 750
MAX_SUMMARY_LINE_COUNT = 40
MAX_SUMMARY_VALUE_LENGTH = 200
# The suffixes that `run` gives its outputs, other than those of `File` values.
OUTPUT_SUFFIXES = (".csv", ".json", ".npz", ".png", ".tex", ".wav")
TABLE_FORMATS = {".csv": as_csv, ".tex": as_latex}


def get_default_suffix(value: Any) -> str:
    """Return the file suffix, with its dot, under which `run` saves `value`."""
    if isinstance(value, File):
        return f".{escape_file_name(value.suffix.lstrip('.'))}"
    if isinstance(value, Audio):
        return ".wav"
    if isinstance(value, Video | Picture):
        return ".png"
    has_arrays = any(isinstance(leaf, np.ndarray) for _, leaf in _flatten_value(value))
    return ".npz" if has_arrays else ".json"


def write_value(value: Any, path: Path) -> None:
    """Write `value` in the format that the suffix of `path` names.

    Args:
        path: A temporary path from `storage.outputs`; the write is neither checked nor atomic.

    Raises:
        UsageError: If that format cannot represent `value`.
    """
    suffix = path.suffix.lower()
    if isinstance(value, File) and suffix == get_default_suffix(value).lower():
        path.write_bytes(value.content)
    elif suffix == ".npz":
        leaves = {name or "value": leaf for name, leaf in _flatten_value(value) if leaf is not None}
        with path.open("wb") as file:
            np.savez(file, **leaves)
    elif suffix == ".wav" and isinstance(value, Audio):
        from scipy.io import wavfile

        # Floating point, because a mixture may exceed full scale.
        wavfile.write(path, value.rate, value.samples)
    elif suffix == ".mp4" and isinstance(value, Video | Lips):
        from ..media.video_encoder import write_mp4

        write_mp4(value.mouth if isinstance(value, Lips) else value, path)
    else:
        content = _encode_image(value, suffix) or _encode_text(value, suffix, path.stem)
        if content is None:
            raise UsageError(
                f"{path.name}: a {type(value).__name__} cannot be written as '{suffix}'; "
                f"use {get_default_suffix(value)}"
            )
        path.write_bytes(content)


def _encode_image(value: Any, suffix: str) -> bytes | None:
    if isinstance(value, Picture):
        return {".png": value.png, ".svg": value.svg}.get(suffix)
    video = value.mouth if isinstance(value, Lips) else value
    if suffix == ".png" and isinstance(video, Video):
        return _render_contact_sheet(video)
    return None


def _encode_text(value: Any, suffix: str, recording_name: str) -> bytes | None:
    labels = getattr(value, "labels", value)
    table = build_table([({}, value)]) if suffix in TABLE_FORMATS else None
    if suffix == ".json":
        text = as_json(value) + "\n"
    elif suffix in LABEL_FORMATS and isinstance(labels, Labels):
        text = LABEL_FORMATS[suffix](labels, recording_name)
    elif table is not None:
        text = TABLE_FORMATS[suffix](table)
    else:
        return None
    return text.encode(errors="replace")


def as_json(value: Any, indent: int | None = 2) -> str:
    """Return any value as JSON. NaN and infinity become null, and an unknown type a string."""
    return json.dumps(_as_json_data(value), indent=indent, ensure_ascii=False)


def _as_json_data(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if dataclasses.is_dataclass(value):
        value = get_field_values(value)
    if isinstance(value, dict):
        return {str(key): _as_json_data(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return _as_json_data(value.tolist())
    if isinstance(value, list | tuple):
        return [_as_json_data(item) for item in value]
    return value if isinstance(value, int | float | str | None) else str(value)


def _flatten_value(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each array and each JSON value that is nested in `value`, with its dotted name."""
    if dataclasses.is_dataclass(value):
        value = get_field_values(value)
    if isinstance(value, list | tuple) and not all(np.isscalar(item) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten_value(item, f"{name}.{key}" if name else str(key))
    elif isinstance(value, np.ndarray):
        yield name, value
    else:
        yield name, _as_json_data(value)


def summarize_value(value: Any) -> str:
    """Return a few lines for a terminal, with each array's dtype and shape in place of its data."""
    lines = []
    for name, leaf in _flatten_value(value):
        if isinstance(leaf, np.ndarray):
            description = f"{leaf.dtype} {leaf.shape}"
        else:
            description = str(leaf)[:MAX_SUMMARY_VALUE_LENGTH]
        lines.append(f"  {name or 'value'}: {description}")
    if len(lines) > MAX_SUMMARY_LINE_COUNT:
        lines[MAX_SUMMARY_LINE_COUNT:] = ["  ..."]
    return "\n".join([type(value).__name__, *lines])


def _render_contact_sheet(video: Video) -> bytes:
    """Return a PNG of the frames in a grid. A long video is subsampled."""
    import cv2

    stride = math.ceil(len(video) / MAX_CONTACT_SHEET_FRAME_COUNT)
    frames = video.frames[::stride]
    padding_count = -len(frames) % CONTACT_SHEET_COLUMN_COUNT
    frames = np.pad(frames, ((0, padding_count), (0, 0), (0, 0)))
    grid = frames.reshape(-1, CONTACT_SHEET_COLUMN_COUNT, *frames.shape[1:])
    sheet = np.vstack([np.hstack(row) for row in grid])
    return cv2.imencode(".png", sheet)[1].tobytes()
