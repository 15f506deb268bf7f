"""Print the events of a run: a progress bar on a terminal, and periodic lines in a log."""

import sys
from collections import Counter
from time import monotonic
from typing import Any

from ..plugin.hooks import Event, hookimpl
from .console import print_message

LOG_INTERVAL_SECONDS = 15.0
MAX_NOTES_PER_STEP = 5


class ProgressReporter:
    """A listener that prints at most `MAX_NOTES_PER_STEP` notes, unless `print_all_notes`."""

    def __init__(self, *, print_all_notes: bool = False) -> None:
        self._print_all_notes = print_all_notes
        self._completed_count = 0
        self._total_count = 0
        self._last_log_time = monotonic()
        self._bar: Any = None
        self._printed_messages: set[str] = set()
        self._note_counts: Counter[str] = Counter()

    @hookimpl
    def avflow_event(self, event: Event) -> None:
        if event.kind == "planned":
            self._total_count = self._completed_count + event.count
        elif event.kind == "computed":
            self._completed_count += event.count
            self._show_progress(event.step)
        elif event.kind == "note":
            self._print_note(event)
        elif event.kind == "slow":
            print_message(f"{event.item}: {event.step}: {event.message}")
        elif event.kind == "cluster" and event.message not in self._printed_messages:
            self._printed_messages.add(event.message)
            print_message(event.message)
        elif event.kind == "finished" and self._bar:
            self._bar.stop()
            self._bar = None

    def _print_note(self, event: Event) -> None:
        message = f"{event.item or event.step}: {event.message}"
        # Each point of a sweep repeats a note, and so does each step that reads a corrupt file.
        if message in self._printed_messages:
            return
        self._note_counts[event.step] += 1
        note_count = self._note_counts[event.step]
        if self._print_all_notes or note_count <= MAX_NOTES_PER_STEP:
            self._printed_messages.add(message)
            print_message(message)
        elif note_count == MAX_NOTES_PER_STEP + 1:
            self._printed_messages.add(message)
            print_message(f"{event.step}: more notes are in the report")

    def _show_progress(self, step: str) -> None:
        if sys.stderr.isatty():
            if self._bar is None:
                self._bar = _start_progress_bar()
            self._bar.update(
                0, completed=self._completed_count, total=self._total_count, description=step
            )
        elif monotonic() > self._last_log_time + LOG_INTERVAL_SECONDS:
            self._last_log_time = monotonic()
            print_message(f"{self._completed_count:,} of {self._total_count:,} results ({step})")


def _start_progress_bar() -> Any:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("")
    bar.start()
    return bar
