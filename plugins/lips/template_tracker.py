"""Frame-to-frame face tracking by the eyes and the nose, which do not move with speech."""

import numpy as np

from avflow import Array

from ..common.poses import FaceRegion, ImagePyramid, compute_scale, make_similarity
from .registration import Template

UPPER_FACE_REGION = FaceRegion(0.0, 44, 26, 64)
# Below these correlations with the template: search more widely; the template is stale; the face
# is lost.
SEARCH_CORRELATION = 0.9
STALE_CORRELATION = 0.8
LOST_CORRELATION = 0.55
SEARCH_RADIUS_PIXELS = 16
MIN_SCALE_CHANGE, MAX_SCALE_CHANGE = 0.8, 1.25
# About the golden angle, which spreads successive jitters evenly around a circle.
JITTER_STEP_RADIANS = 2.4


class TemplateTracker:
    """Tracks one face's pose. The pose is stable but drifts, so a detector must correct it.

    Attributes:
        pose: The pose in the last frame.
        correlation: That frame's correlation with the template.
    """

    def __init__(self, pyramid: ImagePyramid, pose: Array) -> None:
        self.reset(pyramid, pose)

    @property
    def is_stale(self) -> bool:
        """Whether the face's appearance has changed enough to need a new template."""
        return self.correlation < STALE_CORRELATION

    def reset(self, pyramid: ImagePyramid, pose: Array) -> None:
        """Take a new template from the face at `pose`."""
        self.pose = pose
        self.correlation = 1.0
        self._template = Template(UPPER_FACE_REGION, pyramid.extract(UPPER_FACE_REGION, pose))

    def update(self, pyramid: ImagePyramid, max_correlation_drop: float = np.inf) -> bool:
        """Register the next frame. If the face is lost, change nothing and return False."""
        pose, correlation = self._template.refine_pose(pyramid.extract, self.pose)
        if correlation < SEARCH_CORRELATION:
            seed = self._template.search_translation(
                pyramid.extract, self.pose, SEARCH_RADIUS_PIXELS
            )
            searched_pose, searched_correlation = self._template.refine_pose(pyramid.extract, seed)
            if searched_correlation > correlation:
                pose, correlation = searched_pose, searched_correlation

        scale_change = compute_scale(pose) / compute_scale(self.pose)
        if not MIN_SCALE_CHANGE < scale_change < MAX_SCALE_CHANGE:
            return False
        if correlation < max(LOST_CORRELATION, self.correlation - max_correlation_drop):
            return False
        self.pose, self.correlation = pose, correlation
        return True


def make_jitter(phase: float, radius: float, mean_scale: float, scale_amplitude: float) -> Array:
    """Return a small, deterministic perturbation of a pose, which averages out a detector's bias.

    Args:
        phase: The direction of the translation, in radians.
        radius: Its length, in face coordinates.
    """
    scale = mean_scale + scale_amplitude * np.sin(1.7 * phase)
    return make_similarity(radius * np.cos(phase), radius * np.sin(phase), scale)
