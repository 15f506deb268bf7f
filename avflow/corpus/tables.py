"""Build the columns of a corpus table, from rows or from JSON Lines."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..plugin.hooks import CorpusTable
from ..support.errors import UsageError
from ..support.text import read_text
from .corpus import DEFAULT_SPEAKER
from .splits import FILE_COLUMNS

JSON_SUFFIXES = frozenset({".jsonl", ".ndjson", ".json"})

type JsonObject = dict[str, Any]
# Each row with its line number.
type NumberedRows = list[tuple[int, JsonObject]]


class _JsonNumber(str):
    """A JSON number in its original spelling, like a number in a CSV file."""


def normalize_column_name(name: str) -> str:
    return name.strip().lower()


def build_columns(rows: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    """Transpose `rows`. A field that a row lacks is empty."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name, "") for row in rows] for name in names}


def add_default_columns(columns: dict[str, list[str]], path: Path | str) -> None:
    """Add `id`, `audio` and `speaker` to the `columns` of the corpus at `path`, where missing.

    Raises:
        UsageError: If there is neither `id` nor a column of file names.
    """
    if "id" not in columns:
        file_column = next((name for name in FILE_COLUMNS if name in columns), None)
        if file_column is None:
            raise UsageError(
                f"{path}: no column named id, video, audio or file; it has {', '.join(columns)}"
            )
        files = columns[file_column]
        columns["id"] = [file.rpartition(".")[0].replace("\\", "/") or file for file in files]
    if "video" in columns:
        pairs = zip(columns.get("audio", columns["video"]), columns["video"], strict=True)
        columns["audio"] = [audio or video for audio, video in pairs]
    columns.setdefault("speaker", [DEFAULT_SPEAKER] * len(columns["id"]))


def is_json_lines(path: Path) -> bool:
    return any(suffix.lower() in JSON_SUFFIXES for suffix in path.suffixes)


def read_json_lines(path: Path) -> Iterator[tuple[int, JsonObject]]:
    """Yield the line number and the object of each line. Numbers are strings, as written.

    Raises:
        UsageError: If a line is not a JSON object, or has two keys that differ only in case.
    """
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line, parse_float=_JsonNumber, parse_int=_JsonNumber)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}:{line_number}: not a line of JSON ({error})") from error
        if not isinstance(row, dict):
            raise UsageError(f"{path}:{line_number}: each line must be one JSON object")
        names = list(map(normalize_column_name, row))
        if len(set(names)) < len(names):
            repeated_name = max(names, key=names.count)
            raise UsageError(f"{path}:{line_number}: the column '{repeated_name}' is repeated")
        yield line_number, row


def build_json_table(path: Path, rows: NumberedRows) -> CorpusTable:
    """Return the table of the `rows` of the file at `path`, with each value as a string."""
    text_rows = [
        {normalize_column_name(name): _format_field(value) for name, value in row.items()}
        for _, row in rows
    ]
    return CorpusTable(build_columns(text_rows), [line_number for line_number, _ in rows], path)


def _format_field(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return str(value).strip()
    return _serialize_json(value)


def _serialize_json(value: Any) -> str:
    """Return `value` as JSON, in which a `_JsonNumber` is a number and not a string."""
    if isinstance(value, _JsonNumber):
        return str(value)
    if isinstance(value, list):
        return "[" + ", ".join(map(_serialize_json, value)) + "]"
    if isinstance(value, dict):
        items = [f"{_serialize_json(key)}: {_serialize_json(item)}" for key, item in value.items()]
        return "{" + ", ".join(items) + "}"
    return json.dumps(value, ensure_ascii=False)
