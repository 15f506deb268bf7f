"""Aligned face images with depth maps, from which landmark training data is synthesized."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from avflow import Array, Video

from ..common.poses import FaceRegion, ImagePyramid, compute_scale, estimate_pose, transform_points

CANVAS_REGION = FaceRegion(0.05, 128, 128, 52)
CANVAS_SIDE = CANVAS_REGION.width
ROWS, COLUMNS = np.indices((CANVAS_SIDE, CANVAS_SIDE), np.float32)
# Vertex indices of MediaPipe's FaceMesh: the lips, and the vertices that average to each landmark.
LIP_VERTICES = [0, 13, 14, 17, 37, 61, 78, 84, 181, 267, 291, 308, 314, 405, 39, 269]
LANDMARK_VERTICES = ([33, 133], [362, 263], [1, 2, 98, 327], LIP_VERTICES)
PORTRAITS_PER_VIDEO = 80


@dataclass(frozen=True)
class Portrait:
    """One frame's face, aligned to `CANVAS_REGION`.

    Attributes:
        image: The aligned face (128, 128).
        mesh: FaceMesh's vertices (468, 2), in the pixels of `image`.
        depth: Each pixel's elevation towards the camera (128, 128), in pixels.
        background: The whole frame, with the face masked.
        pose: The face's pose in `background`.
    """

    image: Array
    mesh: Array
    depth: Array
    background: Array
    pose: Array


def compute_mesh_landmarks(mesh: Array) -> Array:
    """Reduce FaceMesh's vertices (..., 468, 2) to landmarks (..., 4, 2)."""
    return np.stack([mesh[..., group, :].mean(axis=-2) for group in LANDMARK_VERTICES], axis=-2)


def blur_image(image: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma)


def extract_portraits(video: Video, meshes: Array) -> Iterator[Portrait]:
    """Yield portraits from evenly spaced frames of `video`.

    Args:
        meshes: (frames, 468, 3), as fractions of the frame's longer side. NaN means no face.
    """
    from scipy.interpolate import griddata

    # The depth falls to 0 on an ellipse around the head.
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    ellipse = np.column_stack([np.cos(angles), 1.3 * np.sin(angles)])
    border = CANVAS_SIDE / 2 + 0.85 * CANVAS_REGION.resolution * ellipse
    stride = max(1, len(meshes) // PORTRAITS_PER_VIDEO)
    for index, (frame, mesh) in enumerate(zip(video.stream(640), meshes, strict=False)):
        if index % stride or np.isnan(mesh).any():
            continue
        mesh = mesh * max(frame.shape)
        frame_vertices = mesh[:, :2] - 0.5
        pose = estimate_pose(compute_mesh_landmarks(frame_vertices))
        frame_to_canvas = np.linalg.inv(pose @ CANVAS_REGION.patch_to_face)
        vertices = transform_points(frame_vertices, frame_to_canvas)

        elevations = -mesh[:, 2] * CANVAS_REGION.resolution / compute_scale(pose)
        elevations = np.concatenate([elevations - elevations.min() + 4, np.zeros(len(border))])
        depth = griddata(np.vstack([vertices, border]), elevations, (COLUMNS, ROWS), fill_value=0)

        background = frame.copy()
        center = pose[:2, 2].round().astype(int).tolist()
        radius = round(0.45 * compute_scale(pose))
        cv2.circle(background, center, radius, (float(frame.mean()),), -1)
        image = ImagePyramid(frame).extract(CANVAS_REGION, pose).astype(np.float32)
        yield Portrait(image, vertices, blur_image(depth, 1), background, pose)
