"""Face poses: 3x3 similarity transforms from face coordinates to image pixels.

Face coordinates have their origin at the center of the face's bounding box, whose width is 1.
Landmarks have shape (4, 2): the eye on the image's left, the other eye, the nose and the mouth.
"""

import cmath
import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from avflow import Array

# Distances on an average face, in face coordinates.
EYE_DISTANCE = 0.4
EYES_TO_MOUTH = 0.43
EYES_TO_ORIGIN = 0.12


def make_similarity(x: float, y: float, scale: float = 1.0, angle: float = 0.0) -> Array:
    """Return the transform that scales, rotates by `angle` radians, and translates by (x, y)."""
    cos, sin = scale * math.cos(angle), scale * math.sin(angle)
    return np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])


def compute_scale(pose: Array) -> float:
    """Return the face's width in pixels."""
    return math.hypot(pose.item(0, 0), pose.item(1, 0))


def transform_points(points: Array, transform: Array) -> Array:
    """Apply a 3x3 `transform` to `points` (..., 2)."""
    return points @ transform[:2, :2].T + transform[:2, 2]


def estimate_pose(landmarks: Array) -> Array:
    """Return the pose of `landmarks` (4, 2). The nose is ignored, since yaw moves it most."""
    left_eye, right_eye, _, mouth = (complex(x, y) for x, y in landmarks.tolist())
    eye_center = (left_eye + right_eye) / 2
    # Two estimates of the scale and the rotation, as complex numbers.
    horizontal = (right_eye - left_eye) / EYE_DISTANCE
    vertical = (mouth - eye_center) / (EYES_TO_MOUTH * 1j)
    # Yaw shortens one and pitch shortens the other, so the longer one gets more weight.
    scale = (abs(horizontal) ** 4 / 2 + abs(vertical) ** 4 / 2) ** 0.25
    origin = eye_center + (mouth - eye_center) * EYES_TO_ORIGIN / EYES_TO_MOUTH
    return make_similarity(origin.real, origin.imag, scale, cmath.phase(horizontal + vertical))


def warp_image(image: Array, output_to_input: Array, width: int, height: int) -> Array:
    """Resample `image` through a 3x3 transform, replicating its border."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    size = (width, height)
    return cv2.warpAffine(image, output_to_input[:2], size, None, flags, cv2.BORDER_REPLICATE)


@dataclass(frozen=True)
class FaceRegion:
    """A rectangle on the face's vertical axis, and the resolution at which it is sampled.

    Attributes:
        center_y: The rectangle's center, in face coordinates.
        width, height: The size of an extracted patch, in pixels.
        resolution: Patch pixels per face width.
    """

    center_y: float
    width: int
    height: int
    resolution: float

    @cached_property
    def patch_to_face(self) -> Array:
        """The transform from patch pixels to face coordinates."""
        left = -(self.width - 1) / 2 / self.resolution
        top = -(self.height - 1) / 2 / self.resolution + self.center_y
        return make_similarity(left, top, 1 / self.resolution)

    def extract(self, image: Array, pose: Array) -> Array:
        """Return this region's patch (height, width) of the face at `pose` in `image`."""
        return warp_image(image, pose @ self.patch_to_face, self.width, self.height)


class ImagePyramid:
    """A lazily computed Gaussian pyramid, from which a large face is sampled without aliasing."""

    def __init__(self, image: Array) -> None:
        self.levels = [image]

    def extract(self, region: FaceRegion, pose: Array) -> Array:
        """Return the patch of `region`, from the level that is closest to its resolution."""
        level = max(0, math.floor(math.log2(compute_scale(pose) / region.resolution) + 0.2))
        while len(self.levels) <= level:
            self.levels.append(cv2.pyrDown(self.levels[-1]))
        return region.extract(self.levels[level], pose / 2**level)


# The landmark network's input region, and the name of that input in its ONNX graph.
LANDMARK_REGION = FaceRegion(0.05, 64, 64, 44)
LANDMARK_INPUT_NAME = "glimpses"


def normalize_landmark_patches(patches: Array) -> Array:
    """Convert uint8 patches (count, 64, 64) to the landmark network's input (count, 1, 64, 64).

    It is the high-pass filtered log brightness, which depends little on lighting.
    """
    inputs = np.empty((len(patches), 1, *patches.shape[1:]), np.float32)
    for index, patch in enumerate(patches):
        log_patch = np.log(patch.astype(np.float32) + 24)
        high_passed = log_patch - cv2.blur(log_patch, (17, 17))
        deviation = cv2.meanStdDev(high_passed[14:50, 14:50])[1].item()
        inputs[index, 0] = np.minimum(np.maximum(high_passed / (deviation + 0.02), -4), 4)
    return inputs
