"""Print results to standard output, and messages to standard error."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..support.errors import AvflowError

if TYPE_CHECKING:
    from ..export.outputs import FailureReport

MAX_PRINTED_FAILURES = 10


def escape_control_characters(text: str) -> str:
    """Escape unprintable characters, so that a name from a corpus cannot control the terminal."""
    return "".join(
        character if character.isprintable() or character == "\n" else ascii(character)[1:-1]
        for character in text
    )


def print_result(result: object) -> None:
    print(escape_control_characters(str(result)))


def print_message(message: object) -> None:
    print(escape_control_characters(str(message)), file=sys.stderr)


def print_error(error: AvflowError) -> None:
    """Print `error`, after the failed items that caused it if there are any."""
    failures = getattr(error, "failures", None)
    if failures:
        print_failures(failures)
        print_message(str(error).partition("\n")[0])
    else:
        print_message(error)


def print_failures(failures: Sequence[FailureReport]) -> None:
    """Print the first failures, which are the causes, and the last, which are the consequences."""
    half_count = MAX_PRINTED_FAILURES // 2
    for failure in [*failures[:half_count], *failures[half_count:][-half_count:]]:
        print_message(f"failed: {failure}\n  repeat it: {failure.command}")
    if len(failures) > MAX_PRINTED_FAILURES:
        print_message(f"{len(failures)} failures in all")
