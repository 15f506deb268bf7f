"""Image registration by inverse-compositional Lucas-Kanade, on a similarity transform."""

import math
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from avflow import Array

from ..common.poses import FaceRegion, make_similarity

MAX_ITERATIONS = 8
# Limits on an iteration's parameter update, in face coordinates and radians.
MAX_UPDATE = 0.05
CONVERGED_UPDATE = 0.002

# Returns an image's patch for a region and a pose.
type PatchExtractor = Callable[[FaceRegion, Array], Array]


def _compute_centered_norm(patch: Array) -> float:
    """Return the Euclidean norm of `patch` minus its mean, and never 0."""
    return cv2.meanStdDev(patch)[1].item() * math.sqrt(patch.size) + 1e-6


class Template:
    """A reference patch of a face region, to which other images are registered."""

    def __init__(self, region: FaceRegion, patch: Array) -> None:
        self._region = region
        self._patch = patch
        # With zero mean and unit norm, lighting does not affect the match.
        normalized = (patch - patch.mean()).ravel() / _compute_centered_norm(patch)
        gradients = np.gradient(normalized.reshape(patch.shape), 1 / region.resolution)
        dy, dx = (gradient.ravel() for gradient in gradients)
        rows, columns = np.indices(patch.shape)
        pixels = np.array([columns.ravel(), rows.ravel(), np.ones(patch.size)])
        x, y, _ = region.patch_to_face @ pixels
        # The parameters are x, y, scale and angle.
        jacobian = np.array([dx, dy, dx * x + dy * y, dy * x - dx * y]).T
        inverse_jacobian = np.linalg.pinv(jacobian)
        self._update_offset = (inverse_jacobian @ normalized).tolist()
        # One product with a patch gives the update and the correlation. Rows of zero mean ignore
        # the patch's mean.
        projection = np.vstack([inverse_jacobian, normalized])
        self._projection = projection - projection.mean(axis=1, keepdims=True)

    def refine_pose(self, extract: PatchExtractor, pose: Array) -> tuple[Array, float]:
        """Return the locally best pose near `pose`, and its correlation with the template."""
        for _ in range(MAX_ITERATIONS):
            patch = extract(self._region, pose)
            projected = self._projection @ patch.ravel() / _compute_centered_norm(patch)
            *update, correlation = projected.tolist()
            x, y, scale, angle = (
                min(max(value - offset, -MAX_UPDATE), MAX_UPDATE)
                for value, offset in zip(update, self._update_offset, strict=True)
            )
            pose = pose @ make_similarity(-x, -y, 1 - scale, -angle)
            if max(abs(x), abs(y), abs(scale), abs(angle)) < CONVERGED_UPDATE:
                break
        return pose, correlation

    def search_translation(self, extract: PatchExtractor, pose: Array, radius: int) -> Array:
        """Return `pose` translated to the best match within `radius` patch pixels."""
        region = self._region
        padded = replace(region, width=region.width + 2 * radius, height=region.height + 2 * radius)
        scores = cv2.matchTemplate(extract(padded, pose), self._patch, cv2.TM_CCOEFF_NORMED)
        column, row = cv2.minMaxLoc(scores)[3]
        x, y = (column - radius) / region.resolution, (row - radius) / region.resolution
        return pose @ make_similarity(x, y)
