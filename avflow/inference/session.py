"""Run a served graph on media files. A long file is processed in overlapping chunks."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from ..algorithms.face_clustering import Gallery
from ..corpus.corpus import MAIN, Corpus
from ..execution.engine import Engine
from ..execution.schedulers import LocalScheduler, count_jobs
from ..formats.model_archive import load_model_archive
from ..graph.instances import Column, Instance, Target, list_upstream
from ..graph.parameters import bind_parameters
from ..media.container import StreamType
from ..media.timeline import read_timeline
from ..plugin.hooks import Event
from ..plugin.registry import Registry
from ..support.errors import AvflowError, MediaError, UsageError, raise_usage_errors
from ..types.chunks import Chunk, split_into_chunks
from ..types.signals import Seconds
from .columns import resolve_columns
from .model import Model
from .served import ServedGraph
from .sources import AudioSource, ChunkLoader, FileChannel

CHUNK_DURATION: Seconds = 120.0
MIN_CONTEXT: Seconds = 4.0
MAX_FILE_HOURS = 24
# For one file up to this duration, starting worker processes takes longer than they save.
MAX_IN_PROCESS_DURATION: Seconds = 15.0
# The audio and the video of one chunk are processed concurrently.
BRANCH_COUNT = 2
MAX_DECODER_THREAD_COUNT = 8
# The name of the corpus column, and of the lip tracker's parameter, that selects a face from 1.
FACE = "face"

type SourceResults = dict[AudioSource, ChunkLoader | AvflowError]


@dataclass(frozen=True)
class SessionOptions:
    columns: Mapping[str, str] = field(default_factory=dict)
    """Corpus column values, which apply to every file."""
    face: int | None = None
    """The number of the target speaker's face, from 1."""
    use_video: bool = True
    jobs: int | None = None
    paired_stage: str | None = None
    """If set, each result is a pair: its value, and that of this stage's first step or None."""


@dataclass
class _CorpusRow:
    source: AudioSource
    chunk: Chunk
    face: str = ""
    """The target's face number within this chunk, or "0" if the target is not in it."""


class Session:
    """Computes one result of a graph for any number of files. Use `open_session` to create it."""

    def __init__(
        self,
        graph: ServedGraph,
        result_name: str,
        temporary_directory: Path,
        scheduler: LocalScheduler,
        options: SessionOptions,
    ) -> None:
        self.temporary_directory = temporary_directory
        self._graph = graph
        self._scheduler = scheduler
        self._options = options
        self._reported_notes: set[tuple[Path, str]] = set()
        self._target = graph.get_target(result_name)
        self._instances = list_upstream([self._target.instance])
        self._columns = resolve_columns(graph, self._instances, options.columns)
        self._face_tracker = next(self._find_instances("face_tracker"), None)
        lip_trackers = self._find_instances("lip_tracker")
        self._lip_tracker = next(
            (tracker for tracker in lip_trackers if FACE in tracker.signature.parameters), None
        )
        if options.face is not None:
            self._validate_face(options.face)
        self._set_lip_tracker_face(options.face)

    @property
    def core_count(self) -> int:
        return self._scheduler.count_processes()

    @property
    def registry(self) -> Registry:
        return self._graph.registry

    def open_audio_only_enhancer(self, model_path: Path) -> Session:
        """Return a session that shares this one's workers and cache, and ends with it."""
        header, members = load_model_archive(model_path, self.registry)
        model = Model(header, members, self.registry, str(model_path))
        graph = model.unpack(self.temporary_directory / "enhancer")
        options = SessionOptions(use_video=False)
        return Session(graph, "enhance", self.temporary_directory, self._scheduler, options)

    def reads_column(self, name: str) -> bool:
        sources = [edge.source for instance in self._instances for edge in instance.edges.values()]
        return any(isinstance(source, Column) and source.name == name for source in sources)

    def report_note(self, file: Path, message: str) -> None:
        """Send a note about `file` to the listeners, unless it has been sent before."""
        if (file, message) not in self._reported_notes:
            self._reported_notes.add((file, message))
            event = Event("note", "", str(file), message)
            self._graph.registry.manager.hook.avflow_event(event=event)

    def process_sources(
        self, sources: Sequence[AudioSource], required_stream: StreamType
    ) -> Iterator[tuple[AudioSource, ChunkLoader | AvflowError]]:
        """Yield each source in order, with its results or its error.

        Single-chunk files are computed in one batch, and each longer one in its turn. A file's
        sources are always computed together, so that a step with `by: video` gets them all.

        Args:
            sources: The audio to process.
            required_stream: A file without this type of stream fails.
        """
        results: SourceResults = {}
        batch_rows: list[_CorpusRow] = []
        rows_by_long_file: dict[Path, list[_CorpusRow]] = defaultdict(list)
        for source in dict.fromkeys(sources):
            try:
                chunks = self._split_file(source.file, required_stream)
            except AvflowError as error:
                results[source] = error
            else:
                rows = batch_rows if len(chunks) == 1 else rows_by_long_file[source.file]
                rows += [_CorpusRow(source, chunk) for chunk in chunks]
        results |= self._process_rows(batch_rows)
        for source in sources:
            if source not in results:
                results |= self._process_rows(rows_by_long_file[source.file])
            yield source, results[source]

    def _find_instances(self, stage: str) -> Iterator[Instance]:
        return (instance for instance in self._instances if instance.node.options.stage == stage)

    def _find_stage_targets(self, stage: str) -> list[Target]:
        return [Target(step) for step in self._find_instances(stage) if not step.barrier]

    def _validate_face(self, face: int) -> None:
        if face < 1:
            raise UsageError(f"face must be at least 1, got {face}")
        if not self._options.use_video:
            raise UsageError("a face cannot be selected without the video")
        can_select_track = self._face_tracker is not None and FACE in self._columns
        if not (self._lip_tracker or can_select_track):
            raise UsageError(f"{self._graph.name} has no tracker that can select a face")

    def _split_file(self, file: Path, required_stream: StreamType) -> list[Chunk]:
        timeline = read_timeline(file)
        if timeline.duration > MAX_FILE_HOURS * 3600:
            raise MediaError(f"{file}: longer than the limit of {MAX_FILE_HOURS} hours")
        if required_stream not in timeline.streams:
            raise MediaError(f"{file}: the file has no {required_stream} stream")
        expects_video = self._options.use_video and self.reads_column("video")
        if expects_video and "video" not in timeline.streams:
            self.report_note(file, "the file has no video stream, so only the audio is used")
        context = math.ceil(max(MIN_CONTEXT, _compute_total_context(self._target.instance)))
        return list(split_into_chunks(0, timeline.duration, CHUNK_DURATION, context))

    def _process_rows(self, rows: list[_CorpusRow]) -> SourceResults:
        """Compute the target. `rows` are whole files, or all the chunks of one file."""
        face = self._options.face
        is_chunked = len(rows) > 1 and rows[0].source == rows[1].source
        errors: SourceResults = {}
        if face and self._face_tracker:
            errors = self._assign_face_numbers(rows, self._face_tracker, face)
        elif face is None and self._lip_tracker and is_chunked:
            # Every chunk must track the face that the tracker selects in the first one.
            selected_face = Target(self._lip_tracker, fields=(FACE,))
            load_chunks = self._compute(rows[:1], selected_face)[rows[0].source]
            if not isinstance(load_chunks, AvflowError):
                _, first_face = next(load_chunks())
                self._set_lip_tracker_face(first_face)
        results = self._compute([row for row in rows if row.source not in errors], self._target)
        self._set_lip_tracker_face(face)
        return errors | results

    def _assign_face_numbers(
        self, rows: list[_CorpusRow], face_tracker: Instance, face: int
    ) -> SourceResults:
        """Set each row's `face` from the file-wide number `face`, and return the errors."""
        errors: SourceResults = {}
        for source, load_chunks in self._compute(rows, Target(face_tracker)).items():
            if isinstance(load_chunks, AvflowError):
                errors[source] = load_chunks
                continue
            gallery = Gallery()
            source_rows = [row for row in rows if row.source == source]
            for row, (_, faces) in zip(source_rows, load_chunks(), strict=True):
                indices = gallery.assign_distinct_indices(track.look for track in faces.people)
                row.face = str(indices.index(face - 1) + 1) if face - 1 in indices else "0"
            person_count = len(gallery.embeddings)
            if person_count < face:
                errors[source] = AvflowError(f"there is no face {face}: {person_count} found")
        return errors

    def _set_lip_tracker_face(self, face: int | None) -> None:
        tracker = self._lip_tracker
        if tracker is None:
            return
        errors: list[str] = []
        tracker.param_data, tracker.params = bind_parameters(
            tracker.signature.parameters,
            tracker.param_data | {FACE: face},
            lambda _, message: errors.append(message),
        )
        raise_usage_errors(errors)

    def _compute(self, rows: list[_CorpusRow], target: Target) -> SourceResults:
        if not rows:
            return {}
        engine = Engine(
            self._graph.registry,
            {MAIN: self._build_corpus(rows)},
            self.temporary_directory / "cache",
            self._scheduler,
            fitted=self._graph.payloads,
        )
        paired_stage = self._options.paired_stage if target is self._target else None
        paired_targets = self._find_stage_targets(paired_stage)[:1] if paired_stage else []
        plan, missing = engine.create_plan([target, *paired_targets])
        engine.compute(plan, missing)

        def load_chunks(row_indices: list[int]) -> Iterator[tuple[Chunk, Any]]:
            for row_index, value in engine.read_values(plan, target, row_indices):
                if paired_targets:
                    ((_, paired_value),) = engine.read_values(plan, paired_targets[0], [row_index])
                    value = value, paired_value
                elif paired_stage:
                    value = value, None
                yield rows[row_index].chunk, value

        errors: SourceResults = {}
        for (instance, unit), failure in plan.failures.items():
            failed_rows = plan.demand.get_group_rows(instance)[unit] if instance.barrier else [unit]
            for row_index in failed_rows:
                errors.setdefault(rows[row_index].source, AvflowError(failure.message))
        indices_by_source = defaultdict(list)
        for row_index, row in enumerate(rows):
            indices_by_source[row.source].append(row_index)
        return {
            source: errors.get(source) or partial(load_chunks, row_indices)
            for source, row_indices in indices_by_source.items()
        }

    def _build_corpus(self, rows: list[_CorpusRow]) -> Corpus:
        columns = {name: [value] * len(rows) for name, value in self._columns.items()}
        columns |= {
            "id": [str(row.source) for row in rows],
            "audio": [str(row.source.get_model_input().path.absolute()) for row in rows],
            "video": [str(row.source.file.absolute()) for row in rows],
            "channel": [_format_channel(row.source.get_model_input()) for row in rows],
            "start": [str(row.chunk.start) for row in rows],
            "end": ["" if row.chunk.end == math.inf else str(row.chunk.end) for row in rows],
            FACE: [row.face for row in rows],
        }
        # With fewer rows than cores, decoding a large video would leave the other cores idle.
        cores_per_row = count_jobs(self._options.jobs) // len(rows)
        return Corpus(
            Path("the recordings"),
            Path.cwd(),
            columns,
            is_audio_only=not self._options.use_video,
            decoder_thread_count=min(max(1, cores_per_row), MAX_DECODER_THREAD_COUNT),
        )


def _format_channel(source: FileChannel) -> str:
    """Return the corpus field `[TRACK:][CHANNEL]`."""
    track = "" if source.track is None else f"{source.track}:"
    channel = "" if source.channel is None else str(source.channel)
    return track + channel


def _compute_total_context(target: Instance) -> Seconds:
    """Return the largest sum of the nodes' contexts along a path to `target`."""

    @cache
    def sum_context(instance: Instance) -> Seconds:
        upstream = [sum_context(source) for source in instance.sources if not source.barrier]
        return max(upstream, default=0) + (instance.node.options.context or 0)

    return sum_context(target)


def _is_one_short_file(files: Sequence[Path]) -> bool:
    try:
        return len(files) == 1 and read_timeline(files[0]).duration <= MAX_IN_PROCESS_DURATION
    except MediaError:
        return True  # It fails before any node runs.


@contextmanager
def open_session(
    load_graph: Callable[[Path], ServedGraph],
    result_name: str,
    files: Sequence[Path],
    options: SessionOptions,
) -> Iterator[Session]:
    """Yield a session whose cache is temporary, so that no copy of the user's media remains.

    Args:
        load_graph: Returns the graph. It may extract files into the directory that it receives.
        result_name: The graph's result to compute, such as `enhance`.
        files: The media files that it will process.
        options: The settings that apply to every file.
    """
    is_in_process = options.jobs is None and _is_one_short_file(files)
    scheduler = LocalScheduler(1 if is_in_process else options.jobs)
    with tempfile.TemporaryDirectory(prefix="avflow-") as directory, closing(scheduler):
        scheduler.start_children(BRANCH_COUNT)  # They import their libraries while the graph loads.
        graph = load_graph(Path(directory, "model"))
        try:
            yield Session(graph, result_name, Path(directory), scheduler, options)
        finally:
            graph.registry.manager.hook.avflow_event(event=Event("finished"))
