"""Notes: warnings from a node, which a run reports with the step and the corpus item."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar

MAX_SEGMENT_COUNT = 12

type NoteCallback = Callable[[str], None]

# The notes of the running node call. It is None outside a run.
collected_notes: ContextVar[list[str] | None] = ContextVar("collected_notes", default=None)
# The time in the source file, in seconds, that is time 0 of the running node's inputs.
time_origin: ContextVar[float] = ContextVar("time_origin", default=0.0)


def note(message: str, *, at: Sequence[tuple[float, float]] = ()) -> None:
    """Report a message with the current step and item. Outside a run, issue a Python warning.

    Args:
        message: The text to report.
        at: The (start, end) of each segment that it concerns, in seconds on the timeline of the
            node's inputs. They are printed as times in the source file.
    """
    if at:
        message = f"{message} at {_format_segments(at)}"
    notes = collected_notes.get()
    if notes is None:
        warnings.warn(message, stacklevel=2)
    else:
        notes.append(message)


def _format_segments(segments: Sequence[tuple[float, float]]) -> str:
    origin = time_origin.get()
    listed = segments[:MAX_SEGMENT_COUNT]
    text = ", ".join(f"{origin + start:.1f}-{origin + end:.1f} s" for start, end in listed)
    if len(segments) > MAX_SEGMENT_COUNT:
        text += f" and {len(segments) - MAX_SEGMENT_COUNT} more times"
    return text


def ignore_note(_message: str) -> None:
    """The `NoteCallback` that does nothing."""


def note_if_collecting(message: str) -> None:
    """Add a note only during a run, so that decoding a file again does not repeat it."""
    if collected_notes.get() is not None:
        note(message)


def note_missing_scores(result: object) -> None:
    """Add a note that names a metric's None and NaN scores, unless the metric added a note."""
    scores = result if isinstance(result, dict) else {"the score": result}
    missing_names = [
        str(name)
        for name, score in scores.items()
        if score is None or (isinstance(score, float) and math.isnan(score))
    ]
    if missing_names and not collected_notes.get():
        note(f"left blank, since the metric gave no number: {', '.join(missing_names)}")
