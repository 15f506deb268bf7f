"""The corpus table: columns of text, with one row for each utterance."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ..storage.files import FileInfo
from ..storage.locations import is_url, parse_location
from ..storage.remote import RemoteStorage, UnreadableObjectError
from .split_names import get_roles

# The name by which a graph refers to the corpus of `--corpus`.
MAIN = "corpus"
DEFAULT_SPEAKER = "all"
CHANNEL_PATTERN = re.compile("([0-9]{1,2}:)?[0-9]{0,2}|[abAB]")
FILE_SUFFIX_PATTERN = re.compile(r"\.[A-Za-z]\w*$")

# The values of the columns that rows are grouped by.
Group = tuple[str, ...]


@dataclass
class Corpus:
    """A table of utterances. A row is referred to by its index.

    Attributes:
        path: The manifest or the directory, or its URL.
        root: The directory that relative file names start from.
        columns: For each name, one string for each row.
        line_numbers: The line of `path` that defines each row.
        problems: Errors, which the engine raises before any work.
        notes: Warnings, such as of files that were skipped.
        has_assigned_splits: `holdout` assigned the splits, because the layout defines none.
        is_audio_only: Videos are read as audio only.
        decoder_thread_count: The number of threads that decode each video.
        url: The directory of a remote corpus. `root` is then the local mirror of its text files.
        remote_entries: The files that were listed while the corpus was read, by URL.
        parent_rows: In a corpus of pieces, the row of the parent corpus that each was cut from.
        dropped: In a corpus of pieces, the rows of `dropped.csv`.
    """

    path: Path | str
    root: Path
    columns: dict[str, list[str]]
    line_numbers: list[int] | None = None
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_assigned_splits: bool = False
    is_audio_only: bool = False
    decoder_thread_count: int = 1
    url: str = ""
    remote_entries: dict[str, FileInfo] = field(default_factory=dict, repr=False)
    parent_rows: list[int] = field(default_factory=list, repr=False)
    dropped: list[dict[str, str]] = field(default_factory=list, repr=False)
    _resolved_paths: dict[str, list[str]] = field(default_factory=dict, repr=False)

    @classmethod
    def empty(cls) -> Corpus:
        """Return the value of an optional corpus that is not given."""
        return cls(Path(), Path(), {"id": []})

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def ids(self) -> list[str]:
        return self.columns["id"]

    @property
    def has_time_spans(self) -> bool:
        return "start" in self.columns or "end" in self.columns

    def get_location(self, row: int) -> str:
        """Return the source location of `row` for a message: `FILE:LINE`, or else the path."""
        if self.line_numbers:
            return f"{self.path}:{self.line_numbers[row]}"
        return str(self.path)

    def get_rows(self, split: str | None) -> Sequence[int]:
        """Return the rows of `split`, a name or a role. Without splits, return all rows."""
        if split is None or "split" not in self.columns:
            return range(len(self))
        names = {name for name, role in self.roles.items() if split in (name, role)}
        return [row for row, name in enumerate(self.columns["split"]) if name in names]

    @cached_property
    def roles(self) -> dict[str, str | None]:
        """The role of each split by its name: train, dev, test or None."""
        return get_roles(set(self.columns.get("split", ())))

    def set_splits(self, splits: list[str]) -> None:
        self.columns["split"] = splits
        vars(self).pop("roles", None)

    def set_file_column(self, name: str, values: list[str]) -> None:
        self.columns[name] = values
        self._resolved_paths.pop(name, None)
        vars(self).pop("file_columns", None)

    def translate_split(self, split: str, other: Corpus) -> str:
        """Return the split of `other` that corresponds to `split`: by name, or else by role."""
        if split in other.roles:
            return split
        return self.roles[split] or split

    def group_rows(self, rows: Sequence[int], by: Sequence[str]) -> dict[Group, list[int]]:
        """Return `rows` grouped by their values in the columns `by`, in sorted order."""
        if not by:
            return {(): list(rows)}
        groups: dict[Group, list[int]] = {}
        for row, group in zip(rows, self.get_groups(rows, by), strict=True):
            groups.setdefault(group, []).append(row)
        return dict(sorted(groups.items()))

    def get_groups(self, rows: Sequence[int], by: Sequence[str]) -> list[Group]:
        """Return the values of each of `rows` in the columns `by`."""
        if not by:
            return [()] * len(rows)
        columns = [self.get_values(name, rows) for name in by]
        return list(zip(*columns, strict=True))

    def get_values(self, column: str, rows: Iterable[int]) -> list[str]:
        """Return the values of `column` in `rows`."""
        return list(map(self.columns[column].__getitem__, rows))

    def get_span(self, row: int) -> tuple[float, float | None]:
        """Return the start and end of `row` in seconds. The end is None for the recording's end."""
        start = self.columns["start"][row] if "start" in self.columns else ""
        end = self.columns["end"][row] if "end" in self.columns else ""
        return float(start or 0), float(end) if end else None

    def get_channel(self, row: int) -> str:
        """Return the channel of `row` as `[TRACK:]INDEX`, from 0, or "" for all channels."""
        if not self._has_channels:
            return ""
        value = self.columns["channel"][row].upper()
        return {"A": "0", "B": "1"}.get(value, value)

    @cached_property
    def _has_channels(self) -> bool:
        """Whether the column `channel` has audio channels, and not names such as broadcasters."""
        if "channel" not in self.columns:
            return False
        return all(map(CHANNEL_PATTERN.fullmatch, set(self.columns["channel"])))

    def get_label_names(self, row: int) -> tuple[str, ...]:
        """Return the names that a CTM file may use for `row`: its ID and its files' stems."""
        names = [self.ids[row]]
        for column in ("audio", "video"):
            if column in self.columns:
                names.append(Path(self.columns[column][row]).stem)
        return tuple(dict.fromkeys(names))

    def resolve_paths(self, column: str) -> list[str]:
        """Return the values of `column` as absolute paths or URLs. An empty value stays empty."""
        if column not in self._resolved_paths:
            values = self.columns[column]
            self._resolved_paths[column] = [value and self._resolve_path(value) for value in values]
        return self._resolved_paths[column]

    @property
    def path_prefix(self) -> str:
        """The prefix that turns a relative file name into a path or a URL."""
        return f"{self.url}/" if self.url else f"{self.root}{os.sep}"

    def _resolve_path(self, name: str) -> str:
        if "://" in name and is_url(name):
            return str(parse_location(name))
        if self.url:
            return self._resolve_remote_path(name)
        # Strings, because a million Path objects would take seconds to create.
        path = name if os.path.isabs(name) else f"{self.root}{os.sep}{name}"  # noqa: PTH117
        if "\\" in name and not Path(path).exists():
            return self._resolve_path(name.replace("\\", "/"))
        return path

    def _resolve_remote_path(self, name: str) -> str:
        name = name.removeprefix(f"{self.root}{os.sep}").replace("\\", "/")
        if Path(name).is_absolute():
            return name
        scheme, _, directory = self.url.partition("://")
        return f"{scheme}://{posixpath.normpath(f'{directory}/{name}')}"

    @cached_property
    def file_columns(self) -> list[str]:
        """`audio`, `video`, and each other column whose first value names an existing file."""
        return list(filter(self._is_file_column, self.columns))

    def _is_file_column(self, column: str) -> bool:
        if column in ("audio", "video"):
            return True
        if column in ("id", "speaker", "split"):
            return False
        first_value = next(filter(None, self.columns[column]), "")
        if not first_value or is_url(first_value):
            return False
        path = self._resolve_path(first_value)
        if self.url and FILE_SUFFIX_PATTERN.search(first_value):
            return path in self.remote_entries or (is_url(path) and _remote_file_exists(path))
        return os.path.isfile(path)  # noqa: PTH113

    @property
    def metadata_columns(self) -> list[str]:
        """The columns that do not name files, which a node can read with `Many.column`."""
        return sorted(self.columns.keys() - self.file_columns)

    def take(self, rows: Sequence[int]) -> Corpus:
        """Return a copy with `rows`, in that order. A row may be repeated."""
        columns = {name: self.get_values(name, rows) for name in self.columns}
        line_numbers = self.line_numbers and [self.line_numbers[row] for row in rows]
        return replace(self, columns=columns, line_numbers=line_numbers, _resolved_paths={})


def _remote_file_exists(url: str) -> bool:
    try:
        return RemoteStorage(url).read_file_info() is not None
    except UnreadableObjectError:
        return True
