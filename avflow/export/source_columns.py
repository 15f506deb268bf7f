"""Carry a source corpus's file columns, such as `target` or `alignment`, into a new corpus."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ..corpus.corpus import Corpus
from ..corpus.label_files import LABEL_SUFFIXES, read_labels
from ..corpus.listing import ListedFile
from ..execution.fields import SegmentField
from ..execution.worker_pool import estimate_read_bytes
from ..media.lazy import open_audio
from ..storage.file_writers import AddFile
from ..storage.files import escape_file_name
from ..storage.locations import is_url
from ..storage.remote import RemoteStorage
from ..storage.staging import StagingArea
from ..support.errors import AvflowError
from ..types.labels import Labels
from ..types.signals import Audio
from .value_files import write_value

# These name the source recording, which the new files replace.
RECORDING_COLUMNS = ("audio", "video", "file", "path")


def list_carried_columns(corpus: Corpus) -> list[str]:
    return [name for name in corpus.file_columns if name not in RECORDING_COLUMNS]


def get_item_file_name(column: str, item_id: str, suffix: str) -> str:
    """Return the relative POSIX path of an item's file in a new corpus."""
    return "/".join(map(escape_file_name, [column, *item_id.split("/")])) + suffix


def write_carried_files(
    corpus: Corpus, column: str, row_indices: list[int], staging: StagingArea
) -> list[str | Exception]:
    """Write the rows' files. Audio and labels are cut to each row's time span.

    Returns:
        For each row: its file's name, "" if it has none, or the error if it is missing or corrupt.
    """
    locations = corpus.resolve_paths(column)
    items = []
    for row in row_indices:
        span = corpus.get_span(row)
        names = corpus.get_label_names(row)
        field = SegmentField(locations[row], None, *span, names, corpus.get_channel(row))
        items.append((corpus.ids[row], field))
    size_bytes = estimate_read_bytes(field.path for _, field in items)
    return staging.add_files(partial(_write_fields, column), items, size_bytes)


def _write_fields(
    column: str, add_file: AddFile, items: Sequence[tuple[str, SegmentField]]
) -> Iterator[str | Exception]:
    for item_id, field in items:
        try:
            yield field.path and _write_field(column, item_id, field, add_file)
        except (AvflowError, FileNotFoundError) as error:
            yield error


def _write_field(column: str, item_id: str, field: SegmentField, add_file: AddFile) -> str:
    with _get_local_file(field.path) as source_path:
        segment = _read_segment(column, field, source_path)
        if segment is None:
            name = get_item_file_name(column, item_id, source_path.suffix)
            shutil.copyfile(source_path, add_file(name))
        else:
            suffix = ".wav" if isinstance(segment, Audio) else ".TextGrid"
            name = get_item_file_name(column, item_id, suffix)
            write_value(segment, add_file(name))
    return name


def _read_segment(column: str, field: SegmentField, path: Path) -> Audio | Labels | None:
    """Return `field`'s part of its local file `path`, or None if all of it should be copied."""
    start, end, channel = field.start, field.end, field.channel_index
    suffix = path.suffix.lower()
    # A CTM file is indexed by the source's names.
    if not (start or end or field.channel or suffix == ".ctm"):
        return None
    if ListedFile.from_name("", path.name).is_recording:
        audio = open_audio(path, start, end, channel=channel, track=field.track_index)
        audio = audio.at_source_rate()
        return Audio(audio.samples, audio.rate)
    if column == "alignment" or suffix in LABEL_SUFFIXES:
        tier = "words" if column == "alignment" else column
        labels = read_labels(path, names=field.recording_names, tier=tier, channel=channel)
        if labels.end:
            return labels.slice(start, end or labels.end).shifted(-start)
    return None


@contextmanager
def _get_local_file(location: str) -> Iterator[Path]:
    if not is_url(location):
        yield Path(location)
        return
    directory_url, _, name = location.rpartition("/")
    with TemporaryDirectory(prefix="avflow-") as directory:
        path = Path(directory, escape_file_name(name))
        RemoteStorage(directory_url).download(name, path)
        yield path
