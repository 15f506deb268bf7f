"""The option `--device`, which every command that runs nodes has."""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal

import typer

DeviceOption = Annotated[
    Literal["auto", "cpu", "cuda", "mps"] | None,
    typer.Option("--device", help="Where models run. Default: $AVFLOW_DEVICE, or auto."),
]


def add_device_option(command: Callable[..., Any]) -> Callable[..., Any]:
    """Return `command` with `--device` if it has `--jobs`, and otherwise unchanged."""
    signature = inspect.signature(command)
    if "jobs" not in signature.parameters:
        return command

    @wraps(command)
    def run_on_device(*, device: str | None, **arguments: Any) -> Any:
        from ..execution.devices import DEVICE_VARIABLE

        if device is None:
            return command(**arguments)
        previous_device = os.environ.get(DEVICE_VARIABLE)
        os.environ[DEVICE_VARIABLE] = device
        try:
            return command(**arguments)
        finally:
            if previous_device is None:
                del os.environ[DEVICE_VARIABLE]
            else:
                os.environ[DEVICE_VARIABLE] = previous_device

    kind = inspect.Parameter.KEYWORD_ONLY
    option = inspect.Parameter("device", kind, default=None, annotation=DeviceOption)
    wrapper: Any = run_on_device
    wrapper.__signature__ = signature.replace(parameters=[*signature.parameters.values(), option])
    wrapper.__annotations__ = command.__annotations__ | {"device": DeviceOption}
    return wrapper
