"""Format labels as CTM, RTTM, TextGrid or WebVTT.

Each function takes the labels and the recording's name, and returns the file's content.
"""

from ..types.labels import Labels, Segment
from .webvtt import WebVttCue, as_webvtt


def as_ctm(labels: Labels, recording_name: str) -> str:
    """Return one CTM line for each segment that is not silence, with its confidence if any."""
    recording_id = _replace_whitespace(recording_name, "_")
    lines = []
    for index, (label, start, end) in enumerate(labels):
        if label in labels.silences:
            continue
        line = f"{recording_id} 1 {start:.3f} {end - start:.3f} {_replace_whitespace(label, '_')}"
        if labels.confidences:
            line += f" {labels.confidences[index]:.3f}"
        lines.append(line + "\n")
    return "".join(lines)


def as_rttm(turns: Labels, recording_name: str) -> str:
    """Return one RTTM line for each speaker turn. The labels are the speakers' names."""
    recording_id = _replace_whitespace(recording_name, "_")
    return "".join(
        f"SPEAKER {recording_id} 1 {start:.3f} {end - start:.3f} "
        f"<NA> <NA> {_replace_whitespace(speaker, '_')} <NA> <NA>\n"
        for speaker, start, end in turns
    )


def as_textgrid(labels: Labels, _recording_name: str) -> str:
    """Return a Praat TextGrid with one tier, `words`, in which silence is blank."""
    from praatio.utilities.textgrid_io import getTextgridAsStr

    intervals = [
        (round(start, 6), round(end, 6), label)
        for label, start, end in _list_speech_segments(labels)
        if start < end
    ]
    time_range = {"xmin": 0, "xmax": round(labels.end, 6)}
    tier = {"class": "IntervalTier", "name": "words", "entries": intervals, **time_range}
    textgrid = {"tiers": [tier], **time_range}
    return getTextgridAsStr(textgrid, "long_textgrid", includeBlankSpaces=True)


def as_vtt(labels: Labels, _recording_name: str) -> str:
    """Return one WebVTT cue for each segment that is not silence."""
    return as_webvtt(
        WebVttCue(start, end, _replace_whitespace(label, " "))
        for label, start, end in _list_speech_segments(labels)
    )


def _list_speech_segments(labels: Labels) -> list[Segment]:
    return [segment for segment in labels if segment.label not in labels.silences]


def _replace_whitespace(text: str, separator: str) -> str:
    return separator.join(text.split())


# By lower-case file suffix.
LABEL_FORMATS = {".ctm": as_ctm, ".textgrid": as_textgrid, ".vtt": as_vtt}
