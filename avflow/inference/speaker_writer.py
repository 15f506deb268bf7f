"""Write the outputs of `separate` for one file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from ..export.label_text import as_rttm
from ..export.speaker_page import WAVEFORM_POINT_COUNT, PageTrack, render_speaker_page
from ..media.audio_reader import read_audio_format
from ..media.lazy import open_video
from ..media.loudness import SILENCE_LUFS, TOLERANCE_LU, measure_loudness, normalize_loudness
from ..media.mixing import compute_peaks, mix_buffers, read_buffers
from ..media.remux import AudioTrack, replace_audio
from ..media.timeline import read_timeline
from ..storage.records import REPORT
from ..storage.staging import StagingArea
from ..support.errors import AvflowError
from ..support.notes import NoteCallback
from ..types.labels import Labels, Segment
from ..types.signals import Array, Seconds
from .rendering import TrackRenderer
from .sources import AudioSource, ChunkLoader
from .speaker_tracks import FaceView, SpeakerTrack
from .speakers import report_unused_names

RESIDUAL_FILE = "rest.wav"
TURNS_FILE = "turns.rttm"
# A speaker's turns are merged across a shorter gap, such as at a chunk boundary.
MIN_TURN_GAP: Seconds = 0.01
MAX_LEVELING_GAIN_DB = 30.0
THUMBNAIL_SIDE = 192
THUMBNAIL_FACE_WIDTHS = 1.6


class SpeakerWriter:
    """The outputs have the highest sample rate and channel count among `tracks`.

    Args:
        file: The input file.
        tracks: The indices of the tracks whose sum the speakers and the residual add up to.
    """

    def __init__(
        self,
        file: Path,
        tracks: Sequence[int],
        renderer: TrackRenderer,
        staging: StagingArea,
        on_note: NoteCallback,
    ) -> None:
        self._file = file
        self._tracks = tracks
        self._renderer = renderer
        self._staging = staging
        self._on_note = on_note
        formats = [read_audio_format(file, track) for track in tracks]
        self._sample_rate = max(audio_format.sample_rate for audio_format in formats)
        self._channel_count = max(audio_format.channel_count for audio_format in formats)

    def write_outputs(
        self,
        speakers: Sequence[SpeakerTrack],
        names: Sequence[str],
        transcript: Labels | None,
        level_speakers: bool,
    ) -> Labels:
        """Write all outputs, and return everyone's turns. The arguments are as for `separate`."""
        if not speakers:
            self._on_note(f"no speaker was detected, so all the audio is in {RESIDUAL_FILE}")
        report_unused_names(names, len(speakers), self._on_note)
        name_by_index = dict(enumerate(names))
        stems = [name_by_index.get(index) or f"person{index + 1}" for index in range(len(speakers))]
        paths = [self._staging.add_file(f"{stem}.wav") for stem in stems]
        for index, (speaker, path) in enumerate(zip(speakers, paths, strict=True)):
            if not speaker.turns:
                self._on_note(f"person {index + 1} never speaks, so their track is silent")
            self._write_track(path, self._render_speaker(speaker))
        residual_path = self._staging.add_file(RESIDUAL_FILE)
        self._write_track(residual_path, self._compute_residual(paths))
        if level_speakers:
            self._level_tracks([paths[index] for index, s in enumerate(speakers) if s.turns])

        duration = read_timeline(residual_path).duration
        page_tracks = []
        for index, (speaker, stem, path) in enumerate(zip(speakers, stems, paths, strict=True)):
            thumbnail_file = None
            if speaker.view:
                thumbnail_file = f"{stem}.jpg"
                thumbnail = _create_thumbnail(self._file, speaker.view)
                self._staging.add_file(thumbnail_file).write_bytes(thumbnail)
            title = name_by_index.get(index) or f"Person {index + 1}"
            peaks = compute_peaks(path, WAVEFORM_POINT_COUNT)
            turns = _merge_turns(speaker.turns, stem)
            page_tracks.append(PageTrack(title, f"{stem}.wav", peaks, turns, thumbnail_file))
        residual_peaks = compute_peaks(residual_path, WAVEFORM_POINT_COUNT)
        page_tracks.append(PageTrack("The rest", RESIDUAL_FILE, residual_peaks))
        page = render_speaker_page(self._file.name, duration, page_tracks, transcript)
        self._staging.add_file(REPORT).write_text(page, "utf-8", "replace")

        segments = [turn for track in page_tracks for turn in track.turns or ()]
        all_turns = Labels(sorted(segments, key=lambda turn: turn.start))
        rttm = as_rttm(all_turns, self._file.stem)
        self._staging.add_file(TURNS_FILE).write_text(rttm, "utf-8", "replace")
        return all_turns

    def _read_input_tracks(self) -> list[Iterator[Array]]:
        return [read_buffers(self._file, self._sample_rate, track) for track in self._tracks]

    def _render_speaker(self, speaker: SpeakerTrack) -> Iterator[Array]:
        streams = [self._render_source(*item) for item in speaker.estimates.items()]
        if len(self._tracks) > 1 or not streams:
            # Silence pads the track to the duration of the input.
            streams += [map(np.zeros_like, buffers) for buffers in self._read_input_tracks()]
        return mix_buffers(streams, self._channel_count)

    def _render_source(self, source: AudioSource, load_chunks: ChunkLoader) -> Iterator[Array]:
        rendered = self._renderer.render({source: load_chunks}, self._on_note, self._sample_rate)
        for _, enhanced in rendered:
            if source.channel is None:
                yield enhanced
            else:
                yield enhanced * (np.arange(len(enhanced)) == source.channel)[:, None]

    def _compute_residual(self, speaker_paths: list[Path]) -> Iterator[Array]:
        """Yield the input minus the written tracks, so that it cancels their quantization error."""
        negated = [map(np.negative, read_buffers(p, self._sample_rate)) for p in speaker_paths]
        return mix_buffers([*self._read_input_tracks(), *negated], self._channel_count)

    def _level_tracks(self, paths: list[Path]) -> None:
        """Replace each track by one with the loudness of the loudest."""
        sample_rate = self._sample_rate
        levels = [measure_loudness(read_buffers(path, sample_rate), sample_rate) for path in paths]
        for path, lufs in zip(paths, levels, strict=True):
            target_lufs = min(max(levels), lufs + MAX_LEVELING_GAIN_DB)
            if lufs <= SILENCE_LUFS or target_lufs - lufs < TOLERANCE_LU:
                continue
            unleveled_path = path.rename(path.with_name(f".unleveled-{path.name}"))
            read_track = partial(read_buffers, unleveled_path, sample_rate)
            leveled = normalize_loudness(read_track, sample_rate, target_lufs, self._on_note)
            self._write_track(path, leveled)
            unleveled_path.unlink()
            self._on_note(f"{path.name} is raised by {target_lufs - lufs:.0f} dB")

    def _write_track(self, path: Path, buffers: Iterator[Array]) -> None:
        # The sum of several tracks may exceed full scale.
        is_float = len(self._tracks) > 1
        track = AudioTrack(buffers, self._sample_rate, self._channel_count, is_float)
        replace_audio(self._file, {self._tracks[0]: track}, path, Path(path.name))


def _merge_turns(segments: list[Segment], speaker_name: str) -> Labels:
    turns: list[Segment] = []
    for _, start, end in sorted(segments, key=lambda segment: segment.start):
        if turns and start - turns[-1].end < MIN_TURN_GAP:
            previous = turns.pop()
            start, end = previous.start, max(previous.end, end)
        turns.append(Segment(speaker_name, start, end))
    return Labels(turns)


def _create_thumbnail(file: Path, view: FaceView) -> bytes:
    """Return a JPEG of the face, which is black if the frame cannot be decoded."""
    import cv2

    frame = np.zeros((THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3), np.uint8)
    with suppress(AvflowError):
        # `view.time` is the center of a 40 ms frame.
        video = open_video(file, max(0, view.time - 0.02))
        frame = next(video.stream(longest_side=1920, colour=True))
    longer_side = max(frame.shape)
    crop_side = max(1, round(THUMBNAIL_FACE_WIDTHS * view.width * longer_side))
    center = (view.x * longer_side, view.y * longer_side)
    crop = cv2.getRectSubPix(frame, (crop_side, crop_side), center)
    rgb = cv2.resize(crop, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    _, jpeg = cv2.imencode(".jpg", rgb[..., ::-1])
    return jpeg.tobytes()
