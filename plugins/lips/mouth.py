"""Locate the mouth in stabilized face patches, and track points on the lips."""

import cv2
import numpy as np

from avflow import Array

from ..common.poses import FaceRegion, make_similarity
from .registration import Template

RESOLUTION = 116
FACE_REGION = FaceRegion(0.12, 112, 128, RESOLUTION)
MOUTH_REGION = FaceRegion(0.0, 64, 48, RESOLUTION)
SYMMETRY_REGION = FaceRegion(0.1, 64, 72, RESOLUTION)
FACE_TO_PATCH = np.linalg.inv(FACE_REGION.patch_to_face)
# The prior on the y of the line between the lips, in face coordinates.
LIP_LINE_MEAN, LIP_LINE_DEVIATION = 0.31, 0.05
LIP_LINE_REGION = FaceRegion(LIP_LINE_MEAN, 28, 44, RESOLUTION)
MIN_SYMMETRY_CORRELATION = 0.4

# Tracked points start on an ellipse, and decay towards it in each frame, so that none drifts.
_ANGLES = np.linspace(0, 2 * np.pi, 12, endpoint=False)
REST_POINTS = np.column_stack([31.5 + 19 * np.cos(_ANGLES), 23.5 + 9 * np.sin(_ANGLES)])
REST_POINTS = REST_POINTS.astype(np.float32)
DISPLACEMENT_DECAY = 0.15
MAX_DISPLACEMENT_PIXELS = 10


def locate_mouth(face_patches: Array, correction: Array) -> Array:
    """Return the mouth's pose in face coordinates, from the darkest line near its prior position.

    Args:
        face_patches: Stabilized patches of `FACE_REGION` (time, height, width).
        correction: The track's `CascadeTrack.correction`.
    """
    mean_face = face_patches.mean(axis=0, dtype=np.float32)
    pose = _align_to_symmetry_axis(mean_face, correction)
    profile = LIP_LINE_REGION.extract(mean_face, FACE_TO_PATCH @ pose).mean(axis=1, keepdims=True)
    coarse, fine = (cv2.GaussianBlur(profile, (1, 0), 1, sigmaY=sigma)[:, 0] for sigma in (6, 2))
    offsets = (np.arange(len(profile)) - (len(profile) - 1) / 2) / RESOLUTION
    prior = np.exp(-0.5 * (offsets / LIP_LINE_DEVIATION) ** 2)
    darkness = np.maximum(coarse - fine, 1e-3) * prior
    return pose @ make_similarity(0, LIP_LINE_MEAN + np.average(offsets, weights=darkness**3))


def _align_to_symmetry_axis(face_patch: Array, pose: Array) -> Array:
    """Rotate `pose` and translate it horizontally, by registering the face to its mirror image."""
    # The band-pass filter keeps side lighting from biasing the axis.
    filtered = cv2.GaussianBlur(face_patch, (0, 0), 1.5) - cv2.GaussianBlur(face_patch, (0, 0), 8)

    def extract(region: FaceRegion, relative_pose: Array) -> Array:
        return region.extract(filtered, FACE_TO_PATCH @ pose @ relative_pose)

    for _ in range(2):
        mirrored = Template(SYMMETRY_REGION, extract(SYMMETRY_REGION, np.eye(3))[:, ::-1].copy())
        seed = mirrored.search_translation(extract, np.eye(3), radius=8)
        mirror_pose, correlation = mirrored.refine_pose(extract, seed)
        if correlation > MIN_SYMMETRY_CORRELATION:
            # The axis lies halfway between the face and its mirror image.
            angle = np.arctan2(mirror_pose[1, 0], mirror_pose[0, 0])
            pose = pose @ make_similarity(mirror_pose[0, 2] / 2, 0, 1, angle / 2)
    return pose


def crop_mouth(face_patch: Array, mouth_pose: Array) -> Array:
    """Return the mouth crop (48, 64) of a `FACE_REGION` patch, at a pose from `locate_mouth`."""
    return MOUTH_REGION.extract(face_patch, FACE_TO_PATCH @ mouth_pose)


def track_lip_points(crops: Array) -> Array:
    """Return points on the lips (time, 12, 2), in the crops' pixels, by sparse optical flow."""
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 5, 0.05)
    points = np.tile(REST_POINTS, (len(crops), 1, 1))
    for index in range(1, len(crops)):
        previous = points[index - 1]
        tracked, is_found, _ = cv2.calcOpticalFlowPyrLK(
            crops[index - 1],
            crops[index],
            previous,
            previous.copy(),
            winSize=(9, 9),
            maxLevel=1,
            criteria=criteria,
        )
        displacement = np.where(is_found, tracked, previous) - REST_POINTS
        displacement = displacement.clip(-MAX_DISPLACEMENT_PIXELS, MAX_DISPLACEMENT_PIXELS)
        points[index] += (1 - DISPLACEMENT_DECAY) * displacement
    return points
