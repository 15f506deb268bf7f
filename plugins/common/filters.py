"""Filters for frame sequences, images and spectrograms.

They use OpenCV, which imports and runs faster than SciPy. Edges are mirrored, as in
`scipy.ndimage`, unless a function says otherwise.
"""

import cv2
import numpy as np

from avflow import Array


def box_filter(images: Array, height: int, width: int = 1) -> Array:
    """Return the `height` by `width` moving mean of each image in (count, rows, columns)."""
    size = (width, height)
    return np.array([cv2.blur(image, size, borderType=cv2.BORDER_REFLECT) for image in images])


def gaussian_filter(images: Array, sigma: float, radius: int) -> Array:
    """Blur each image in (count, rows, columns). `sigma` and `radius` are in pixels."""
    size = (2 * radius + 1, 2 * radius + 1)
    return np.array(
        [cv2.GaussianBlur(image, size, sigma, borderType=cv2.BORDER_REFLECT) for image in images]
    )


def compute_moving_mean(values: Array, window_frames: int) -> Array:
    """Return the centered moving mean of `values` (time, ...) over time, in the same shape."""
    image = values.reshape(1, len(values), -1)
    return box_filter(image, window_frames)[0].reshape(values.shape)


def compute_moving_sum(values: Array, window_frames: int) -> Array:
    """Return the centered moving sum of `values` (time,), which are zero-padded at both ends."""
    sums = np.convolve(values, np.ones(window_frames))
    return sums[window_frames // 2 :][: len(values)]


def dilate_mask(mask: Array, window_frames: int) -> Array:
    """Return, for each frame of `mask` (time,), whether any frame in its window is set."""
    return compute_moving_sum(mask, window_frames) > 0


def close_gaps(mask: Array, window_frames: int) -> Array:
    """Fill the gaps in `mask` (time,) that are shorter than `window_frames`."""
    return ~dilate_mask(~dilate_mask(mask, window_frames), window_frames)


def list_runs(mask: Array) -> list[slice]:
    """Return the frames of each run of consecutive True values in `mask` (time,)."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [slice(start, end) for start, end in edges.reshape(-1, 2).tolist()]


def stack_frames(values: Array, context_frames: int) -> Array:
    """Concatenate each frame with `context_frames` neighbors on either side.

    Returns:
        (time, (2 * context_frames + 1) * size). The first and last frames repeat at the edges.
    """
    lags = np.arange(-context_frames, context_frames + 1)
    indices = np.clip(np.arange(len(values))[:, None] + lags, 0, len(values) - 1)
    return values[indices].reshape(len(values), -1)
