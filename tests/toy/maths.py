import os
import signal
import time

from toy_helper import multiply
from toy_log import DIRECTORY, log_call

from avflow import node


@node
def scale(value: int, *, factor: int = 2) -> int:
    """A docstring."""
    log_call("scale")
    # A file named after a fault injects it for the value 20.
    if value == 20:
        if (DIRECTORY / "raise").exists():
            raise ValueError("value must not be 20")
        if (DIRECTORY / "crash").exists():
            os.kill(os.getpid(), signal.SIGSEGV)
        if (DIRECTORY / "hang").exists():
            (DIRECTORY / "hanging").write_text(f"{os.getpid()} {os.getppid()}")
            while (DIRECTORY / "hang").exists():
                time.sleep(0.05)
    return multiply(value, factor)


@node
def padded(value: int) -> str:
    return str(value) * 2000
