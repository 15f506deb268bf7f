"""Copy a media file's metadata tags and timecode to another container format."""

import re
from typing import Any

from .container import find_default_stream

# FFmpeg reads each Broadcast WAV field under one tag name, and writes it from another.
BROADCAST_WAV_WRITE_NAMES = {
    "comment": "description",
    "encoded_by": "originator",
    "date": "origination_date",
    "creation_time": "origination_time",
}
# These tags describe the muxer or the file, and not the recording.
MUXER_TAG = re.compile(
    r"uid$|umid$|_ul$|version|brands?$|^encoder$|platform$|^(product|company)_name$|^duration$"
)


def find_timecode(container: Any) -> str | None:
    """Return the timecode tag of the PyAV `container`, or else of its first stream with one."""
    for tags in (container.metadata, *(stream.metadata for stream in container.streams)):
        for name, value in tags.items():
            if name.lower() == "timecode":
                return value
    return None


def convert_tags(
    source: Any, suffix: str, sample_rate: int
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the output's tags, and the muxer options that are needed to write them.

    Args:
        source: The PyAV input container.
        suffix: The output's file name suffix, in lower case.
        sample_rate: The output's sample rate, which is the unit of a WAV file's time reference.
    """
    if suffix == ".wav":
        tags = _convert_tags_to_wav(source, sample_rate)
        options = {"write_bext": "1"} if "time_reference" in tags else {}
        return tags, options

    tags = dict(source.metadata)
    timecode = find_timecode(source)
    if timecode:
        tags["timecode"] = timecode
    has_vendor_tags = any(name.startswith("com.") for name in tags)
    if has_vendor_tags and suffix in (".mov", ".mp4", ".m4v"):
        return tags, {"movflags": "use_metadata_tags"}
    return tags, {}


def _convert_tags_to_wav(source: Any, sample_rate: int) -> dict[str, str]:
    tags = dict(source.metadata)
    if "time_reference" in tags:
        for read_name, write_name in BROADCAST_WAV_WRITE_NAMES.items():
            if read_name in tags:
                tags[write_name] = tags[read_name]
        return tags

    timecode = find_timecode(source)
    video_stream = find_default_stream(source, "video")
    if timecode and video_stream and video_stream.guessed_rate:
        frame_rate = float(video_stream.guessed_rate)
        seconds = _count_timecode_frames(timecode, round(frame_rate)) / frame_rate
        tags["time_reference"] = str(round(seconds * sample_rate))
    return tags


def _count_timecode_frames(timecode: str, nominal_frame_rate: int) -> int:
    """Return the number of frames since midnight. A semicolon marks a drop-frame timecode."""
    hours, minutes, seconds, frames = map(int, re.findall(r"\d+", timecode))
    total_minutes = 60 * hours + minutes
    frame_count = (60 * total_minutes + seconds) * nominal_frame_rate + frames
    if ";" in timecode:
        frame_count -= nominal_frame_rate // 15 * (total_minutes - total_minutes // 10)
    return frame_count


def list_lost_tags(source: Any, output: Any) -> list[str]:
    """Return the names of the tags, other than the timecode, that `output` lacks."""
    kept_names = {name.lower() for name in output.metadata} | {"timecode"}
    kept_names |= {name.lower() for stream in output.streams for name in stream.metadata}
    return [
        name
        for name in source.metadata
        if name.lower() not in kept_names and not MUXER_TAG.search(name.lower())
    ]
