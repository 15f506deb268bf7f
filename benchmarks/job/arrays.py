"""A job whose time is in saving its results."""

from pathlib import Path

import numpy as np

from avflow import node


@node
def fill(file: Path, *, size_bytes: int) -> np.ndarray:
    return np.full(size_bytes // 4, int(file.read_text()), np.float32)
