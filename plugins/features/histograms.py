"""Histograms of oriented gradients (HOG) and of optical flow (HOF) at the tracked points."""

import numpy as np

from avflow import Array, Features, Video, node

from ..common.compiled import compiled
from ..common.filters import box_filter, gaussian_filter

CELLS_PER_SIDE = 3
CELL_COUNT = CELLS_PER_SIDE**2
CELL_SIZE_PIXELS = 4
PATCH_SIZE_PIXELS = CELLS_PER_SIDE * CELL_SIZE_PIXELS
ORIENTATION_BIN_COUNT = 4
FLOW_BIN_COUNT = 5
HOG_SIZE = 2 * CELL_COUNT * ORIENTATION_BIN_COUNT
# In pixels per frame. Slower flow is counted in the bin for no motion.
MIN_FLOW_SPEED = 0.15
# This regularization prevents noise on smooth skin from being measured as motion.
FLOW_DAMPING = 0.5


def compute_optical_flow(frames: Array) -> tuple[Array, Array]:
    """Return the Lucas-Kanade flow in x and y since the previous frame, in pixels.

    `frames` and both results have the shape (time, height, width).
    """
    smoothed = gaussian_filter(frames.astype(np.float32), 1, 2)
    dt = np.diff(smoothed, axis=0, prepend=smoothed[:1])
    dy, dx = np.gradient(smoothed - dt / 2, axis=(1, 2))
    products = (dx * dx, dx * dy, dy * dy, dx * dt, dy * dt)
    xx, xy, yy, xt, yt = (box_filter(np.asarray(product), 5, 5) for product in products)
    xx = xx + FLOW_DAMPING
    yy = yy + FLOW_DAMPING
    determinant = xx * yy - xy * xy
    return (xy * yt - yy * xt) / determinant, (xy * xt - xx * yt) / determinant


@compiled(inline="always")
def _quantize_orientation(dx: float, dy: float) -> int:
    """Return the bin of a gradient: 0 to 3 for 0, 45, 90 and 135 degrees."""
    max_slope = np.tan(np.pi / 8)
    if abs(dy) <= max_slope * abs(dx):
        return 0
    if abs(dx) <= max_slope * abs(dy):
        return 2
    return 1 if dx * dy > 0 else 3


@compiled(inline="always")
def _quantize_flow(flow_x: float, flow_y: float) -> int:
    """Return the bin of a flow vector: 0 to 4 for right, down, left, up and no motion."""
    if flow_x * flow_x + flow_y * flow_y < MIN_FLOW_SPEED * MIN_FLOW_SPEED:
        return 4
    if abs(flow_x) > abs(flow_y):
        return 0 if flow_x > 0 else 2
    return 1 if flow_y > 0 else 3


@compiled()
def _accumulate_histograms(
    frames: Array, flow_x: Array, flow_y: Array, points: Array
) -> tuple[Array, Array]:
    """Return HOG and HOF, each (time, points, cells, bins), at `points` (time, points, 2)."""
    frame_count, height, width = frames.shape
    point_count = points.shape[1]
    hog = np.zeros((frame_count, point_count, CELL_COUNT, ORIENTATION_BIN_COUNT), np.float32)
    hof = np.zeros((frame_count, point_count, CELL_COUNT, FLOW_BIN_COUNT), np.float32)
    for frame in range(frame_count):
        for point in range(point_count):
            left = round(points[frame, point, 0] - PATCH_SIZE_PIXELS / 2)
            top = round(points[frame, point, 1] - PATCH_SIZE_PIXELS / 2)
            # Central differences exclude the pixels on the frame's border.
            for row in range(max(0, 1 - top), min(PATCH_SIZE_PIXELS, height - 1 - top)):
                for column in range(max(0, 1 - left), min(PATCH_SIZE_PIXELS, width - 1 - left)):
                    y, x = top + row, left + column
                    cell = row // CELL_SIZE_PIXELS * CELLS_PER_SIDE + column // CELL_SIZE_PIXELS
                    dx = frames[frame, y, x + 1] - frames[frame, y, x - 1]
                    dy = frames[frame, y + 1, x] - frames[frame, y - 1, x]
                    orientation_bin = _quantize_orientation(dx, dy)
                    hog[frame, point, cell, orientation_bin] += np.sqrt(dx * dx + dy * dy)
                    flow_bin = _quantize_flow(flow_x[frame, y, x], flow_y[frame, y, x])
                    hof[frame, point, cell, flow_bin] += 1
    return hog, hof


def compute_descriptors(mouth: Video, points: Features) -> Array:
    """Return descriptors (time, points, 162) of 3x3 cells in each frame and the next.

    The first 72 values are the HOG, and the other 90 are the HOF. Each has unit norm.
    """
    frames = mouth.frames.astype(np.float32)
    flow_x, flow_y = compute_optical_flow(frames)
    coordinates = points.at(mouth.times).astype(np.float32)
    blocks = []
    for histograms in _accumulate_histograms(frames, flow_x, flow_y, coordinates):
        current = histograms.reshape(*histograms.shape[:2], -1)
        following = np.concatenate([current[1:], current[-1:]])
        block = np.concatenate([current, following], axis=2)
        blocks.append(block / (np.linalg.norm(block, axis=2, keepdims=True) + 1e-6))
    return np.concatenate(blocks, axis=2)


@node(stage="features", context=1)
def hog_hof(mouth: Video, points: Features) -> Features:
    """Compute a HOG/HOF descriptor at each tracked point: (time, points * 162).

    Args:
        mouth: Grayscale mouth crops.
        points: (time, points, 2): x and y in the crops, in pixels.
    """
    descriptors = compute_descriptors(mouth, points).reshape(len(mouth), -1)
    return Features(descriptors.astype(np.float16), mouth.rate, mouth.start)


@node(stage="features", context=1)
def hog_hof_change(mouth: Video, points: Features) -> Features:
    """Compute the distance (time, points) between each point's consecutive HOG/HOF descriptors.

    The arguments are those of `features.hog_hof`.
    """
    descriptors = compute_descriptors(mouth, points)
    differences = np.diff(descriptors, axis=0, prepend=descriptors[:1])
    return Features(np.linalg.norm(differences, axis=2), mouth.rate, mouth.start)
