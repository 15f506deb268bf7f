"""Helpers of the commands that apply a model to media files."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import typer

from ..support.errors import PARTIAL_FAILURE_EXIT_CODE
from .console import print_message, print_result

if TYPE_CHECKING:
    from ..inference.files import Processed
    from ..inference.model import Model


def load_model_with_progress(path: Path | None, plugins: Sequence[Path] | None) -> Model:
    """Load the model at `path`, or else the general model, and print the events of its runs."""
    from ..inference.built_in import GENERAL_MODEL
    from ..inference.model import load_model
    from .progress import ProgressReporter

    model = load_model(path or GENERAL_MODEL, plugins or ())
    model.registry.manager.register(ProgressReporter(print_all_notes=True))
    return model


def parse_track(text: str | None) -> int | Literal["all"] | None:
    """Return the value of `--track`."""
    if text is None:
        return None
    if text == "all":
        return "all"
    if not text.isdecimal():
        raise typer.BadParameter(f"expected a number or 'all', got '{text}'", param_hint="--track")
    return int(text)


def report_outputs(results: Sequence[Processed]) -> int:
    """Print each file's output path or error, and return the exit code."""
    for result in results:
        if result.output:
            print_result(result.output)
    return report_errors(results)


def report_errors(results: Sequence[Processed]) -> int:
    """Print each file's error, and return the exit code."""
    errors = [result.error for result in results if result.error]
    for error in errors:
        print_message(error)
    if not errors:
        return 0
    return 1 if len(errors) == len(results) else PARTIAL_FAILURE_EXIT_CODE
