"""The audio that a session processes, and the chunked form of its results."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..types.chunks import Chunk

# Loads a source's results, one chunk at a time. Time 0 of each result is its chunk's `start`.
type ChunkLoader = Callable[[], Iterator[tuple[Chunk, Any]]]


class FileChannel(NamedTuple):
    path: Path
    channel: int | None
    track: int | None = None


@dataclass(frozen=True)
class AudioSource:
    """One audio signal of a media file."""

    file: Path
    track: int | None = None
    """The audio track's index, or None for the default track."""
    channel: int | None = None
    """The channel's index, or None for the downmix."""
    replacement: Path | None = None
    """A time-aligned file whose audio replaces the track."""
    model_input: FileChannel | None = None
    """Time-aligned audio that a model gets in place of this source."""
    original_file: Path | None = None
    """The user's file, if `file` is a temporary copy of it."""

    @property
    def audio_path(self) -> Path:
        """The file to decode the audio from."""
        return self.replacement or self.file

    @property
    def audio_track(self) -> int | None:
        """The track to decode from `audio_path`."""
        return None if self.replacement else self.track

    def get_model_input(self) -> FileChannel:
        return self.model_input or FileChannel(self.audio_path, self.channel, self.audio_track)

    def describe_position(self) -> str:
        """Return the track and the channel, counted from 1."""
        track_name = f"track {(self.track or 0) + 1}"
        return track_name if self.channel is None else f"{track_name} channel {self.channel + 1}"

    def __str__(self) -> str:
        """Return the name in notes, which count tracks and channels from 1."""
        name = str(self.original_file or self.file)
        if self.track:
            name += f", track {self.track + 1}"
        if self.channel is not None:
            name += f", channel {self.channel + 1}"
        return name
