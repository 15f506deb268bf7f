"""Read a remuxed file back, because muxers silently drop what their format does not support."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..support.errors import MediaError
from ..types.signals import Seconds
from .container import open_container
from .tags import find_timecode, list_lost_tags
from .timeline import read_timeline

# Codecs pad their last frame, and some containers store no duration for it.
DURATION_TOLERANCE: Seconds = 0.3


def describe_stream_loss(
    path: Path,
    codec_names: Iterable[str],
    track_durations: Iterable[Seconds],
    video_duration: Seconds | None,
) -> str | None:
    """Return what is wrong with the remuxed file `path`, or None if it is complete.

    Args:
        path: The file to check.
        codec_names: The codec of each stream that was copied.
        track_durations: The duration of each audio track that was encoded.
        video_duration: The expected duration of the video, or None if it should have none.

    Returns:
        A phrase that completes "this format would ...".
    """
    try:
        timeline = read_timeline(path)
        with open_container(path) as container:
            written_codecs = Counter(
                stream.cctx.name for stream in container.streams if stream.cctx
            )
    except MediaError:
        return "not be readable"

    missing_codecs = Counter(codec_names) - written_codecs
    if missing_codecs:
        return f"lose the {min(missing_codecs)} stream"
    for duration in track_durations:
        errors = (abs(track.duration - duration) for track in timeline.tracks.values())
        if not any(error < DURATION_TOLERANCE for error in errors):
            return "lose audio"
    if video_duration is not None:
        video = timeline.streams.get("video")
        if video is None or abs(video.duration - video_duration) > DURATION_TOLERANCE:
            return "change the video's duration"
    return None


def list_lost_metadata(source: Any, path: Path) -> list[str]:
    """Describe the metadata of the PyAV container `source` that the remuxed file `path` lacks."""
    with open_container(path) as output:
        lost = [f"the tag {name}" for name in list_lost_tags(source, output)]
        has_timecode = find_timecode(output) or "time_reference" in output.metadata
        if find_timecode(source) and not has_timecode:
            lost.append("the timecode")
        if output.streams.video and _has_dolby_vision(source) and not _has_dolby_vision(output):
            lost.append("Dolby Vision, which .mp4 keeps")
    return lost


def _has_dolby_vision(container: Any) -> bool:
    codec_contexts = [stream.cctx for stream in container.streams.video if stream.cctx]
    return any("dovi_conf" in context.coded_side_data for context in codec_contexts)
