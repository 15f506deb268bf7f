"""User-facing errors. The command line prints their message without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

MAX_ERROR_COUNT = 50
MAX_CHOICE_COUNT = 20
# The command finished, but some of its items failed.
PARTIAL_FAILURE_EXIT_CODE = 3


class AvflowError(Exception):
    """The base class of avflow's errors."""

    exit_code = 1


class UsageError(AvflowError):
    """The arguments, the graph or the corpus are invalid, so nothing was run."""

    exit_code = 2


class MediaError(AvflowError):
    """A media file cannot be read or written."""


def format_suggestion(unknown_name: object, known_names: Iterable[str]) -> str:
    """Return a suffix for an error message: the closest known name, or else a list of them."""
    names = sorted(set(known_names))
    if not names:
        return ""
    matches = get_close_matches(str(unknown_name), names, n=1)
    if matches:
        return f"; did you mean '{matches[0]}'?"
    if len(names) > MAX_CHOICE_COUNT:
        names[MAX_CHOICE_COUNT:] = ["..."]
    return f"; choose from {', '.join(names)}"


def raise_usage_errors(messages: Iterable[str]) -> None:
    """Raise one `UsageError` with a line for each distinct message, if there is any."""
    lines = list(dict.fromkeys(messages))
    if len(lines) > MAX_ERROR_COUNT:
        lines[MAX_ERROR_COUNT:] = [f"... and {len(lines) - MAX_ERROR_COUNT} more"]
    if lines:
        raise UsageError("\n".join(lines))
