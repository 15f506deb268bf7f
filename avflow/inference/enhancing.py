"""`enhance`: select each file's audio sources, apply a model, and write the file with new audio."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Literal

from ..graph.overrides import Settings
from ..media.audio_reader import resolve_track
from ..media.channels import detect_microphones
from ..media.loudness import limit_peaks, normalize_loudness
from ..media.placeholder_track import add_placeholder_track
from ..media.remux import AudioTrack, replace_audio
from ..media.timeline import TimeRange, read_timeline
from ..storage.outputs import OutputFile
from ..support.errors import AvflowError, UsageError
from ..support.notes import NoteCallback, ignore_note
from ..types.labels import Labels
from ..types.signals import Array, Features, Seconds
from .built_in import GENERAL_MODEL
from .command_steps import CommandStep, split_settings
from .files import Files, Processed, list_input_files, prepare_output_files
from .gains import amplify_channels, restore_segments
from .microphones import MIN_SPEECH_POWER_FRACTION, TrackSelection, list_sources, list_tracks
from .model import Model, load_model
from .rendering import (
    TrackEstimates,
    TrackRenderer,
    compute_retained_power_fraction,
    measure_frame_powers,
    read_track_format,
)
from .segments import MUSIC, SegmentProcessor, merge_ranges, subtract_ranges
from .session import Session, SessionOptions, open_session
from .sources import AudioSource, ChunkLoader

SILENT_POWER_FRACTION = 1e-6
# Audio is reported as short if it falls short of the video by both of these limits.
MIN_AUDIO_DURATION_RATIO = 0.9
MAX_MISSING_AUDIO: Seconds = 1.0
MAX_LEVELED_AMPLITUDE = 1.0
COMMAND_STEPS = ("segments", "segment_filter", "full_band", "leveling")


def enhance(
    files: Files,
    out: Path | str,
    model: Model | Path | str | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    face: int | None = None,
    video: bool = True,
    strength: float = 1.0,
    removed: Path | str | None = None,
    track: TrackSelection = None,
    sound: Path | str | None = None,
    loudness: float | None = None,
    level_speakers: bool = False,
    keep: Iterable[tuple[Seconds, Seconds] | Literal["music"]] | Literal["music"] = (),
    set: Settings = (),
    overwrite: bool = False,
    jobs: int | None = None,
) -> list[Processed]:
    """Write a copy of each media file with enhanced audio. A failed file does not stop the others.

    Args:
        files: Media files, or directories of them.
        out: A file for one input, or a directory in which outputs keep their inputs' names.
        model: An enhancer from `fit`, or the path of one. Default: `GENERAL_MODEL`.
        columns: Corpus column values that the model needs, such as `{"speaker": "s1"}`.
        face: Keep only this person. People are numbered from 1 in order of first appearance, and
            from the left within a shot.
        video: False selects audio-only enhancement, which keeps every speaker.
        strength: From 0, which changes nothing, to 1. At 0.9, noise drops by at most 20 dB.
        removed: A file or a directory, like `out`, for the input minus the enhanced audio.
        track: The audio track to enhance, counted from 1, or "all". Default: those with speech.
        sound: A separate recorder's file. It is synchronized with the input, whose audio it
            replaces.
        loudness: Normalize each enhanced track to this many LUFS, without clipping.
        level_speakers: Bring all microphones and turns to one level.
        keep: The start and the end of each segment to leave unchanged, in seconds. "music"
            stands for every segment in which music is detected.
        set: Overrides of the model's steps and of `COMMAND_STEPS`, such as
            `{"faces.map": "lips.yunet"}`.
        overwrite: Also replace files that are not this command's output for the same input. An
            input is never replaced.
        jobs: The number of worker processes.

    Returns:
        A result for each file, with its `output` or its `error`.
    """
    paths = list_input_files(files)
    if not 0 <= strength <= 1:
        raise UsageError(f"strength must be from 0 to 1, got {strength}")
    if loudness is not None and not -60 <= loudness <= -5:
        raise UsageError(f"loudness must be from -60 to -5 LUFS, got {loudness}")
    if sound and (len(paths) > 1 or track == "all"):
        raise UsageError(
            "--sound needs exactly one input file, and cannot be combined with --track all"
        )
    kept_items = [keep] if isinstance(keep, str) else list(keep)
    kept_segments = [_validate_segment(item) for item in kept_items if item != MUSIC]
    recorder = Path(sound) if sound else None
    if not isinstance(model, Model):
        model = load_model(model or GENERAL_MODEL)

    other_inputs = [Path(model.name), *model.registry.files]
    if recorder:
        other_inputs.append(recorder)
    prepare_outputs = partial(
        prepare_output_files, files=paths, other_inputs=other_inputs, overwrite=overwrite
    )
    outputs = prepare_outputs("enhance", out)
    residual_outputs = prepare_outputs("enhance --removed", removed) if removed else {}
    for path, residual_output in residual_outputs.items():
        if _identify_output(residual_output) == _identify_output(outputs[path]):
            raise UsageError(
                f"{residual_output.path}: the output and --removed must be different files"
            )

    step_settings, model_settings = split_settings(set, COMMAND_STEPS)
    detector, segment_filter, full_band, leveler = (
        CommandStep.from_settings(name, step_settings, model.registry) for name in COMMAND_STEPS
    )
    load_graph = partial(model.unpack, settings=model_settings)
    options = SessionOptions(columns or {}, face, video, jobs, paired_stage="splitter")
    with open_session(load_graph, "enhance", paths, options) as session:
        renderer = TrackRenderer(full_band, strength, session.core_count)
        enhancer = _FileEnhancer(
            session,
            SegmentProcessor(detector, segment_filter),
            renderer,
            leveler if level_speakers else None,
            track,
            recorder,
            loudness,
            face,
            kept_segments,
            MUSIC in kept_items,
        )
        errors = enhancer.enhance_files(outputs, residual_outputs)
    return [
        Processed.from_error(path, errors[path])
        if path in errors
        else Processed(path, outputs[path].path)
        for path in paths
    ]


def _validate_segment(segment: tuple[Seconds, Seconds] | str) -> TimeRange:
    if isinstance(segment, str):
        raise UsageError(f"keep needs '{MUSIC}' or a start and an end, got '{segment}'")
    start, end = segment
    if not 0 <= start < end:
        raise UsageError(f"keep needs 0 <= start < end, got {start:g} and {end:g}")
    return TimeRange(start, end)


def _identify_output(output: OutputFile) -> tuple[Path | str, str]:
    return output.directory.storage.root, output.name.casefold()


@dataclass(frozen=True)
class _FileEnhancer:
    """The fields after `leveler` are arguments of `enhance`."""

    session: Session
    segment_processor: SegmentProcessor
    renderer: TrackRenderer
    leveler: CommandStep | None
    track: TrackSelection
    recorder: Path | None
    loudness: float | None
    face: int | None
    kept_segments: Sequence[TimeRange]
    keeps_music: bool

    def enhance_files(
        self, outputs: Mapping[Path, OutputFile], residual_outputs: Mapping[Path, OutputFile]
    ) -> dict[Path, AvflowError]:
        """Write each input file's outputs, and return the error of each file that failed."""
        errors = {}
        sources = []
        input_files = {}
        for file in outputs:
            try:
                file_sources = self._list_sources(file)
                input_files[file_sources[0].file] = file
                sources += file_sources
            except AvflowError as error:
                errors[file] = error
        results = self.session.process_sources(sources, "audio")
        for media_file, file_results in groupby(results, key=lambda result: result[0].file):
            file = input_files[media_file]
            on_note = partial(self.session.report_note, file)
            try:
                tracks, segments = self._process_segments(file_results, on_note)
                tracks = self._select_tracks(media_file, tracks, on_note)
                gains = self._compute_leveling_gains(tracks)
                kept = {
                    index: self._list_kept_segments([segments[x] for x in tracks[index]], on_note)
                    for index in tracks
                }
                enhanced = {
                    index: self._render_enhanced(tracks[index], gains, kept[index], on_note)
                    for index in tracks
                }
                _write_output(media_file, outputs[file], enhanced, on_note)
                if file in residual_outputs:
                    residuals = {
                        index: self._render_residual(tracks[index], kept[index]) for index in tracks
                    }
                    _write_output(media_file, residual_outputs[file], residuals, ignore_note)
            except AvflowError as error:
                errors[file] = error
        return errors

    def _list_sources(self, file: Path) -> list[AudioSource]:
        """Return a source for each microphone of each track that may contain speech."""
        on_note = partial(self.session.report_note, file)
        if self.recorder and not read_timeline(file).tracks:
            return self._list_recorder_sources(file, self.recorder, on_note)
        tracks = list_tracks(file, self.track)
        _report_short_audio(file, on_note)
        duration = read_timeline(file).duration
        for start, _ in self.kept_segments:
            if start >= duration:
                on_note(f"--keep starts at {start:g} s, and the file ends at {duration:.1f} s")

        if self.recorder:
            # Imported here, because it loads much of SciPy.
            from ..media.synchronization import write_synchronized_audio

            main_track = tracks[0] if len(tracks) == 1 else resolve_track(file, None)
            synchronized = self.session.temporary_directory / "recorder.wav"
            write_synchronized_audio(self.recorder, file, main_track, synchronized, on_note)
            channels = detect_microphones(synchronized, 0) or [None]
            return [AudioSource(file, main_track, channel, synchronized) for channel in channels]
        return list_sources(file, tracks)

    def _list_recorder_sources(
        self, video_path: Path, recorder: Path, on_note: NoteCallback
    ) -> list[AudioSource]:
        """Return the sources of a video without audio. Their file is a temporary copy of it."""
        track = resolve_track(recorder, None)
        duration = read_timeline(recorder).duration
        on_note(f"it has no audio to match, so {recorder.name} is assumed to start with it")
        video_duration = read_timeline(video_path).duration
        if abs(duration - video_duration) > MAX_MISSING_AUDIO:
            on_note(f"the audio lasts {duration:.1f} s, and the video {video_duration:.1f} s")
        copy_path = add_placeholder_track(video_path, duration, self.session.temporary_directory)
        channels = detect_microphones(recorder, track) or [None]
        return [
            AudioSource(copy_path, 0, channel, recorder.absolute(), original_file=video_path)
            for channel in channels
        ]

    def _process_segments(
        self,
        results: Iterable[tuple[AudioSource, ChunkLoader | AvflowError]],
        on_note: NoteCallback,
    ) -> tuple[Mapping[int, TrackEstimates], Mapping[AudioSource, Labels]]:
        """Return one file's filtered estimates by track index, and each source's segments.

        Raises:
            AvflowError: The first error among `results`.
        """
        tracks: dict[int, dict[AudioSource, ChunkLoader]] = defaultdict(dict)
        segments = {}
        for source, result in results:
            if isinstance(result, AvflowError):
                raise result
            segments[source] = self.segment_processor.detect_segments(source, result, on_note)
            tracks[source.track or 0][source] = self.segment_processor.filter_estimates(
                source, result, segments[source]
            )
        return tracks, segments

    def _list_kept_segments(
        self, source_segments: Sequence[Labels], on_note: NoteCallback
    ) -> list[TimeRange]:
        """Return the segments of one track that stay unchanged, and report its music."""
        music = merge_ranges(
            [TimeRange(x.start, x.end) for x in chain(*source_segments) if x.label == MUSIC]
        )
        if self.keeps_music:
            on_note(
                f"music was kept at {_format_ranges(music)}" if music else "no music was detected"
            )
            return [*self.kept_segments, *music]
        removed_music = subtract_ranges(music, self.kept_segments)
        if removed_music and self.renderer.strength > 0:
            on_note(f"music was removed at {_format_ranges(removed_music)}; --keep music keeps it")
        return list(self.kept_segments)

    def _select_tracks(
        self, file: Path, tracks: Mapping[int, TrackEstimates], on_note: NoteCallback
    ) -> Mapping[int, TrackEstimates]:
        """Return the `tracks` that should be replaced, and report the selection."""
        if len(tracks) > 1 and self.track is None:
            fractions = {index: compute_retained_power_fraction(tracks[index]) for index in tracks}
            threshold = min(MIN_SPEECH_POWER_FRACTION, max(fractions.values()))
            tracks = {index: tracks[index] for index in tracks if fractions[index] >= threshold}
        if self.face:
            max_fraction = max(map(compute_retained_power_fraction, tracks.values()))
            if max_fraction < SILENT_POWER_FRACTION:
                on_note(f"face {self.face} never speaks, so the output is silent")
        track_count = len(read_timeline(file).tracks)
        if track_count > 1:
            track_numbers = " and ".join(str(index + 1) for index in tracks)
            on_note(f"enhancing audio track {track_numbers} of {track_count}")
        if any(len(estimates) > 1 for estimates in tracks.values()):
            on_note("the channels differ, so each is enhanced separately")
        return tracks

    def _compute_leveling_gains(
        self, tracks: Mapping[int, TrackEstimates]
    ) -> dict[AudioSource, Features]:
        """Return each source's amplitude gain over time, or nothing without `level_speakers`."""
        if self.leveler is None:
            return {}
        estimates = {source: track[source] for track in tracks.values() for source in track}
        speech_power, mixture_power = measure_frame_powers(estimates)
        gains = self.leveler.transform_features(
            speech_power=speech_power, mixture_power=mixture_power
        )
        return dict(zip(estimates, map(gains.with_values, gains.values.T), strict=True))

    def _render_enhanced(
        self,
        estimates: TrackEstimates,
        gains: Mapping[AudioSource, Features],
        kept_segments: Sequence[TimeRange],
        on_note: NoteCallback,
    ) -> AudioTrack:
        audio_format = read_track_format(estimates)
        sample_rate = audio_format.sample_rate
        channel_gains = {source.channel: gains[source] for source in estimates if source in gains}

        def read_buffers() -> Iterator[Array]:
            pairs = self.renderer.render(estimates, on_note)
            pairs = amplify_channels(pairs, sample_rate, channel_gains)
            pairs = restore_segments(pairs, sample_rate, kept_segments)
            buffers = (enhanced for _, enhanced in pairs)
            if channel_gains and not audio_format.is_float:
                return limit_peaks(buffers, sample_rate, MAX_LEVELED_AMPLITUDE)
            return buffers

        if self.loudness is None:
            buffers = read_buffers()
        else:
            buffers = normalize_loudness(read_buffers, sample_rate, self.loudness, on_note)
        return AudioTrack(buffers, sample_rate, audio_format.channel_count)

    def _render_residual(
        self, estimates: TrackEstimates, kept_segments: Sequence[TimeRange]
    ) -> AudioTrack:
        audio_format = read_track_format(estimates)
        pairs = self.renderer.render(estimates)
        pairs = restore_segments(pairs, audio_format.sample_rate, kept_segments)
        buffers = (original - enhanced for original, enhanced in pairs)
        return AudioTrack(buffers, audio_format.sample_rate, audio_format.channel_count)


def _report_short_audio(file: Path, on_note: NoteCallback) -> None:
    streams = read_timeline(file).streams
    if "video" not in streams:
        return
    audio_duration = streams["audio"].duration
    video_duration = streams["video"].duration
    threshold = min(MIN_AUDIO_DURATION_RATIO * video_duration, video_duration - MAX_MISSING_AUDIO)
    if audio_duration < threshold:
        on_note(f"the audio lasts {audio_duration:.1f} s, and the video {video_duration:.1f} s")


def _format_ranges(ranges: Sequence[TimeRange]) -> str:
    return ", ".join(f"{start:.1f}-{end:.1f} s" for start, end in ranges)


def _write_output(
    file: Path, output: OutputFile, tracks: Mapping[int, AudioTrack], on_note: NoteCallback
) -> None:
    output_name = output.path if isinstance(output.path, Path) else Path(output.name)
    with output.write_file() as temporary_path:
        replace_audio(file, tracks, temporary_path, output_name, on_note)
