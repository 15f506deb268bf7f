"""The page of `separate`: each track's waveform and turns, and the transcript."""

import html
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..support.errors import UsageError
from ..support.text import read_text
from ..support.timestamps import TIMESTAMP_PATTERN, parse_timestamp
from ..types.labels import Labels, Segment
from ..types.signals import Array, Seconds
from .pages import render_template

TRANSCRIPT_SUFFIXES = (".srt", ".vtt", ".json")
WAVEFORM_POINT_COUNT = 1200
WAVEFORM_HEIGHT = 100
CUE = re.compile(
    rf"^({TIMESTAMP_PATTERN}) +--> +({TIMESTAMP_PATTERN}).*\n((?:.+\n?)*)", re.MULTILINE
)
VOICE_TAG = re.compile(r"<v(?:\.\S*)? ([^>]+)>")
TAG = re.compile(r"</?[a-z\d][^>]*>", re.IGNORECASE)


@dataclass(frozen=True)
class PageTrack:
    title: str
    audio_file: str
    peaks: Array
    """(points,): the largest amplitude in each of equal segments."""
    turns: Labels | None = None
    """None for the residual."""
    thumbnail_file: str | None = None


def render_speaker_page(
    name: str, duration: Seconds, tracks: Sequence[PageTrack], transcript: Labels | None
) -> str:
    """Return the page's HTML.

    Args:
        name: The recording's file name.
        duration: The tracks' duration.
        tracks: The speakers' tracks, followed by the residual.
        transcript: The cues, whose labels are their text.
    """
    # All waveforms have one scale, so that their levels can be compared.
    max_peak = max(track.peaks.max() for track in tracks) + 1e-9
    return render_template(
        "people.html",
        name=name,
        duration=duration,
        tracks=[(track, _format_polygon(track.peaks / max_peak)) for track in tracks],
        cues=[(cue, _find_track_index(cue, tracks)) for cue in transcript or ()],
        waveform_width=WAVEFORM_POINT_COUNT,
        waveform_height=WAVEFORM_HEIGHT,
    )


def _format_polygon(amplitudes: Array) -> str:
    """Return the SVG points of a waveform that is symmetric about y = 0."""
    heights = np.ceil(amplitudes * WAVEFORM_HEIGHT).astype(int).tolist()
    upper = [f"{index}.5,{-height}" for index, height in enumerate(heights)]
    lower = [f"{index}.5,{height}" for index, height in enumerate(heights)]
    return " ".join(upper + lower[::-1])


def _find_track_index(cue: Segment, tracks: Sequence[PageTrack]) -> int:
    """Return the track that `cue` names, or else that speaks most in it, or else the residual."""
    for index, track in enumerate(tracks):
        if cue.label.startswith(f"{track.title}:"):
            return index
    overlaps = np.zeros(len(tracks))
    for index, track in enumerate(tracks):
        for _, start, end in track.turns or ():
            if start < cue.end and cue.start < end:
                overlaps[index] += min(cue.end, end) - max(cue.start, start)
    return int(np.argmax(overlaps)) if any(overlaps) else len(tracks) - 1


def read_transcript(path: Path) -> Labels:
    """Return the cues of an SRT or WebVTT file, or of a JSON file from `transcribe`.

    Raises:
        UsageError: If the file cannot be read, or has no cues in one of these formats.
    """
    if not path.is_file():
        raise UsageError(f"{path}: no such transcript file")
    text = read_text(path)
    if path.suffix.lower() == ".json":
        try:
            segments = json.loads(text)["segments"]
            cues = Labels([Segment(s["text"], s["start"], s["end"]) for s in segments])
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{path}: expected 'segments' with text, start and end") from error
    else:
        matches = CUE.findall("\n".join(line.rstrip() for line in text.splitlines()))
        cues = Labels(
            [
                Segment(_remove_markup(payload), parse_timestamp(start), parse_timestamp(end))
                for start, end, payload in matches
            ]
        )
    if not cues:
        raise UsageError(f"{path}: expected a transcript with at least one timed cue, got none")
    return cues


def _remove_markup(payload: str) -> str:
    text = TAG.sub("", payload)
    voice = VOICE_TAG.match(payload)
    if voice and not text.startswith(voice[1]):
        text = f"{voice[1]}: {text}"
    return " ".join(html.unescape(text).split())
