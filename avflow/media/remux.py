"""Replace a media file's audio tracks. All other streams are copied without re-encoding."""

import heapq
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av

from ..support.errors import MediaError
from ..support.notes import NoteCallback, ignore_note
from ..types.signals import Array, Seconds
from .audio_encoder import add_audio_stream, encode_audio
from .container import is_cover_art, open_container
from .remux_checks import describe_stream_loss, list_lost_metadata
from .tags import convert_tags
from .timeline import Timeline, read_timeline

AUDIO_ONLY_SUFFIXES = frozenset(
    ".aac .ac3 .aif .aiff .caf .flac .m4a .mka .mp3 .oga .ogg .opus .wav .wma".split()
)
MULTITRACK_AUDIO_SUFFIXES = (".m4a", ".mka")
FORMATS_WITH_EDIT_LISTS = ("3gp", "ipod", "mov", "mp4")


@dataclass(frozen=True)
class AudioTrack:
    """The new content of one audio track."""

    buffers: Iterator[Array]
    """Consecutive (channels, time) arrays, from time 0 of the source file."""
    sample_rate: int
    channel_count: int
    is_float: bool = False
    """Whether to encode float PCM, and not the codec of the track that it replaces."""


def replace_audio(
    source_path: Path,
    tracks: Mapping[int, AudioTrack],
    temporary_path: Path,
    output_name: Path,
    on_note: NoteCallback = ignore_note,
) -> None:
    """Write a copy of a media file with new audio, and verify it by reading it back.

    Args:
        source_path: The input file.
        tracks: The new audio, by the index of the track that it replaces.
        temporary_path: The file to write. It has the suffix of `output_name`.
        output_name: The file's final name, for its format and for messages.
        on_note: Receives a message for each stream or tag that the output format cannot store.

    Raises:
        MediaError: If the output format cannot store the video or the audio.
    """
    timeline = read_timeline(source_path)
    suffix = output_name.suffix.lower()
    is_audio_only = suffix in AUDIO_ONLY_SUFFIXES
    if is_audio_only and len(tracks) > 1 and suffix not in MULTITRACK_AUDIO_SUFFIXES:
        track_numbers = " and ".join(str(track + 1) for track in tracks)
        raise MediaError(
            f"{output_name}: this format stores one track, and {track_numbers} were enhanced; "
            "choose one with --track, or write a .mka"
        )

    with open_container(source_path) as source:
        tags, options = convert_tags(source, suffix, next(iter(tracks.values())).sample_rate)
        format_name, format_options = _select_muxer(source, source_path.suffix.lower(), suffix)
        url = f"file:{temporary_path.absolute()}"
        try:
            with av.open(url, "w", format_name, options=options | format_options) as output:
                output.metadata.update(tags)
                remuxer = _Remuxer(source, output, timeline, output_name, on_note)
                remuxer.write(tracks)
        except (av.FFmpegError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise MediaError(f"{output_name}: cannot be written ({reason})") from error

        video = timeline.streams.get("video")
        video_duration = video.duration if video and not is_audio_only else None
        loss = describe_stream_loss(
            temporary_path, remuxer.copied_codecs, remuxer.track_durations.values(), video_duration
        )
        if loss:
            raise MediaError(f"{output_name}: this format would {loss}; try .mkv or .mov")
        lost_metadata = list_lost_metadata(source, temporary_path)
        if lost_metadata:
            on_note(f"the output format cannot store {', '.join(lost_metadata)}")


def _select_muxer(
    source: Any, source_suffix: str, suffix: str
) -> tuple[str | None, dict[str, str]]:
    """Return the muxer's name, or None to infer it from `suffix`, and its options."""
    if suffix in (".mts", ".m2ts"):
        return None, {"mpegts_m2ts_mode": "1"}
    if suffix == ".wav":
        return None, {"rf64": "auto"}
    # Browsers put H.264 in .webm, and cameras put PCM in .mp4. Only the parent formats allow that.
    codec_names = {stream.cctx.name for stream in source.streams if stream.cctx}
    if suffix == source_suffix == ".webm" and "h264" in codec_names:
        return "matroska", {}
    if suffix == source_suffix == ".mp4" and any(name.startswith("pcm") for name in codec_names):
        return "mov", {}
    # FFmpeg writes the Dolby Vision box only at this compliance level.
    return None, {"strict": "unofficial"}


class _Remuxer:
    """Writes the streams and chapters of the PyAV container `source` to `output`."""

    def __init__(
        self, source: Any, output: Any, timeline: Timeline, output_name: Path, on_note: NoteCallback
    ) -> None:
        self._source = source
        self._output = output
        self._timeline = timeline
        self._output_name = output_name
        self._suffix = output_name.suffix.lower()
        self._on_note = on_note
        self._encoded_streams: dict[int, Any] = {}
        """The output stream of each replaced track, by track index."""
        self._copied_streams: dict[int, Any] = {}
        """The output stream of each copied stream, by source stream index."""
        self.copied_codecs: list[str] = []
        self.track_durations: dict[int, Seconds] = {}
        """The duration that has been encoded, by track index."""

    def write(self, tracks: Mapping[int, AudioTrack]) -> None:
        self._add_streams(tracks)
        self._copy_chapters()
        encoded = [self._encode_track(index, track) for index, track in tracks.items()]
        for packet in heapq.merge(self._copy_packets(), *encoded, key=_get_decode_time):
            self._output.mux(packet)

    def _add_streams(self, tracks: Mapping[int, AudioTrack]) -> None:
        track_indices = {self._source.streams.audio[index].index: index for index in tracks}
        for stream in self._source.streams:
            if stream.index in track_indices:
                track_index = track_indices[stream.index]
                track = tracks[track_index]
                output_stream = add_audio_stream(
                    self._output, stream, track.sample_rate, track.channel_count, track.is_float
                )
                self._encoded_streams[track_index] = output_stream
            elif self._belongs_in_output(stream):
                output_stream = self._add_copied_stream(stream)
            else:
                continue
            if output_stream is not None:
                output_stream.metadata.update(stream.metadata)
                output_stream.disposition = stream.disposition

    def _belongs_in_output(self, stream: Any) -> bool:
        if self._suffix not in AUDIO_ONLY_SUFFIXES:
            return True
        if stream.type == "audio" and self._suffix in MULTITRACK_AUDIO_SUFFIXES:
            return True
        return is_cover_art(stream) and self._source.name.lower().endswith(self._suffix)

    def _add_copied_stream(self, stream: Any) -> Any:
        """Return the new output stream, or None if `stream` cannot be copied."""
        if stream.type == "attachment" and self._output.format.name == "matroska":
            return self._output.add_stream_from_template(stream)
        if not stream.cctx:
            # The muxer recreates a timecode track from the tag.
            if "timecode" not in stream.metadata:
                self._on_note(
                    f"stream {stream.index + 1} ({stream.type}) is left out: it cannot be copied"
                )
            return None
        try:
            output_stream = self._output.add_stream_from_template(stream, opaque=True)
        except ValueError as error:
            if stream.type == "video" and not is_cover_art(stream):
                raise MediaError(
                    f"{self._output_name}: this format cannot store {stream.cctx.name} video; "
                    "use .mkv"
                ) from error
            self._on_note(
                f"a {stream.type} track is left out, because {self._suffix} cannot store it"
            )
            return None
        self._copied_streams[stream.index] = output_stream
        self.copied_codecs.append(stream.cctx.name)
        if stream.type == "video":
            self._copy_video_properties(stream, output_stream)
        return output_stream

    def _copy_video_properties(self, stream: Any, output_stream: Any) -> None:
        """Copy the container-level aspect ratio and codec tag, which PyAV's template omits."""
        format_name = self._output.format.name
        container_ratio = float(stream.sample_aspect_ratio or 0)
        codec_ratio = float(stream.cctx.sample_aspect_ratio or 1)
        if container_ratio not in (0, codec_ratio):
            output_stream.cctx.sample_aspect_ratio = stream.sample_aspect_ratio
            if format_name in ("matroska", "webm"):
                self._on_note(
                    "the video's aspect ratio is stored only in the container; "
                    "write an .mp4 to keep it"
                )
        # Only the tag stores a ProRes profile, and Apple's players open HEVC only as hvc1.
        is_apple_hevc = stream.cctx.codec_tag == "hvc1" and format_name in ("mov", "mp4")
        if stream.cctx.name == "prores" or is_apple_hevc:
            output_stream.cctx.codec_tag = stream.cctx.codec_tag

    def _copy_chapters(self) -> None:
        chapters = self._source.chapters()
        for chapter in chapters:
            origin_ticks = round(self._timeline.origin / chapter["time_base"])
            chapter["start"] = max(0, chapter["start"] - origin_ticks)
            chapter["end"] = max(0, chapter["end"] - origin_ticks)
        self._output.set_chapters(chapters)

    def _encode_track(self, track_index: int, track: AudioTrack) -> Iterator[Any]:
        # With other streams, a track keeps its start time. Alone, it keeps its leading silence.
        start = self._timeline.tracks[track_index].start if self._copied_streams else 0
        self.track_durations[track_index] = -start

        def count_samples() -> Iterator[Array]:
            for buffer in track.buffers:
                self.track_durations[track_index] += buffer.shape[1] / track.sample_rate
                yield buffer

        stream = self._encoded_streams[track_index]
        start_index = round(start * track.sample_rate)
        return encode_audio(stream, count_samples(), track.sample_rate, start_index)

    def _copy_packets(self) -> Iterator[Any]:
        if not self._copied_streams:
            return
        for packet in self._source.demux():
            stream = self._copied_streams.get(packet.stream_index)
            if stream is None or not packet.size:
                continue
            origin_ticks = round(self._timeline.origin / packet.time_base)
            if packet.pts is not None:
                packet.pts -= origin_ticks
            if packet.dts is not None:
                packet.dts -= origin_ticks
            if packet.is_discard and stream.type == "video":
                video = self._timeline.streams["video"]
                if packet.dts * packet.time_base >= video.end:
                    continue
                is_before_start = packet.pts * packet.time_base < video.start
                if is_before_start and self._output.format.name not in FORMATS_WITH_EDIT_LISTS:
                    raise MediaError(
                        f"{self._output_name}: the input is trimmed, and this format would show "
                        "the frames that it hides; write an .mp4 or a .mov"
                    )
            packet.stream = stream
            yield packet


def _get_decode_time(packet: Any) -> Seconds:
    return -math.inf if packet.dts is None else float(packet.dts * packet.time_base)
