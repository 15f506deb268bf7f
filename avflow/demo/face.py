"""Render a synthetic talking face that the face trackers can detect."""

from collections.abc import Iterator
from functools import cache

import cv2
import numpy as np

from ..types.labels import Labels
from ..types.signals import Array
from .voice import compute_trajectory

FRAME_RATE = 25
FRAME_SIDE = 176
CENTER_X = FRAME_SIDE / 2
# Shapes are drawn at this multiple of the resolution, for anti-aliasing.
SUPERSAMPLING = 3
MAX_HEAD_SHIFT_PIXELS = 2.5


def render_frames(rng: np.random.Generator, phones: Labels) -> Iterator[Array]:
    """Yield uint8 frames of a slowly moving face that articulates `phones`."""
    times = (np.arange(round(phones.end * FRAME_RATE)) + 0.5) / FRAME_RATE
    openings, widths, teeth = (
        compute_trajectory(phones, times, field_name, smoothing=0.025)
        for field_name in ("mouth_opening", "mouth_width", "teeth_visibility")
    )
    angular_speeds = rng.uniform(1, 3, 2)
    phases = rng.uniform(0, 6, 2)
    shifts = MAX_HEAD_SHIFT_PIXELS * np.sin(times[:, None] * angular_speeds + phases)
    for index, shift in enumerate(shifts):
        image = _draw_face(openings[index], widths[index], teeth[index], shift)
        sensor_noise = rng.normal(0, 1.5, image.shape)
        yield (image + sensor_noise).astype(np.uint8)


def _draw_face(opening: float, width: float, teeth_visibility: float, shift: Array) -> Array:
    """Draw one frame. The mouth's parameters are from 0 to 1, and `shift` is (x, y) in pixels."""
    image = _draw_head().copy()
    radius_x = 10 + 9 * width
    radius_y = 0.6 + 7 * opening
    mouth_y = 122 + 0.4 * radius_y
    _fill_ellipse(image, CENTER_X, mouth_y, radius_x + 2.5, radius_y + 3.5, 135)  # lips
    _fill_ellipse(image, CENTER_X, mouth_y, radius_x, radius_y, 35)  # oral cavity
    if teeth_visibility > 0.05:
        teeth_y = mouth_y - radius_y * (1 - teeth_visibility)
        teeth_radius_y = 0.7 * radius_y * teeth_visibility
        _fill_ellipse(image, CENTER_X, teeth_y, 0.7 * radius_x, teeth_radius_y, 235)
    shift_x, shift_y = shift * SUPERSAMPLING
    translation = np.array([[1, 0, shift_x], [0, 1, shift_y]])
    image = cv2.warpAffine(image, translation, image.shape, borderMode=cv2.BORDER_REPLICATE)
    return cv2.resize(image, (FRAME_SIDE, FRAME_SIDE), interpolation=cv2.INTER_AREA)


@cache
def _draw_head() -> Array:
    """Return the supersampled face without its mouth."""
    side = FRAME_SIDE * SUPERSAMPLING
    image: Array = np.full((side, side), 95, np.uint8)
    _fill_ellipse(image, CENTER_X, 72, 54, 60, 45)  # hair
    _fill_ellipse(image, CENTER_X, 92, 47, 64, 190)  # skin
    for sign in (-1, 1):
        _fill_ellipse(image, CENTER_X + sign * 20, 74, 15, 10, 130)  # eye socket
        _fill_ellipse(image, CENTER_X + sign * 27, 99, 12, 10, 205)  # cheek
    _fill_ellipse(image, CENTER_X, 88, 5, 18, 220)  # nose
    _fill_ellipse(image, CENTER_X, 106, 11, 4, 130)  # shadow of the nose
    image = cv2.GaussianBlur(image, (0, 0), 2.5 * SUPERSAMPLING)
    for sign in (-1, 1):
        _fill_ellipse(image, CENTER_X + sign * 21, 64, 12, 2, 70)  # eyebrow
        _fill_ellipse(image, CENTER_X + sign * 20, 75, 8, 3.5, 165)  # eye
        _fill_ellipse(image, CENTER_X + sign * 20, 75, 4, 4, 35)  # iris
        _fill_ellipse(image, CENTER_X + sign * 5, 105, 2.5, 1.5, 85)  # nostril
    return image


def _fill_ellipse(
    image: Array, x: float, y: float, radius_x: float, radius_y: float, gray_level: int
) -> None:
    """Draw on the supersampled `image`. The coordinates are in output pixels."""
    center = (round(x * SUPERSAMPLING), round(y * SUPERSAMPLING))
    radii = (round(radius_x * SUPERSAMPLING), round(radius_y * SUPERSAMPLING))
    cv2.ellipse(image, center, radii, 0, 0, 360, (gray_level,), cv2.FILLED)
