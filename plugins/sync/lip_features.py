"""Speaker-independent lip features for audio-visual synchrony."""

import cv2
import numpy as np

from avflow import Array, Face, Faces, Features, LipCue, node

from ..common.filters import gaussian_filter
from ..common.mouths import LIP_FRAME_RATE, compute_mouth_features, downsample_mouth

FEATURE_COUNT = 34
# The mean vertical strain of a speaking mouth, per frame.
TYPICAL_STRAIN = 0.045
# Ranks among the 208 pixels of the mouth's interior, from the darkest.
BRIGHTNESS_RANKS = [2, 10, 30, 70, 140, 180, 198, 205]


@node(stage="lip_cue")
def motion(faces: Faces) -> LipCue:
    """Compute each face's lip and jaw optical flow, mouth opening and brightness, at 25 fps."""
    if not faces.people:
        return LipCue(
            Features(np.zeros((1, 0, FEATURE_COUNT)), LIP_FRAME_RATE),
            Features(np.zeros((1, 0)), LIP_FRAME_RATE),
        )
    results = [_compute_face_features(face) for face in (*faces.people, *faces.doubtful)]
    features, movements = zip(*results, strict=True)
    start = faces.people[0].mouth.start
    return LipCue(
        Features(np.stack(features, axis=1), LIP_FRAME_RATE, start),
        Features(np.stack(movements, axis=1), LIP_FRAME_RATE, start),
    )


def _compute_face_features(face: Face) -> tuple[Array, Array]:
    """Return the features (time, FEATURE_COUNT) and the movement (time,), both 0 if not visible."""
    crops, differences, is_visible = downsample_mouth(face.mouth, face.confidence)
    frame_count = len(crops)
    x_flow, y_flow = _compute_optical_flow(crops, differences)
    row_flow = y_flow[:, :, 9:23].mean(axis=2).reshape(frame_count, 6, 4).mean(axis=2)
    column_flow = x_flow[:, 7:18].mean(axis=1).reshape(frame_count, 8, 4).mean(axis=2)

    y_strain = np.gradient(y_flow, axis=1)[:, 5:20, 8:24]
    x_strain = np.gradient(x_flow, axis=2)[:, 5:20, 5:27]
    opening, closing, widening, narrowing = (
        np.maximum(strain, 0).mean(axis=(1, 2))
        for strain in (y_strain, -y_strain, x_strain, -x_strain)
    )
    sorted_brightness = np.sort(crops[:, 6:19, 8:24].reshape(frame_count, -1), axis=1)
    vertical_profile = crops[:, 4:21, 11:21].mean(axis=2)
    features = np.column_stack(
        [
            compute_mouth_features(crops, differences, is_visible.astype(np.float32)),
            row_flow[:, 1:] - row_flow[:, :1],
            (column_flow[:, ::-1] - column_flow)[:, :3],
            opening,
            closing,
            widening,
            narrowing,
            sorted_brightness[:, BRIGHTNESS_RANKS],
            np.abs(np.diff(vertical_profile, axis=1)).mean(axis=1),
            np.abs(np.diff(crops[:, 6:19, 6:26], axis=2)).mean(axis=(1, 2)),
        ]
    )
    features = features * is_visible[:, None]
    movement = (opening + closing) / TYPICAL_STRAIN * is_visible
    return features.astype(np.float32), movement.astype(np.float32)


def _compute_optical_flow(crops: Array, differences: Array) -> tuple[Array, Array]:
    """Return each pixel's x and y velocity in pixels per frame, by the Lucas-Kanade method."""
    dy, dx = np.gradient(gaussian_filter(crops - differences / 2, 0.8, 3), axis=(1, 2))
    dt = gaussian_filter(differences, 0.8, 3)
    # A separable Gaussian window, as one matrix for each axis.
    row_window, column_window = (
        cv2.GaussianBlur(np.eye(size, dtype=np.float32), (1, 0), 1, sigmaY=2)
        for size in crops.shape[1:]
    )

    def apply_window(product: Array) -> Array:
        return row_window @ product @ column_window.T

    xx = apply_window(dx * dx) + 1e-4
    yy = apply_window(dy * dy) + 1e-4
    xy = apply_window(dx * dy)
    xt = apply_window(dx * dt)
    yt = apply_window(dy * dt)
    determinant = xx * yy - xy * xy
    return (xy * yt - yy * xt) / determinant, (xy * xt - xx * yt) / determinant
