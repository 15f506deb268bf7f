"""`separate`: write a track and a thumbnail for each person, the residual, and the diarization."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from ..export.speaker_page import TRANSCRIPT_SUFFIXES, read_transcript
from ..graph.overrides import Settings
from ..storage.inputs import InputFiles
from ..storage.locations import join_location
from ..storage.output_manifest import Command
from ..storage.outputs import OutputDirectory
from ..storage.records import REPORT
from ..support.errors import AvflowError, UsageError
from ..support.notes import NoteCallback
from ..types.labels import Labels
from .built_in import load_built_in_graph
from .command_steps import CommandStep, split_settings
from .files import Files, Processed, list_input_files, require_distinct_outputs
from .microphones import MICROPHONE_STEPS, MicrophoneProcessor, MicrophoneSetup, TrackSelection
from .rendering import TrackRenderer
from .session import SessionOptions, open_session
from .sources import ChunkLoader
from .speaker_tracks import SpeakerTrack, collect_tracks, merge_microphones
from .speaker_writer import RESIDUAL_FILE, TURNS_FILE, SpeakerWriter
from .speakers import build_count_settings, parse_speaker_names, report_count_mismatch

COMMAND_STEPS = (*MICROPHONE_STEPS, "microphone_turns", "full_band")
PERSON_FILE = re.compile(r"person\d+\.(wav|jpg)")
# The characters that some file system rejects, and the stems of the other outputs.
INVALID_NAME = re.compile(r'[/\\:*?"<>|]|^\.|^(rest|person\d+)$', re.IGNORECASE)
MAX_NAME_BYTES = 200


def separate(
    files: Files,
    out: Path | str,
    model: Path | str | None = None,
    *,
    track: TrackSelection = None,
    speaker_count: int | None = None,
    speaker_names: str | Iterable[str] = (),
    level_speakers: bool = False,
    transcript: Path | str | None = None,
    set: Settings = (),
    plugins: Iterable[Path | str] = (),
    listeners: Iterable[object] = (),
    overwrite: bool = False,
    jobs: int | None = None,
) -> list[Processed]:
    """Write a track for each person who is seen or heard.

    A failed file does not stop the others.

    Args:
        files: Media files, or directories of them.
        out: The directory that receives a subdirectory for each file.
        model: A file from `avflow fit enhancer`. Default: `GENERAL_MODEL`.
        track: The only audio track to use, counted from 1, or "all". Default: those with speech.
        speaker_count: The number of people who speak in each file. Default: it is estimated.
        speaker_names: The names that replace `person1`, `person2` and so on.
        level_speakers: Bring each speaker's track to the loudest one's loudness.
        transcript: A .srt, .vtt or .json file to show on the page. Default: one that has the
            input's stem, beside it or in `out`.
        set: Overrides of the graph `separate` and of the command's own steps, such as
            `{"faces.map": "lips.yunet"}`.
        plugins: Single-file plugins to load.
        listeners: Objects that implement the hook `avflow_event`.
        overwrite: Also replace files that are not this command's output for the same input.
        jobs: The number of worker processes.

    Returns:
        A result for each file. Its `labels` are the speaker turns.
    """
    paths = list_input_files(files)
    names = _parse_file_names(speaker_names)
    if transcript and len(paths) > 1:
        raise UsageError(f"--transcript needs exactly one input file, got {len(paths)}")
    given_cues = read_transcript(Path(transcript)) if transcript else None
    step_settings, graph_settings = split_settings(set, COMMAND_STEPS)
    graph_settings += build_count_settings(speaker_count)
    graph = load_built_in_graph("separate", model, graph_settings, plugins, listeners)
    renderer = TrackRenderer(CommandStep.from_settings("full_band", step_settings, graph.registry))
    turn_detector = CommandStep.from_settings("microphone_turns", step_settings, graph.registry)
    inputs = InputFiles([*paths, *graph.files, *graph.registry.files])
    directories = _prepare_output_directories(paths, out, names, inputs, overwrite)
    results = []
    with open_session(lambda _: graph, "speakers", paths, SessionOptions(jobs=jobs)) as session:
        processor = MicrophoneProcessor(session, track, step_settings, model)
        for file, outcome in processor.process_files(paths):
            on_note = partial(session.report_note, file)
            try:
                if isinstance(outcome, AvflowError):
                    raise outcome
                setup, loaders = outcome
                speakers = _collect_speakers(setup, loaders, processor, turn_detector)
                found_count = sum(bool(speaker.turns) for speaker in speakers)
                report_count_mismatch(found_count, speaker_count, on_note)
                cues = given_cues or _find_transcript(file, out, on_note)
                with directories[file].write_files() as staging:
                    writer = SpeakerWriter(file, setup.tracks, renderer, staging, on_note)
                    turns = writer.write_outputs(speakers, names, cues, level_speakers)
            except AvflowError as error:
                results.append(Processed.from_error(file, error))
            else:
                results.append(Processed(file, directories[file].directory, turns))
    return results


def _parse_file_names(speaker_names: str | Iterable[str]) -> list[str]:
    names = parse_speaker_names(speaker_names)
    for name in names:
        if INVALID_NAME.search(name) or len(name.encode(errors="replace")) > MAX_NAME_BYTES:
            raise UsageError(
                f"a speaker name must be a file name other than 'rest' and 'personN', got '{name}'"
            )
    return names


def _prepare_output_directories(
    files: list[Path], out: Path | str, names: list[str], inputs: InputFiles, overwrite: bool
) -> dict[Path, OutputDirectory]:
    """Return each file's output directory, after checking that all of them may be written."""
    # A stem such as ".." would name another directory.
    locations = [join_location(out, file.stem if file.stem.strip(". ") else "_") for file in files]
    require_distinct_outputs(locations)
    named_files = [name + suffix for name in names if name for suffix in (".wav", ".jpg")]
    directories = {}
    for file, location in zip(files, locations, strict=True):
        command = Command("separate", [file])
        directory = OutputDirectory(location, command, inputs, overwrite=overwrite)
        person_files = filter(PERSON_FILE.fullmatch, directory.storage.list_files(""))
        directory.check_replaceable(
            [RESIDUAL_FILE, TURNS_FILE, REPORT, *person_files, *named_files]
        )
        directories[file] = directory
    return directories


def _collect_speakers(
    setup: MicrophoneSetup,
    speaker_loaders: list[ChunkLoader],
    processor: MicrophoneProcessor,
    turn_detector: CommandStep,
) -> list[SpeakerTrack]:
    sources = [microphone.source for microphone in setup.microphones]
    if len(sources) == 1:
        return collect_tracks(sources[0], speaker_loaders[0])
    isolated_sources = [microphone.isolated_source for microphone in setup.microphones]
    speech_loaders = processor.denoise_sources(isolated_sources)
    return merge_microphones(sources, speaker_loaders, speech_loaders, turn_detector)


def _find_transcript(file: Path, out: Path | str, on_note: NoteCallback) -> Labels | None:
    """Return the cues of the first transcript with the stem of `file`, beside it or in `out`."""
    for directory in (file.parent, Path(out)):
        for suffix in TRANSCRIPT_SUFFIXES:
            path = directory / (file.stem + suffix)
            if not path.is_file():
                continue
            try:
                return read_transcript(path)
            except AvflowError as error:
                on_note(f"the page omits {error}")
    return None
