"""`transcribe`: subtitles for each media file."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..execution.schedulers import count_jobs
from ..export.cue_lines import DEFAULT_MAX_LINE_LENGTH, validate_max_line_length
from ..export.cues import TimedWord, group_cues
from ..export.subtitles import SUBTITLE_FORMATS, Transcript
from ..export.webvtt import format_timestamp
from ..graph.overrides import Settings, as_strings
from ..media.timeline import read_timeline
from ..support.errors import AvflowError, UsageError
from ..types.labels import Labels, Segment
from .built_in import load_built_in_graph
from .command_steps import split_settings
from .files import Files, Processed, list_input_files, prepare_output_files
from .microphones import MICROPHONE_STEPS, MicrophoneProcessor, TrackSelection
from .session import CHUNK_DURATION, SessionOptions, open_session
from .sources import ChunkLoader
from .speakers import (
    build_count_settings,
    merge_words,
    name_speakers,
    parse_speaker_names,
    report_count_mismatch,
)

# An output with one of these suffixes is meant as a file, and must not become a directory.
UNSUPPORTED_SUFFIXES = (".txt", ".ass", ".sub")
BOUNDARY_TOLERANCE_SECONDS = 0.25
MAX_WHISPER_THREAD_COUNT = 8


def transcribe(
    files: Files,
    out: Path | str,
    model: Path | str | None = None,
    *,
    language: str | None = None,
    format: str | None = None,
    max_line_length: int = DEFAULT_MAX_LINE_LENGTH,
    track: TrackSelection = None,
    speaker_count: int | None = None,
    speaker_names: str | Iterable[str] = (),
    set: Settings = (),
    plugins: Iterable[Path | str] = (),
    listeners: Iterable[object] = (),
    overwrite: bool = False,
    jobs: int | None = None,
) -> list[Processed]:
    """Write subtitles, which name the speaker if there are several.

    Args:
        files: Media files, or directories of them.
        out: A .srt, .vtt or .json file for one input, or a directory.
        model: A Whisper model on the hub, or a directory. Default: `openai/whisper-small`.
        language: A code such as `en`. By default it is detected for each utterance.
        format: `srt`, `vtt` or `json`, for the files in a directory.
        max_line_length: The most characters in a line, including the speaker's name.
        track: The only audio track to use, counted from 1, or "all". Default: those with speech.
        speaker_count: The number of people who speak in each file. Default: it is estimated.
        speaker_names: The names that replace `Person 1`, `Person 2` and so on.
        set: Overrides of the graph `transcribe` and of the command's own steps, as for `--set`.
        plugins: Single-file plugins to load.
        listeners: Objects that implement the hook `avflow_event`.
        overwrite: Also replace files that are not this command's output for the same input.
        jobs: The number of worker processes.

    Returns:
        A result for each file. Its `labels` are the words.
    """
    paths = list_input_files(files)
    suffix = _select_suffix(out, format)
    validate_max_line_length(max_line_length)
    names = parse_speaker_names(speaker_names)
    for name in names:
        if len(name) >= max_line_length:
            raise UsageError(
                f"a speaker name must be shorter than max_line_length={max_line_length}, "
                f"got '{name}'"
            )
    step_settings, graph_settings = split_settings(set, MICROPHONE_STEPS)
    parameters = {"language": language, "thread_count": count_whisper_threads(paths, jobs)}
    settings = [*as_strings(parameters), *build_count_settings(speaker_count), *graph_settings]
    graph = load_built_in_graph("transcribe", model, settings, plugins, listeners)
    other_inputs = [*graph.files, *graph.registry.files]
    outputs = prepare_output_files(
        "transcribe", out, suffix, files=paths, other_inputs=other_inputs, overwrite=overwrite
    )
    results = []
    with open_session(lambda _: graph, "said", paths, SessionOptions(jobs=jobs)) as session:
        for file, outcome in MicrophoneProcessor(session, track, step_settings).process_files(
            paths
        ):
            if isinstance(outcome, AvflowError):
                results.append(Processed.from_error(file, outcome))
                continue
            _, loaders = outcome
            rows = merge_words([join_chunks(load_chunks) for load_chunks in loaders])
            on_note = partial(session.report_note, file)
            found_count = len({row["person"] for row in rows} - {None})
            report_count_mismatch(found_count, speaker_count, on_note)
            rows = name_speakers(rows, names, on_note)
            words = [row for row in rows if row["text"]]
            gaps = [row for row in rows if not row["text"]]
            for gap in gaps:
                times = f"{format_timestamp(gap['start'])} to {format_timestamp(gap['end'])}"
                session.report_note(file, f"no words were recognized in the speech at {times}")
            if not rows:
                session.report_note(file, "no speech was detected")
            text = SUBTITLE_FORMATS[suffix](Transcript(group_cues(words, max_line_length), gaps))
            output = outputs[file]
            with output.write_file() as temporary_path:
                temporary_path.write_bytes(text.encode(errors="replace"))
            labels = Labels([Segment(word["text"], word["start"], word["end"]) for word in words])
            results.append(Processed(file, output.path, labels))
    return results


def count_whisper_threads(paths: Sequence[Path], jobs: int | None) -> int:
    """Return the threads for each chunk, so that Whisper uses the cores that have no chunk."""
    job_count = count_jobs(jobs)
    chunk_count = 0
    for path in paths[:job_count]:
        with suppress(AvflowError):  # The session reports an unreadable file.
            chunk_count += math.ceil(read_timeline(path).duration / CHUNK_DURATION)
    return min(max(1, job_count // max(1, chunk_count)), MAX_WHISPER_THREAD_COUNT)


def _select_suffix(out: Path | str, format_name: str | None) -> str:
    output_suffix = Path(out).suffix.lower()
    suffix = output_suffix if output_suffix in SUBTITLE_FORMATS else ".srt"
    if format_name:
        suffix = f".{format_name}"
    is_unsupported_file = output_suffix in UNSUPPORTED_SUFFIXES and not Path(out).is_dir()
    if suffix not in SUBTITLE_FORMATS or is_unsupported_file:
        raise UsageError(f"{out}: subtitles are written as {', '.join(SUBTITLE_FORMATS)}")
    return suffix


def join_chunks(load_chunks: ChunkLoader) -> list[TimedWord]:
    """Return the rows of all chunks on the file's timeline, in time order.

    Two chunks give slightly different times to a word near their boundary. So each keeps the rows
    just outside its core too, and a row that the previous chunk has is dropped.
    """
    rows: list[TimedWord] = []
    for chunk, table in load_chunks():
        core_start = chunk.core_start - BOUNDARY_TOLERANCE_SECONDS
        core_end = chunk.core_end + BOUNDARY_TOLERANCE_SECONDS
        boundary_rows = [row for row in rows if row["end"] > chunk.start]
        for chunk_row in table.rows:
            start = chunk.start + chunk_row["start"]
            end = chunk.start + chunk_row["end"]
            row = chunk_row | {"start": round(start, 3), "end": round(end, 3)}
            duplicates = [other for other in boundary_rows if _is_same_word(row, other)]
            if duplicates:
                boundary_rows.remove(duplicates[0])
            elif core_start <= _get_midpoint(row) < core_end:
                rows.append(row)
    return sorted(rows, key=lambda row: row["start"])


def _get_midpoint(row: TimedWord) -> float:
    return (row["start"] + row["end"]) / 2


def _is_same_word(row: TimedWord, other: TimedWord) -> bool:
    """Return whether the rows have the same letters at about one time, or one speaker and time."""
    letters, other_letters = (
        list(filter(str.isalnum, item["text"].casefold())) for item in (row, other)
    )
    if letters == other_letters:
        return abs(_get_midpoint(row) - _get_midpoint(other)) <= 2 * BOUNDARY_TOLERANCE_SECONDS
    if not (letters and other_letters) or row["person"] != other["person"]:
        return False
    return other["start"] < _get_midpoint(row) < other["end"]
