"""A field is one row's entry in a corpus column, in the form that a worker receives."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..corpus.label_files import read_labels
from ..graph.instances import Column
from ..media.lazy import create_blank_video, open_audio, open_video
from ..support.errors import MediaError
from ..types.labels import Labels
from ..types.signals import Seconds

# The `channel` of a video field that is read as blank frames.
NO_VIDEO = "none"


class PathField(NamedTuple):
    """A file that a node takes as a `Path`.

    Attributes:
        path: A path or a URL.
        version: A `FileVersion`, or the `FileInfo` of a remote file.
    """

    path: str
    version: Any


class SegmentField(NamedTuple):
    """The part of an audio, video or label file that a row covers. It extends `PathField`.

    Attributes:
        end: None for the end of the file.
        recording_names: The names by which a CTM file may refer to the recording.
        channel: `CHANNEL` or `TRACK:CHANNEL`, where either index may be empty; or `NO_VIDEO`.
        error: Why the labels do not match their recording. Reading the field raises it.
        thread_count: The number of threads that decode a video.
    """

    path: str
    version: Any
    start: Seconds = 0.0
    end: Seconds | None = None
    recording_names: tuple[str, ...] = ()
    channel: str = ""
    error: str = ""
    thread_count: int = 1

    @property
    def track_index(self) -> int | None:
        return _parse_index(self.channel.rpartition(":")[0])

    @property
    def channel_index(self) -> int | None:
        return _parse_index(self.channel.rpartition(":")[2])


@dataclass(frozen=True)
class ValueField:
    """A value that is already in memory."""

    value: Any


FILE_FIELD_TYPES = (PathField, SegmentField)


def read_field(column: Column, field: Any) -> Any:
    """Return the argument for `field`, as the type `column.kind`. A file must be local."""
    if type(field) is ValueField:
        return copy.deepcopy(field.value)  # A node may mutate its arguments.
    match column.kind:
        case "text":
            return field
        case "int":
            return int(field)
        case "float":
            return float(field)
        case "path":
            return Path(field.path)
        case "audio":
            return open_audio(
                field.path,
                field.start,
                field.end,
                channel=field.channel_index,
                track=field.track_index,
            )
        case "video":
            video = open_video(field.path, field.start, field.end, thread_count=field.thread_count)
            return create_blank_video(video) if field.channel == NO_VIDEO else video
    if field.error:
        raise MediaError(field.error)
    labels = read_label_file(column, field)
    if labels.end and (field.start or field.end):
        return labels.slice(field.start, field.end or labels.end).shifted(-field.start)
    return labels


def read_label_file(column: Column, field: SegmentField) -> Labels:
    """Return the labels of the whole recording, and not only of the field's segment."""
    return read_labels(
        field.path,
        names=field.recording_names,
        tier=get_tier_name(column),
        channel=field.channel_index,
    )


def get_tier_name(column: Column) -> str:
    """Return the TextGrid tier that `column` reads."""
    return "words" if column.name == "alignment" else column.name


def _parse_index(text: str) -> int | None:
    return int(text) if text else None
