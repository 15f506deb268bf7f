"""Select the tracks and channels that have speech, and prepare each as a graph's input."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import mkdtemp
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..graph.overrides import Settings
from ..media.audio_reader import (
    BUFFER_SECONDS,
    SampleReader,
    compute_downmix_weights,
    read_audio_format,
    resolve_track,
)
from ..media.channels import detect_microphones
from ..media.lazy import SAMPLE_RATE
from ..media.mixing import write_float_wav
from ..media.timeline import read_timeline
from ..support.errors import AvflowError
from ..types.chunks import split_into_chunks
from ..types.signals import Array, Features, Seconds
from .built_in import GENERAL_MODEL
from .command_steps import CommandStep
from .rendering import measure_frame_powers
from .session import Session
from .sources import AudioSource, ChunkLoader, FileChannel

type TrackSelection = int | Literal["all"] | None

MICROPHONE_STEPS = ("microphones", "bleed")
# A source contains speech if the model retains this fraction of its power.
MIN_SPEECH_POWER_FRACTION = 0.1
# So does a source with long noise and little speech, if the model retains more of one window.
MIN_WINDOW_POWER_FRACTION = 0.5
SPEECH_WINDOW_DURATION: Seconds = 2.0
# The bleed filter is estimated again for each block, because speakers move.
BLEED_BLOCK_DURATION: Seconds = 60.0
BLEED_CONTEXT: Seconds = 2.0


@dataclass(frozen=True)
class Microphone:
    source: AudioSource
    """The audio as it was recorded."""
    isolated_source: AudioSource
    """The same, without the other speakers' bleed."""


@dataclass(frozen=True)
class MicrophoneSetup:
    tracks: list[int]
    """The indices of the tracks whose sum is the command's input."""
    microphones: list[Microphone]
    """Either one for all speakers, or several that each have a speaker of their own."""


def list_tracks(file: Path, track: TrackSelection) -> list[int]:
    """Return the indices of the tracks that `track`, which counts from 1, allows."""
    if isinstance(track, int):
        return [resolve_track(file, track - 1)]
    resolve_track(file, None)
    return list(read_timeline(file).tracks)


def list_sources(file: Path, tracks: Sequence[int]) -> list[AudioSource]:
    """Return a source for each microphone of `tracks` that is not silent, and at least one."""
    if len(tracks) == 1 and read_audio_format(file, tracks[0]).channel_count == 1:
        return [AudioSource(file, tracks[0])]
    sources = [
        AudioSource(file, track, channel)
        for track in tracks
        for channel in detect_microphones(file, track)
    ]
    return sources or [AudioSource(file, tracks[0])]


class MicrophoneProcessor:
    """Runs a session's graph on each microphone of each file.

    Args:
        session: The session of the command's graph.
        track: As for `separate`.
        settings: Overrides of `MICROPHONE_STEPS`.
        enhancer: The model that denoises the microphones. Default: `GENERAL_MODEL`.
    """

    def __init__(
        self,
        session: Session,
        track: TrackSelection,
        settings: Settings,
        enhancer: Path | str | None = None,
    ) -> None:
        self._session = session
        self._track = track
        self._enhancer = Path(enhancer or GENERAL_MODEL)
        self._selector = CommandStep.from_settings("microphones", settings, session.registry)
        self._bleed_filter = CommandStep.from_settings("bleed", settings, session.registry)

    def process_files(
        self, files: Iterable[Path]
    ) -> Iterator[tuple[Path, tuple[MicrophoneSetup, list[ChunkLoader]] | AvflowError]]:
        """Yield each file in order, with its setup and each microphone's results, or its error."""
        setups: dict[Path, MicrophoneSetup | AvflowError] = {}
        sources = []
        for file in files:
            try:
                setups[file] = setup = self._prepare_setup(file)
            except AvflowError as error:
                setups[file] = error
            else:
                sources += [microphone.isolated_source for microphone in setup.microphones]
        results = self._session.process_sources(sources, "audio")
        for file, outcome in setups.items():
            if isinstance(outcome, AvflowError):
                yield file, outcome
                continue
            try:
                loaders = _require_success(list(islice(results, len(outcome.microphones))))
            except AvflowError as error:
                yield file, error
            else:
                yield file, (outcome, loaders)

    def denoise_sources(self, sources: Sequence[AudioSource]) -> list[ChunkLoader]:
        """Return the speech of all speakers in each of `sources`."""
        return _require_success(self._denoising_session.process_sources(sources, "audio"))

    @cached_property
    def _denoising_session(self) -> Session:
        return self._session.open_audio_only_enhancer(self._enhancer)

    def _prepare_setup(self, file: Path) -> MicrophoneSetup:
        tracks = list_tracks(file, self._track)
        candidates = list_sources(file, tracks)
        if len(candidates) == 1:
            microphones = [Microphone(candidates[0], candidates[0])]
        else:
            microphones = self._select_microphones(candidates)
        if len(candidates) > 1 or len(read_timeline(file).tracks) > 1:
            names = [microphone.source.describe_position() for microphone in microphones]
            self._session.report_note(file, f"using the speech of {' and '.join(names)}")
        return MicrophoneSetup(tracks, microphones)

    def _select_microphones(self, candidates: list[AudioSource]) -> list[Microphone]:
        directory = Path(mkdtemp(dir=self._session.temporary_directory))
        recorded_path = directory / "recorded.wav"
        write_float_wav(recorded_path, _read_sources(candidates), SAMPLE_RATE, len(candidates))
        candidates = _with_model_inputs(candidates, recorded_path)
        estimates = dict(zip(candidates, self.denoise_sources(candidates), strict=True))
        speech_power, mixture_power = measure_frame_powers(estimates)

        speech_indices = self._find_speech_sources(candidates, speech_power, mixture_power)
        activity = self._selector.transform_features(
            speech_power=_select_columns(speech_power, speech_indices),
            mixture_power=_select_columns(mixture_power, speech_indices),
        )
        columns = np.flatnonzero(activity.values.any(axis=0)).tolist() or [0]
        channels = [speech_indices[column] for column in columns]
        sources = [candidates[channel] for channel in channels]
        if len(sources) == 1:
            (source,) = sources
            if sum(candidates[index].track == source.track for index in speech_indices) > 1:
                # These channels have the same speakers, so the output keeps their stereo image.
                source = AudioSource(source.file, source.track)
            return [Microphone(source, source)]

        isolated_path = directory / "isolated.wav"
        buffers = self._remove_bleed(recorded_path, channels, _select_columns(activity, columns))
        write_float_wav(isolated_path, buffers, SAMPLE_RATE, len(sources))
        return list(
            map(Microphone, sources, _with_model_inputs(sources, isolated_path), strict=True)
        )

    def _find_speech_sources(
        self, sources: list[AudioSource], speech_power: Features, mixture_power: Features
    ) -> list[int]:
        """Return the indices of the `sources` that contain speech, and at least one."""
        fractions = speech_power.values.sum(axis=0) / (mixture_power.values.sum(axis=0) + 1e-30)
        window_fractions = _compute_max_window_fractions(speech_power, mixture_power)
        tracks = np.array([source.track for source in sources])
        indices = []
        for index, fraction in enumerate(fractions):
            # With "all", each track contributes at least one source.
            is_compared = tracks == tracks[index] if self._track == "all" else slice(None)
            threshold = min(MIN_SPEECH_POWER_FRACTION, fractions[is_compared].max())
            if fraction >= threshold or window_fractions[index] >= MIN_WINDOW_POWER_FRACTION:
                indices.append(index)
        return indices

    def _remove_bleed(self, path: Path, channels: list[int], activity: Features) -> Iterator[Array]:
        reader = SampleReader(path, SAMPLE_RATE)
        duration = read_timeline(path).duration
        for block in split_into_chunks(0, duration, BLEED_BLOCK_DURATION, BLEED_CONTEXT):
            start_index, core_start_index, core_end_index, end_index = (
                round(min(time, duration + 1) * SAMPLE_RATE) for time in block
            )
            samples = reader.read(start_index, end_index)[channels]
            isolated = self._bleed_filter.transform_features(
                microphones=Features(samples.T, SAMPLE_RATE, block.start),
                activity=activity.slice(block.start, block.end),
            )
            yield isolated.values[core_start_index - start_index : core_end_index - start_index].T


def _require_success(
    results: Iterable[tuple[AudioSource, ChunkLoader | AvflowError]],
) -> list[ChunkLoader]:
    loaders = []
    for _, result in results:
        if isinstance(result, AvflowError):
            raise result
        loaders.append(result)
    return loaders


def _compute_max_window_fractions(speech_power: Features, mixture_power: Features) -> Array:
    """Return each source's largest ratio of speech to mixture power in a sliding window."""
    window_length = min(len(speech_power), round(SPEECH_WINDOW_DURATION * speech_power.rate))
    speech, mixture = (
        sliding_window_view(power.values, window_length, axis=0).mean(axis=-1)
        for power in (speech_power, mixture_power)
    )
    # The floor keeps a nearly silent window from counting.
    return (speech / (mixture + 0.01 * mixture.mean(axis=0) + 1e-30)).max(axis=0)


def _select_columns(features: Features, indices: list[int]) -> Features:
    return features.with_values(features.values[:, indices])


def _with_model_inputs(sources: list[AudioSource], path: Path) -> list[AudioSource]:
    return [
        replace(source, model_input=FileChannel(path, index))
        for index, source in enumerate(sources)
    ]


def _read_sources(sources: list[AudioSource]) -> Iterator[Array]:
    """Yield buffers at 16 kHz with a channel for each source, padded to the file's duration."""
    file = sources[0].file
    timeline = read_timeline(file)
    duration = max(timeline.duration, *(time_range.end for time_range in timeline.tracks.values()))
    sample_count = math.ceil(duration * SAMPLE_RATE)
    tracks = {source.track for source in sources}
    readers = {track: SampleReader(file, SAMPLE_RATE, track) for track in tracks}
    buffer_length = BUFFER_SECONDS * SAMPLE_RATE
    for start_index in range(0, sample_count, buffer_length):
        end_index = min(start_index + buffer_length, sample_count)
        buffer = np.zeros((len(sources), end_index - start_index), np.float32)
        for row, source in zip(buffer, sources, strict=True):
            samples = readers[source.track].read(start_index, end_index)
            if source.channel is None:
                row[: samples.shape[1]] = compute_downmix_weights([samples]) @ samples
            else:
                row[: samples.shape[1]] = samples[source.channel]
        yield buffer
