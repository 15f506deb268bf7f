"""A face track whose drift is corrected by the Haar cascade's boxes."""

import numpy as np

from avflow import Array

from ..common.poses import ImagePyramid
from .cascades import redetect_face
from .template_tracker import JITTER_STEP_RADIANS, TemplateTracker, make_jitter

# The detector runs often at first, to locate the face accurately, and later only to confirm it.
INITIAL_FRAMES = 48
INITIAL_DETECTION_INTERVAL_FRAMES = 8
DETECTION_INTERVAL_FRAMES = 25
MAX_CONSECUTIVE_MISSES = 4
MEDIAN_DETECTION_COUNT = 15


class CascadeTrack:
    """One face's pose in each frame, and the detector's estimate of that pose's error."""

    def __init__(self, pyramid: ImagePyramid, pose: Array) -> None:
        self._tracker = TemplateTracker(pyramid, pose)
        self._frame_count = 0
        self._detections: list[Array] = []
        self._miss_count = 0

    @property
    def pose(self) -> Array:
        return self._tracker.pose

    @property
    def correction(self) -> Array:
        """The transform from the detector's median face coordinates to this track's."""
        if not self._detections:
            return np.eye(3)
        return np.median(self._detections[-MEDIAN_DETECTION_COUNT:], axis=0)

    def update(self, pyramid: ImagePyramid) -> float:
        """Track the face into the next frame, and return the confidence, or 0 if it is lost."""
        if not self._tracker.update(pyramid):
            return 0.0
        confidence = min(self._tracker.correlation, 1.0)
        if self._tracker.is_stale:
            self._tracker.reset(pyramid, self.pose)

        is_initial = self._frame_count < INITIAL_FRAMES
        interval = INITIAL_DETECTION_INTERVAL_FRAMES if is_initial else DETECTION_INTERVAL_FRAMES
        if self._frame_count % interval == 0:
            self._run_detector(pyramid)
        self._frame_count += 1
        return confidence if self._miss_count < MAX_CONSECUTIVE_MISSES else 0.0

    def _run_detector(self, pyramid: ImagePyramid) -> None:
        # The jitter averages out the quantization of the detector's search grid.
        jitter = make_jitter(JITTER_STEP_RADIANS * self._frame_count, 0.012, 1, 0.04)
        search_offset = self.correction @ jitter
        detection = redetect_face(pyramid, self.pose @ search_offset)
        if detection is None:
            self._miss_count += 1
        else:
            self._miss_count = 0
            self._detections.append(search_offset @ detection)
