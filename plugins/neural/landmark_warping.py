"""Geometric augmentation of a face on the canvas, together with its landmarks (4, 2).

`layers` is an image and its depth map, stacked as (128, 128, 2).
"""

import cv2
import numpy as np

from avflow import Array

from .portraits import CANVAS_SIDE, COLUMNS, ROWS, Portrait

# The FaceMesh vertices that define a face's shape.
SHAPE_VERTICES = [
    *(10, 152, 234, 454, 172, 397, 54, 284),  # outline
    *(33, 133, 362, 263, 1, 61, 291, 0, 17, 105, 334),  # eyes, nose, lips and brows
]


def sample_smooth_noise(rng: np.random.Generator, grid_size: int) -> Array:
    """Return Gaussian noise on a `grid_size` square grid, upsampled to the canvas."""
    grid = rng.standard_normal((grid_size, grid_size), np.float32)
    return cv2.resize(grid, (CANVAS_SIDE, CANVAS_SIDE), interpolation=cv2.INTER_CUBIC)


def morph_portrait(source: Portrait, target: Portrait) -> Array:
    """Return the image of `source`, warped to the shape of `target`."""
    grid = np.stack([COLUMNS, ROWS], axis=-1)[4::8, 4::8, None]
    weights = 1 / (np.square(grid - target.mesh[SHAPE_VERTICES]).sum(axis=-1) + 8) ** 2
    vertex_shifts = (source.mesh - target.mesh)[SHAPE_VERTICES]
    shifts = weights @ vertex_shifts / weights.sum(axis=-1, keepdims=True)
    shifts = cv2.resize(shifts, (CANVAS_SIDE, CANVAS_SIDE))
    return _remap(source.image, COLUMNS + shifts[..., 0], ROWS + shifts[..., 1])


def deform_elastically(
    rng: np.random.Generator, layers: Array, landmarks: Array
) -> tuple[Array, Array]:
    """Apply a random smooth displacement field and a random change of width."""
    dx = 2.2 * sample_smooth_noise(rng, 6) + 0.7 * sample_smooth_noise(rng, 12)
    dy = 2.2 * sample_smooth_noise(rng, 6) + 0.7 * sample_smooth_noise(rng, 12)
    dx += (COLUMNS - CANVAS_SIDE / 2) * rng.normal(0, 0.07)
    # The field maps output pixels to input pixels, so invert it by fixed-point iteration.
    warped = landmarks
    for _ in range(4):
        warped = landmarks - np.column_stack(
            [_interpolate_points(dx, warped), _interpolate_points(dy, warped)]
        )
    return _remap(layers, COLUMNS + dx, ROWS + dy), warped


def mirror_face(layers: Array, landmarks: Array) -> tuple[Array, Array]:
    """Flip horizontally, and swap the eyes so that the left one stays first."""
    mirrored = landmarks * [-1, 1] + [CANVAS_SIDE - 1, 0]
    return layers[:, ::-1], mirrored[[1, 0, 2, 3]]


def rotate_yaw(layers: Array, landmarks: Array, angle: float) -> tuple[Array, Array]:
    """Rotate the depth map to the right by `angle` radians, with occlusion."""
    depth = np.ascontiguousarray(layers[..., 1])
    # Foreshortening saturates away from the head, so that the background still fills the canvas.
    foreshortening = 40 * np.tanh((COLUMNS - CANVAS_SIDE / 2) / 40) * (1 - np.cos(angle))
    parallax = (depth - 0.6 * depth.max()) * np.sin(angle)
    rotated_x = (COLUMNS - foreshortening + parallax).astype(np.float32)
    visible_x = np.maximum.accumulate(rotated_x, axis=1) + 1e-3 * COLUMNS
    # An offset for each row lets one interpolation invert all the rows.
    row_offsets = 4.0 * CANVAS_SIDE * ROWS.astype(float)
    output_x = COLUMNS.clip(visible_x[:, :1], visible_x[:, -1:]) + row_offsets
    source_x = np.interp(output_x, (visible_x + row_offsets).ravel(), COLUMNS.ravel())
    rotated_landmarks = np.column_stack(
        [_interpolate_points(rotated_x, landmarks), landmarks[:, 1]]
    )
    return _remap(np.ascontiguousarray(layers), source_x, ROWS), rotated_landmarks


def rotate_pitch(
    layers: Array, landmarks: Array, angle: float, direction: int
) -> tuple[Array, Array]:
    """Rotate by `angle` radians: downwards if `direction` is 1, and upwards if it is -1."""
    # This is a yaw rotation of the transposed canvas.
    origin = [CANVAS_SIDE - 1 if direction < 0 else 0, 0]
    transposed_layers = layers[::direction].transpose(1, 0, 2)
    transposed_landmarks = landmarks[:, ::-1] * [direction, 1] + origin
    layers, landmarks = rotate_yaw(transposed_layers, transposed_landmarks, angle)
    return layers.transpose(1, 0, 2)[::direction], ((landmarks - origin) * [direction, 1])[:, ::-1]


def _remap(image: Array, x: Array, y: Array) -> Array:
    x, y = x.astype(np.float32), y.astype(np.float32)
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _interpolate_points(image: Array, points: Array) -> Array:
    return _remap(image, points[None, :, 0], points[None, :, 1])[0]
