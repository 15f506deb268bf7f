"""Hooks by which plugins add nodes, types, corpus readers and report parts, or get events."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pluggy

from ..types.results import Picture, Table
from .stages import Stage

hookspec = pluggy.HookspecMarker("avflow")
hookimpl = pluggy.HookimplMarker("avflow")
"""The decorator that marks a plugin's function as a hook implementation."""


@dataclass(frozen=True)
class Codec:
    """Stores instances of a class that is not a dataclass.

    Attributes:
        type: The class.
        encode: Converts an instance to storable values, such as arrays and dicts.
        decode: The inverse of `encode`.
    """

    type: type
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


@dataclass
class CorpusTable:
    """The utterances that a corpus reader found.

    Attributes:
        columns: The columns of a manifest by name, each with one string for each utterance.
            File names are absolute, or relative to the corpus's directory.
        line_numbers: The line that defines each utterance, for error messages.
        source_path: The file that `line_numbers` refers to, if it is not the corpus's path.
        warnings: Messages for the user, such as the files that were skipped.
    """

    columns: dict[str, list[str]]
    line_numbers: list[int] | None = None
    source_path: Path | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CorpusReader:
    """A reader of one corpus layout. Both functions take the path of a file or a directory.

    Attributes:
        detect: Returns whether the path has this layout. `--corpus-format` bypasses it.
        read: Returns the utterances at the path.
    """

    detect: Callable[[Path], bool]
    read: Callable[[Path], CorpusTable]


@dataclass(frozen=True)
class Event:
    """A progress report of a run. Its `kind` determines which other fields are set.

    - `planned`: `count` results remain to be computed.
    - `computed`: `step` has computed `count` more results.
    - `note`, `slow` and `failed`: `message` concerns `item` at `step`.
    - `cluster`: `message` concerns the workers.
    - `finished`: the run has ended.
    """

    kind: Literal["planned", "computed", "note", "slow", "failed", "cluster", "finished"]
    step: str = ""
    item: str = ""
    message: str = ""
    count: int = 0


@hookspec
def avflow_nodes() -> Mapping[str, Any]:  # type: ignore[empty-body]
    """Return the plugin's nodes by name. Without this hook, they are the `@node`s in its module."""


@hookspec
def avflow_stages() -> Mapping[str, Stage]:  # type: ignore[empty-body]
    """Return the stages that the plugin declares, by name. Any plugin's nodes may use them."""


@hookspec
def avflow_codecs() -> Iterable[Codec]:  # type: ignore[empty-body]
    """Return codecs for the plugin's classes. Dataclasses in a node's annotations need none."""


@hookspec
def avflow_corpus_readers() -> Mapping[str, CorpusReader]:  # type: ignore[empty-body]
    """Return the plugin's corpus readers, by the name that `--corpus-format` takes."""


@hookspec
def avflow_event(event: Event) -> None:
    """Receive each `Event` of a run, in the driver process."""


@hookspec
def avflow_report_parts(  # type: ignore[empty-body]
    table: Table, axes: Sequence[str], better: Mapping[str, str]
) -> Mapping[str, Picture | Table]:
    """Return the figures and tables to show beside an output's table, by title.

    Args:
        table: The output's rows.
        axes: The columns of `table` that hold sweep values.
        better: "higher" or "lower", for each score whose metric declares it.
    """
