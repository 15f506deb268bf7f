"""Read avflow's manifests: CSV, TSV or JSON Lines, with a row for each utterance."""

import csv
import re
from pathlib import Path

from ...plugin.hooks import CorpusTable
from ...support.cells import unescape_cell
from ...support.errors import UsageError, raise_usage_errors
from ...support.text import read_text
from ..manifest_files import list_manifests, read_manifests
from ..tables import build_json_table, is_json_lines, normalize_column_name, read_json_lines

DELIMITERS = ",;\t|"
# The header is the first line with one of these fields. The lines above it are a title.
KEY_COLUMNS = frozenset({"id", "video", "audio", "file", "path"})


def detect_manifest(path: Path) -> bool:
    return bool(list_manifests(path))


def read_manifest(path: Path) -> CorpusTable:
    """Read a manifest, or a directory with `manifest.csv` or with a manifest for each split."""
    return read_manifests(path, _read_file)


def _read_file(path: Path) -> CorpusTable:
    if is_json_lines(path):
        return build_json_table(path, list(read_json_lines(path)))
    return _read_csv(path)


def _read_csv(path: Path) -> CorpusTable:
    lines = read_text(path).split("\n")
    header_index = _find_header(path, lines)
    line_numbers = []
    rows = []
    reader = csv.reader([])
    try:
        delimiter = _detect_delimiter(lines[header_index])
        body = (f"{line}\n" for line in lines[header_index:])
        reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
        header = [unescape_cell(normalize_column_name(name)) for name in next(reader)]
        for row in reader:
            if "".join(row).strip():
                line_numbers.append(header_index + reader.line_num)
                rows.append(row)
    except csv.Error as error:
        raise UsageError(f"{path}:{header_index + max(1, reader.line_num)}: {error}") from error

    errors = [
        f"{path}:{header_index + 1}: the column '{name}' is repeated"
        for name in header
        if name and header.count(name) > 1
    ]
    column_indices = {name: index for index, name in enumerate(header) if name}
    column_count = max(column_indices.values()) + 1
    for line_number, row in zip(line_numbers, rows, strict=True):
        if len(row) < column_count:
            row += [""] * (column_count - len(row))
        elif len(row) > column_count and "".join(row[column_count:]).strip():
            errors.append(
                f"{path}:{line_number}: expected {column_count} fields, got {len(row)}; "
                f"put quotes around a field that contains {delimiter!r}"
            )
    raise_usage_errors(errors)
    columns = {
        name: [unescape_cell(row[index].strip()) for row in rows]
        for name, index in column_indices.items()
    }
    return CorpusTable(columns, line_numbers, path)


def _find_header(path: Path, lines: list[str]) -> int:
    """Return the index of the header in `lines`."""
    for index, line in enumerate(lines):
        fields = re.split(f"[{DELIMITERS}]", line)
        if any(normalize_column_name(field).strip('"') in KEY_COLUMNS for field in fields):
            return index
    first_line = next(filter(str.strip, lines), "")
    raise UsageError(
        f"{path}: no header line with a column named id, video, audio or file; "
        f"its first line is '{first_line[:200]}'"
    )


def _detect_delimiter(header: str) -> str:
    if not any(delimiter in header for delimiter in DELIMITERS):
        return ","
    return csv.Sniffer().sniff(header, DELIMITERS).delimiter
