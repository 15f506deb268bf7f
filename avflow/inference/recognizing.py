"""`recognize`: time-aligned labels for each media file."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from ..graph.overrides import Settings
from ..media.container import StreamType
from ..support.errors import AvflowError
from ..types.labels import Labels
from .files import Files, Processed, list_input_files
from .model import Model, load_model
from .session import SessionOptions, open_session
from .sources import AudioSource, ChunkLoader


def recognize(
    files: Files,
    model: Model | Path | str,
    *,
    columns: Mapping[str, str] | None = None,
    face: int | None = None,
    set: Settings = (),
    jobs: int | None = None,
) -> list[Processed]:
    """Return each file's `labels` or `error`. A failed file does not stop the others.

    Args:
        files: Media files, or directories of them.
        model: A recognizer from `fit`, or the path of one.
        columns: Corpus column values that the model needs, such as `{"speaker": "s1"}`.
        face: The face to track, counted from 1.
        set: Overrides of the model's steps, as for `--set`.
        jobs: The number of worker processes.
    """
    if not isinstance(model, Model):
        model = load_model(model)
    load_graph = partial(model.unpack, settings=set)
    options = SessionOptions(columns or {}, face, jobs=jobs)
    paths = list_input_files(files)
    results = []
    with open_session(load_graph, "recognize", paths, options) as session:
        # Only a model that reads no audio requires video.
        required_stream: StreamType = "audio" if session.reads_column("audio") else "video"
        sources = [AudioSource(file) for file in paths]
        for source, load_chunks in session.process_sources(sources, required_stream):
            if isinstance(load_chunks, AvflowError):
                results.append(Processed.from_error(source.file, load_chunks))
            else:
                results.append(Processed(source.file, labels=_join_labels(load_chunks)))
    return results


def _join_labels(load_chunks: ChunkLoader) -> Labels:
    """Concatenate the chunks' `Labels` or `Decoding` results on the file's timeline."""
    parts = []
    for chunk, result in load_chunks():
        labels = result if isinstance(result, Labels) else result.labels
        parts.append(labels.shifted(chunk.start).slice(chunk.core_start, chunk.core_end))
    return parts[0] if len(parts) == 1 else Labels.join(parts)
