"""Export a corpus as the manifests of another toolkit. They refer to its files in place."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ...corpus.corpus import Corpus
from ...corpus.load import load_corpus
from ...corpus.source_files import locate_source_files
from ...execution.cluster import WORKER_TIMEOUT_SECONDS, ClusterScheduler
from ...execution.schedulers import LocalScheduler
from ...execution.worker_pool import WorkerPool
from ...plugin.hooks import Event
from ...plugin.registry import Registry
from ...storage.file_writers import AddFile
from ...storage.files import escape_file_name
from ...storage.inputs import InputFiles
from ...storage.locations import is_url
from ...storage.output_manifest import Command
from ...storage.outputs import OutputDirectory
from ...storage.workers import Workers
from ...support.errors import MediaError, UsageError, format_suggestion, raise_usage_errors
from ...support.notes import NoteCallback, note
from ...support.text import record_text_reads
from ..identity import compute_names_digest
from . import avhubert, kaldi, lhotse
from .splits import finalize_assigned_splits, hold_out_dev_split
from .utterances import (
    ComputedFile,
    ExportedUtterance,
    ExportRequest,
    ManifestFiles,
    probe_recordings,
)

FILE_BUILDERS = {
    "lhotse": lhotse.build_files,
    "kaldi": kaldi.build_files,
    "avhubert": avhubert.build_files,
}


def export_corpus(
    source: Any,
    out: Path | str,
    format: str,
    *,
    corpus_format: str | None = None,
    plugins: Iterable[Path | str] = (),
    overwrite: bool = False,
    on_note: NoteCallback = note,
    jobs: int | None = None,
    scheduler: Any = None,
    listeners: Iterable[object] = (),
) -> list[str]:
    """Write a corpus's manifests for another toolkit.

    Args:
        source: A manifest, a directory or a DataFrame, whose recordings are local files.
        out: The output directory, as a path or a URL.
        format: `lhotse`, `kaldi` or `avhubert`.
        corpus_format: The name of the reader of `source`. By default it is detected.
        plugins: Plugin files that add readers.
        overwrite: Also replace files that are not from the same corpus and format.
        on_note: Receives each note, such as on assigned splits. By default they are warnings.
        jobs: The number of processes that read the recordings; by default one for each core.
        scheduler: A Dask scheduler's address or file, or a client, whose workers read them.
        listeners: Objects with an `avflow_event` hook.

    Returns:
        The paths of the files, relative to `out`.
    """
    if format not in FILE_BUILDERS:
        raise UsageError(f"no format '{format}'{format_suggestion(format, FILE_BUILDERS)}")
    registry = Registry(plugins)
    with record_text_reads() as read_paths:
        corpus = load_corpus(
            source, corpus_format=corpus_format, registry=registry, keep_whole_recordings=True
        )
    if "audio" not in corpus.columns or any(map(is_url, corpus.resolve_paths("audio"))):
        raise UsageError(f"{corpus.path}: these toolkits need recordings on this machine")
    raise_usage_errors(corpus.problems)
    for listener in listeners:
        registry.manager.register(listener)

    def emit(event: Event) -> None:
        registry.manager.hook.avflow_event(event=event)

    input_paths = locate_source_files(corpus, read_paths)
    for column in corpus.file_columns:
        input_paths += corpus.resolve_paths(column)
    has_path = isinstance(source, Path | str)
    corpus_identity = corpus.path if has_path else compute_names_digest(corpus.ids)
    command = Command(f"export {format}", [corpus_identity])
    if scheduler is None:
        workers = WorkerPool(LocalScheduler(jobs), emit)
    else:
        workers = WorkerPool(ClusterScheduler(scheduler, jobs, WORKER_TIMEOUT_SECONDS), emit)
    try:
        splits = _list_utterances(corpus, format, workers, on_note)
        inputs = InputFiles(input_paths)
        directory = OutputDirectory(out, command, inputs, overwrite=overwrite, workers=workers)
        files = FILE_BUILDERS[format](ExportRequest(splits, directory, workers, on_note))
        _write_files(files, directory)
    finally:
        emit(Event("finished"))
        workers.close()
    return list(files)


def _list_utterances(
    corpus: Corpus, format: str, workers: Workers, on_note: NoteCallback
) -> dict[str, list[ExportedUtterance]]:
    """Complete the splits of `corpus`, and return the utterances of each."""
    if corpus.has_assigned_splits:
        finalize_assigned_splits(corpus, workers)
    # For AV-HuBERT, a split such as `trainval` counts as `train`, `dev` or `test`.
    use_roles = format == "avhubert"
    if use_roles and not corpus.get_rows("dev"):
        hold_out_dev_split(corpus, workers)
    for message in corpus.notes:
        on_note(f"{corpus.path}: {message}")

    recordings = probe_recordings(corpus, workers)
    utterances = defaultdict(list)
    errors = []
    for row_index, split in enumerate(corpus.columns["split"]):
        split_name = escape_file_name((corpus.roles[split] or split) if use_roles else split)
        try:
            utterance = ExportedUtterance.from_corpus(corpus, row_index, recordings[row_index])
        except MediaError as error:
            errors.append(f"{corpus.get_location(row_index)}: {error}")
        else:
            utterances[split_name].append(utterance)
    raise_usage_errors(errors)
    return dict(utterances)


def _write_files(files: ManifestFiles, directory: OutputDirectory) -> None:
    directory.check_replaceable(files)
    computed_files = []
    with directory.write_files() as staging:
        for name, content in files.items():
            if isinstance(content, bytes):
                staging.add_file(name).write_bytes(content)
            else:
                computed_files.append((name, content))
        size_bytes = sum(file.size_bytes for _, file in computed_files)
        staging.add_files(_write_computed_files, computed_files, size_bytes)


def _write_computed_files(
    add_file: AddFile, files: Sequence[tuple[str, ComputedFile]]
) -> Iterator[int]:
    for name, file in files:
        yield add_file(name).write_bytes(file.compute_content())
