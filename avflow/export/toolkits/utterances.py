"""What the toolkits' manifests say about one row of a corpus."""

import re
import shlex
import wave
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...corpus.conversion_commands import FFMPEG_ALIGNMENT_FILTER
from ...corpus.corpus import Corpus
from ...corpus.label_files import read_labels
from ...execution.worker_pool import estimate_read_bytes
from ...media.audio_reader import read_audio_format, resolve_track
from ...media.timeline import read_timeline
from ...storage.outputs import OutputDirectory
from ...storage.workers import Workers
from ...support.errors import MediaError, UsageError
from ...support.notes import NoteCallback
from ...types.signals import Seconds

# Kaldi's tables have times in milliseconds.
TIME_RESOLUTION: Seconds = 0.001
PCM16_SAMPLE_BYTES = 2


class ComputedFile(NamedTuple):
    """A file of about `size_bytes`, which a worker writes."""

    compute_content: Callable[[], bytes]
    size_bytes: int


# By path relative to the output directory.
type ManifestFiles = dict[str, bytes | ComputedFile]


@dataclass(frozen=True)
class Recording:
    """One audio track of a file.

    Attributes:
        path: An absolute path.
        track: The index of the track, or None if the file has no other.
        duration: The time at which the track ends.
        origin: The container's timestamp of time 0.
        starts_late: The track starts after time 0, which is the start of another stream.
    """

    path: str
    track: int | None
    duration: Seconds
    origin: Seconds
    starts_late: bool
    sample_rate: int
    channel_count: int

    @classmethod
    def from_file(cls, path: Path, track: int | None) -> Recording:
        """Probe `track`, or the default track, or raise a `MediaError` if it cannot be read."""
        track = resolve_track(path, track)
        timeline = read_timeline(path)
        audio_format = read_audio_format(path, track)
        return cls(
            path=str(path),
            track=None if list(timeline.tracks) == [0] else track,
            duration=timeline.tracks[track].end,
            origin=timeline.origin,
            starts_late=timeline.tracks[track].start > TIME_RESOLUTION,
            sample_rate=audio_format.sample_rate,
            channel_count=audio_format.channel_count,
        )

    @property
    def sample_count(self) -> int:
        return round(self.duration * self.sample_rate)

    def is_mono_pcm16_wav(self, sample_rate: int) -> bool:
        """Check the header, because `.wav` also names floating-point and NIST SPHERE files."""
        if self.sample_rate != sample_rate or self.channel_count != 1:
            return False
        try:
            with wave.open(self.path) as file:
                return file.getsampwidth() == PCM16_SAMPLE_BYTES
        except wave.Error, EOFError:
            return False

    def format_command(self, *output_options: str, channel: int | None = None) -> str:
        """Return a shell command that writes the track, or its `channel`, as a 16-bit WAV."""
        arguments = ["ffmpeg", "-v", "error", "-nostdin", "-i", self.path]
        if self.track is not None:
            arguments += ["-map", f"0:a:{self.track}"]
        filters = []
        if self.starts_late:
            arguments.append("-copyts")
            filters.append(f"{FFMPEG_ALIGNMENT_FILTER}{round(self.origin * self.sample_rate)}")
        if channel is not None:
            filters.append(f"pan=mono|c0=c{channel}")
        if filters:
            arguments += ["-af", ",".join(filters)]
        return shlex.join([*arguments, *output_options, "-c:a", "pcm_s16le", "-f", "wav", "-"])


@dataclass(frozen=True)
class ExportedUtterance:
    """One row of a corpus.

    Attributes:
        video_path: An absolute path, or empty.
        start: Its offset in the recording.
        channel: The index of its channel, or None for all channels.
    """

    id: str
    speaker: str
    text: str
    recording: Recording
    video_path: str
    start: Seconds
    end: Seconds
    channel: int | None

    @classmethod
    def from_corpus(
        cls, corpus: Corpus, row_index: int, recording: Recording | MediaError
    ) -> ExportedUtterance:
        """Raise a `MediaError` if the row has no audio. `recording` is from `probe_recordings`."""
        if isinstance(recording, MediaError):
            raise recording

        def get_value(column: str) -> str:
            return corpus.columns[column][row_index] if column in corpus.columns else ""

        def get_path(column: str) -> str:
            if not get_value(column):
                return ""
            return str(Path(corpus.resolve_paths(column)[row_index]).absolute())

        start, end = corpus.get_span(row_index)
        text = get_value("text")
        if not text and get_value("alignment"):
            labels = read_labels(get_path("alignment"), names=corpus.get_label_names(row_index))
            if labels.end:
                labels = labels.slice(start, end or labels.end)
            text = " ".join(labels.spoken)

        channel_text = corpus.get_channel(row_index).rpartition(":")[2]
        channel = int(channel_text) if channel_text and recording.channel_count > 1 else None
        if channel is not None and channel >= recording.channel_count:
            raise MediaError(
                f"{recording.path}: no channel {channel}; "
                f"its channels are 0 to {recording.channel_count - 1}"
            )
        end = min(end or recording.duration, recording.duration)
        if end - start < TIME_RESOLUTION:
            raise MediaError(f"{recording.path}: no audio from start {start} s to end {end:.3f} s")
        return cls(
            id=corpus.ids[row_index],
            speaker=get_value("speaker"),
            text=" ".join(text.split()),
            recording=recording,
            video_path=get_path("video"),
            start=start,
            end=end,
            channel=channel,
        )

    @property
    def duration(self) -> Seconds:
        return self.end - self.start

    @property
    def is_whole_recording(self) -> bool:
        return self.start == 0 and self.recording.duration - self.end < TIME_RESOLUTION

    @property
    def has_separate_video(self) -> bool:
        return self.video_path not in ("", self.recording.path)

    def require_single_line_names(self) -> None:
        """Raise a `UsageError` if its id or a path cannot be a field of a line-based file."""
        if re.search(r"[\t\r\n]", self.id + self.recording.path + self.video_path):
            raise UsageError(
                f"{self.id!r}: this format cannot hold a name with a tab or a line break"
            )


@dataclass(frozen=True)
class ExportRequest:
    """The input of a toolkit's `build_files`. `splits` has the utterances of each split."""

    splits: dict[str, list[ExportedUtterance]]
    output_directory: OutputDirectory
    workers: Workers
    on_note: NoteCallback


def probe_recordings(corpus: Corpus, workers: Workers) -> list[Recording | MediaError]:
    """Return the audio track of each row, or why it cannot be read. Each is probed once."""
    row_tracks = [
        (path, corpus.get_channel(row_index).rpartition(":")[0])
        for row_index, path in enumerate(corpus.resolve_paths("audio"))
    ]
    tracks = list(dict.fromkeys(row_tracks))
    size_bytes = estimate_read_bytes(path for path, _ in tracks)
    results = workers.map_batches(_probe_tracks, tracks, size_bytes)
    recordings = dict(zip(tracks, results, strict=True))
    return [recordings[track] for track in row_tracks]


def _probe_tracks(tracks: Sequence[tuple[str, str]]) -> Iterator[Recording | MediaError]:
    for path, track in tracks:
        try:
            yield Recording.from_file(Path(path), int(track) if track else None)
        except MediaError as error:
            yield error


def encode_lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")
