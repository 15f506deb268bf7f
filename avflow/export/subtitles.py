"""Format subtitle cues as SRT, WebVTT or JSON."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from .cue_lines import join_words
from .cues import Cue, TimedWord
from .webvtt import WebVttCue, as_webvtt, format_timestamp

# SRT cannot escape the characters that players parse as tags.
SRT_TAG_REPLACEMENTS = str.maketrans("<>{}", "\u2039\u203a()")


class Transcript(NamedTuple):
    cues: Sequence[Cue]
    gaps: Sequence[TimedWord] = ()
    """The segments of detected speech that have no words."""


def as_srt(transcript: Transcript) -> str:
    blocks = []
    for number, cue in enumerate(transcript.cues, start=1):
        times = f"{format_timestamp(cue.start)} --> {format_timestamp(cue.end)}".replace(".", ",")
        text = "\n".join(cue.lines).translate(SRT_TAG_REPLACEMENTS)
        blocks.append(f"{number}\n{times}\n{text}\n\n")
    return "".join(blocks)


def as_vtt(transcript: Transcript) -> str:
    return as_webvtt(
        WebVttCue(cue.start, cue.end, "\n".join(cue.lines), cue.speaker_name)
        for cue in transcript.cues
    )


def as_json(transcript: Transcript) -> str:
    document = {
        "text": join_words([cue.text for cue in transcript.cues]),
        "segments": [_as_json_segment(cue) for cue in transcript.cues],
        "untranscribed": [{"start": gap["start"], "end": gap["end"]} for gap in transcript.gaps],
    }
    return json.dumps(document, indent=1, ensure_ascii=False) + "\n"


def _as_json_segment(cue: Cue) -> dict[str, Any]:
    return {
        "start": cue.start,
        "end": cue.end,
        "person": cue.person,
        "speaker": cue.speaker_name,
        "language": cue.language,
        "text": cue.text,
        "words": [{key: word[key] for key in ("text", "start", "end")} for word in cue.words],
    }


# By lower-case file suffix.
SUBTITLE_FORMATS = {".srt": as_srt, ".vtt": as_vtt, ".json": as_json}
