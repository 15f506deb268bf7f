"""Write WebVTT, for both labels and subtitles."""

from collections.abc import Iterable
from html import escape
from typing import NamedTuple

from ..types.signals import Seconds


class WebVttCue(NamedTuple):
    """`text` is plain text, and may have several lines.

    `speaker` becomes a voice tag, which most players do not display.
    """

    start: Seconds
    end: Seconds
    text: str
    speaker: str | None = None


def as_webvtt(cues: Iterable[WebVttCue]) -> str:
    """Return the content of a `.vtt` file."""
    blocks = ["WEBVTT\n"]
    for cue in cues:
        times = f"{format_timestamp(cue.start)} --> {format_timestamp(cue.end)}"
        text = escape(cue.text, quote=False)
        if cue.speaker:
            text = f"<v {escape(cue.speaker, quote=False)}>{text}"
        blocks.append(f"{times}\n{text}\n")
    return "\n".join(blocks)


def format_timestamp(time: Seconds) -> str:
    """Return `time` as `HH:MM:SS.mmm`."""
    total_minutes, milliseconds = divmod(round(time * 1000), 60_000)
    hours, minutes = divmod(total_minutes, 60)
    return f"{hours:02d}:{minutes:02d}:{milliseconds / 1000:06.3f}"
