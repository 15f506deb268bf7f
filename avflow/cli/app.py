"""The Typer application, and the mapping from exceptions to exit codes."""

from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer
import typer.main

from ..support.errors import AvflowError
from ..support.version import VERSION
from .console import print_error, print_message
from .device_option import add_device_option

INTERRUPTED_EXIT_CODE = 130
# In the order of `--help`. The module `commands/NAME.py` defines the function `NAME`.
COMMAND_NAMES = (
    "enhance",
    "separate",
    "transcribe",
    "recognize",
    "run",
    "fit",
    "demo",
    "export",
    "compare",
    "check",
    "plan",
    "why",
    "verify",
    "show",
    "draw",
    "nodes",
    "gc",
    "migrate",
    "download",
    "schema",
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"avflow {VERSION}")
        raise typer.Exit


def _accept_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version and exit."),
    ] = False,
) -> None:
    """Dataflow for audio-visual speech."""


def create_app(command_names: Sequence[str] = COMMAND_NAMES) -> typer.Typer:
    """Return the application with the commands in `command_names`."""
    app = typer.Typer(
        callback=_accept_global_options,
        add_completion=False,
        rich_markup_mode=None,  # Importing Rich would slow down `--help`.
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in command_names:
        module = import_module(f".commands.{name}", __package__)
        app.command(name)(add_device_option(getattr(module, name)))
    return app


def run_command(arguments: Sequence[str]) -> int:
    """Run the command line `arguments`, which excludes the program's name, in this process.

    Returns:
        The exit code: 0 on success, 1 on failure, 2 for an invalid call or graph, 3 if some items
        failed, and 130 after an interrupt.
    """
    # Building only the requested command shortens the start-up.
    requested_names = [name for name in arguments[:1] if name in COMMAND_NAMES]
    group = typer.main.get_command(create_app(requested_names or COMMAND_NAMES))
    # Typer's own `main` would exit with 1 on a closed pipe, and print nothing after an interrupt.
    try:
        with group.make_context("avflow", list(arguments)) as context:
            return group.invoke(context) or 0
    except typer.Exit as exit_request:
        return exit_request.exit_code
    except typer.TyperException as error:
        help_command = " ".join(["avflow", *requested_names, "--help"])
        print_message(f"{error.format_message()}\nSee '{help_command}'.")
        return error.exit_code
    except AvflowError as error:
        print_error(error)
        return error.exit_code
    except BrokenPipeError:
        return 0
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        print_message(f"{prefix}{error.strerror or error}")
        return 1
    except KeyboardInterrupt:
        print_message("Interrupted. Finished work is kept; run the command again to resume.")
        return INTERRUPTED_EXIT_CODE
