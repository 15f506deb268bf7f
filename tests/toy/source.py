from pathlib import Path

from toy_log import log_call

from avflow import node


@node
def read(file: Path) -> int:
    log_call("read")
    return int(file.read_text())
