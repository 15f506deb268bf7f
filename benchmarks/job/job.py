"""The engine benchmark's job. The peers' scripts repeat it, since they run without avflow."""

from pathlib import Path

from avflow import Many, node


@node
def read(file: Path) -> int:
    return int(file.read_text())


@node
def double(value: int) -> int:
    return 2 * value


@node
def add_three(value: int) -> int:
    return value + 3


@node
def total(values: Many[int]) -> int:
    return sum(values)
