"""A feature extractor: a plain function."""

import numpy as np

from avflow import Features, Video, node


@node(stage="features", context=0)
def pixels(mouth: Video, *, cell: int = 4) -> Features:
    """Compute the mean brightness of square cells, relative to that of the whole crop.

    cell: a cell's side in pixels.
    """
    frame_count, height, width = mouth.frames.shape
    row_count, column_count = height // cell, width // cell
    trimmed = mouth.frames[:, : row_count * cell, : column_count * cell]
    cells = trimmed.reshape(frame_count, row_count, cell, column_count, cell).mean(axis=(2, 4))
    values = cells.reshape(frame_count, -1).astype(np.float32)
    return Features(values / (values.mean(axis=1, keepdims=True) + 1), mouth.rate, mouth.start)
