"""Speaker-independent motion and appearance features of a mouth crop."""

import cv2
import numpy as np

from avflow import Array, Features, Seconds, Video

from .filters import compute_moving_mean, gaussian_filter

LIP_FRAME_RATE = 25
BASELINE_WINDOW_FRAMES = 75
MIN_VISIBLE_CONFIDENCE = 0.3

# Regions of the downsampled 24x32 crop.
LIP_ROWS = slice(8, 17)
CENTER_COLUMNS = slice(9, 23)
LEFT_CORNER_COLUMNS = slice(4, 13)
RIGHT_CORNER_COLUMNS = slice(19, 28)
# From the upper lip down to the jaw.
STRIP_ROWS = (slice(5, 11), slice(11, 15), slice(13, 19), slice(17, 24))


def count_lip_frames(duration: Seconds) -> int:
    """Return the number of frames at `LIP_FRAME_RATE` in `duration`, and at least 1."""
    return max(1, round(duration * LIP_FRAME_RATE))


def compute_lip_frame_times(start: Seconds, frame_count: int) -> Array:
    """Return the center times (frame_count,) of frames at `LIP_FRAME_RATE`."""
    return start + (np.arange(frame_count) + 0.5) / LIP_FRAME_RATE


def downsample_mouth(mouth: Video, confidence: Features) -> tuple[Array, Array, Array]:
    """Resample a mouth crop to 24x32 pixels at `LIP_FRAME_RATE`, with a mean brightness of 1.

    Returns:
        The crops (time, 24, 32), each crop's difference from the previous one, and the
        visibility mask (time,).
    """
    times = compute_lip_frame_times(mouth.start, count_lip_frames(mouth.duration))
    resized = [cv2.resize(frame, (32, 24), interpolation=cv2.INTER_AREA) for frame in mouth.frames]
    crops = np.array(resized, np.float32)
    if mouth.rate != LIP_FRAME_RATE:
        crops = Features(crops, mouth.rate, mouth.start).at(times)
    crops = crops / (crops.mean(axis=(1, 2), keepdims=True) + 1)
    is_visible = confidence.at(times) > MIN_VISIBLE_CONFIDENCE
    differences = np.diff(crops, axis=0, prepend=crops[:1])
    # The discontinuity where a track resumes is not lip motion.
    differences[~(is_visible & np.roll(is_visible, 1))] = 0
    return crops, differences, is_visible


def subtract_baseline(values: Array, visibility: Array) -> Array:
    """Subtract from `values` (time, size) their moving mean over the visible frames.

    Args:
        visibility: (time,): 1.0 where the mouth is visible. Elsewhere it and the result are 0.
    """
    weights = visibility[:, None]
    visible_fraction = compute_moving_mean(weights, BASELINE_WINDOW_FRAMES)
    weighted_mean = compute_moving_mean(values * weights, BASELINE_WINDOW_FRAMES)
    baseline = weighted_mean / (visible_fraction + 1e-4)
    return ((values - baseline) * weights).astype(np.float32)


def compute_mouth_features(crops: Array, differences: Array, visibility: Array) -> Array:
    """Return (time, 12): six velocities of the lips and the jaw, and six appearance features.

    The arguments are the results of `downsample_mouth`, with the mask as floats.
    """
    smoothed_crops = gaussian_filter(crops - differences / 2, 0.7, 3)
    time_gradient = gaussian_filter(differences, 0.7, 3)
    y_gradient, x_gradient = np.gradient(smoothed_crops, axis=(1, 2))

    def estimate_velocity(gradient: Array, rows: slice, columns: slice) -> Array:
        """Return a region's least-squares velocity along `gradient`, in pixels per frame."""
        region = gradient[:, rows, columns]
        covariance = (region * time_gradient[:, rows, columns]).mean(axis=(1, 2))
        return -covariance / (np.square(region).mean(axis=(1, 2)) + 1e-4)

    def compute_log_magnitude(gradient: Array) -> Array:
        return np.log(np.abs(gradient[:, LIP_ROWS, CENTER_COLUMNS]).mean(axis=(1, 2)) + 0.003)

    strips = [estimate_velocity(y_gradient, rows, CENTER_COLUMNS) for rows in STRIP_ROWS]
    right_corner = estimate_velocity(x_gradient, LIP_ROWS, RIGHT_CORNER_COLUMNS)
    left_corner = estimate_velocity(x_gradient, LIP_ROWS, LEFT_CORNER_COLUMNS)
    widening = right_corner - left_corner
    total_speed = np.abs(strips[2] - strips[0]) + np.abs(widening)
    velocities = np.arcsinh(6 * np.column_stack([*strips, widening, total_speed]))

    interior = crops[:, 9:16, 11:21].reshape(len(crops), -1)
    sorted_interior = np.sort(interior, axis=1)
    contrast = np.std(interior, axis=1).mean() + 0.02
    appearance = np.column_stack(
        [
            compute_log_magnitude(time_gradient),
            interior.mean(axis=1) / contrast * 2,
            sorted_interior[:, :14].mean(axis=1) / contrast * 2,
            sorted_interior[:, -10:].mean(axis=1) / contrast * 2,
            compute_log_magnitude(y_gradient) * 4,
            compute_log_magnitude(x_gradient) * 4,
        ]
    )
    features = [velocities * visibility[:, None], subtract_baseline(appearance, visibility)]
    return np.hstack(features, dtype=np.float32)
