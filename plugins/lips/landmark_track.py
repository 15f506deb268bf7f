"""A face track within one shot, whose drift is corrected by detected landmarks.

Template tracking is stable but drifts, and landmarks are noisy but do not drift. The landmarks are
therefore smoothed in the template tracker's coordinates, which are called stabilized coordinates.
"""

from bisect import bisect_left

import numpy as np

from avflow import Array

from ..common.poses import (
    FaceRegion,
    ImagePyramid,
    estimate_pose,
    make_similarity,
    transform_points,
)
from .detectors import FaceDetector
from .embeddings import compute_face_embedding
from .mouth import LIP_LINE_MEAN, MOUTH_REGION, RESOLUTION
from .template_tracker import JITTER_STEP_RADIANS, TemplateTracker, make_jitter

MOUTH_CONTEXT_REGION = FaceRegion(LIP_LINE_MEAN, 104, 84, RESOLUTION)
DETECTION_INTERVAL_FRAMES = 3
DETECTION_TIMEOUT_FRAMES = 25
DETECTIONS_PER_EMBEDDING = 4
MIN_DETECTION_PROBABILITY = 0.2
# A candidate starts a track if successive landmark refinements reach these probabilities.
START_PROBABILITIES = (0.03, 0.1, 0.7)
# A larger drop of the template's correlation within one frame is a cut.
MAX_CORRELATION_DROP = 0.25
# The template is replaced if its pose differs from the landmarks' by more than this.
MAX_POSE_ERROR = 0.12
# The crop is smoothed more than the landmarks, since a crop that follows the jaw hides its motion.
LANDMARK_SIGMA_FRAMES = 2.5
CROP_SIGMA_FRAMES = 7.0
SMOOTHING_RADIUS_FRAMES = 24


class LandmarkTrack:
    """One face's results for consecutive frames. They are complete after `finish`.

    Attributes:
        start_index: The index of its first frame in the video.
        frame_side: The longer side of the frames in which it was tracked, in pixels.
        probabilities: For each frame, the probability that this is a face.
        crops: For each frame, the mouth crop (48, 64).
        landmarks: For each frame, the smoothed landmarks (4, 2), in pixels.
        embeddings: Face embeddings of some frames, weighted by their probabilities.
    """

    def __init__(
        self, detector: FaceDetector, start_index: int, pyramid: ImagePyramid, pose: Array
    ) -> None:
        self.start_index = start_index
        self.frame_side = max(pyramid.levels[0].shape)
        self.probabilities: list[float] = []
        self.crops: list[Array] = []
        self.landmarks: list[Array] = []
        self.embeddings: list[Array] = []
        self._detector = detector
        self._tracker = TemplateTracker(pyramid, pose)
        # This keeps the stabilized coordinates continuous when the template is replaced.
        self._stabilized_to_face = np.eye(3)
        self._stabilized_poses: list[Array] = []
        # The patches that are not yet cropped, each with its transform to the frame.
        self._pending_patches: list[tuple[Array, Array]] = []
        # Each detection's frame index within the track, and its stabilized landmarks.
        self._detection_indices: list[int] = []
        self._detections: list[Array] = []

    @classmethod
    def from_candidate(
        cls, detector: FaceDetector, start_index: int, pyramid: ImagePyramid, pose: Array
    ) -> LandmarkTrack | None:
        """Start a track if the landmarks converge on a face near `pose`, or return None."""
        for min_probability in START_PROBABILITIES:
            landmarks, probability = detector.detect_landmarks(pyramid, pose)
            if probability < min_probability:
                return None
            pose = estimate_pose(landmarks)
        track = cls(detector, start_index, pyramid, pose)
        return track if track.update(pyramid) else None

    @property
    def pose(self) -> Array:
        return self._tracker.pose

    @property
    def end_index(self) -> int:
        """The index of the video frame after its last."""
        return self.start_index + len(self.probabilities)

    def update(self, pyramid: ImagePyramid) -> bool:
        """Track the face into the next frame, and return False if it is lost."""
        if not self._tracker.update(pyramid, MAX_CORRELATION_DROP):
            return False
        index = len(self.probabilities)
        self._stabilized_poses.append(self.pose @ self._stabilized_to_face)
        if index % DETECTION_INTERVAL_FRAMES == 0 or self._tracker.is_stale:
            self.probabilities.append(self._run_detector(pyramid, index))
        else:
            self.probabilities.append(self.probabilities[-1])

        patch = pyramid.extract(MOUTH_CONTEXT_REGION, self.pose)
        self._pending_patches.append((patch, self.pose @ MOUTH_CONTEXT_REGION.patch_to_face))
        if len(self._pending_patches) > 4 * SMOOTHING_RADIUS_FRAMES:
            self._crop_pending_patches(3 * SMOOTHING_RADIUS_FRAMES)
        if not self._detection_indices:
            return False
        return index - self._detection_indices[-1] < DETECTION_TIMEOUT_FRAMES

    def finish(self) -> None:
        """Drop the frames after the last detection, and crop the remaining ones."""
        del self.probabilities[self._detection_indices[-1] + DETECTION_INTERVAL_FRAMES :]
        self._crop_pending_patches(len(self.probabilities) - len(self.crops))
        self._pending_patches.clear()
        self._stabilized_poses.clear()

    def _run_detector(self, pyramid: ImagePyramid, index: int) -> float:
        """Record the current frame's landmarks, and return the probability of a face."""
        # Jitter averages out the detector's errors, and false positives do not survive it.
        phase = JITTER_STEP_RADIANS * index / DETECTION_INTERVAL_FRAMES
        search_pose = self.pose @ make_jitter(phase, 0.05, 0.9, 0.06)
        landmarks, probability = self._detector.detect_landmarks(pyramid, search_pose)
        if probability < MIN_DETECTION_PROBABILITY:
            return 0.0

        detected_pose = estimate_pose(landmarks)
        if len(self._detections) % DETECTIONS_PER_EMBEDDING == 0:
            self.embeddings.append(compute_face_embedding(pyramid, detected_pose) * probability)
        stabilized_pose = self._stabilized_poses[-1]
        self._detection_indices.append(index)
        self._detections.append(transform_points(landmarks, np.linalg.inv(stabilized_pose)))

        pose_error = np.abs(np.linalg.solve(self.pose, detected_pose) - np.eye(3)).max()
        if self._tracker.is_stale or pose_error > MAX_POSE_ERROR:
            self._stabilized_to_face = np.linalg.solve(detected_pose, stabilized_pose)
            self._tracker.reset(pyramid, detected_pose)
        return probability

    def _crop_pending_patches(self, count: int) -> None:
        """Append the crops and the landmarks of the next `count` frames."""
        indices = len(self.crops) + np.arange(count)
        output_landmarks = self._smooth_detections(indices, LANDMARK_SIGMA_FRAMES)
        crop_landmarks = self._smooth_detections(indices, CROP_SIGMA_FRAMES)
        for offset, index in enumerate(indices):
            stabilized_pose = self._stabilized_poses[index]
            self.landmarks.append(transform_points(output_landmarks[offset], stabilized_pose))

            patch, patch_to_frame = self._pending_patches[offset]
            stabilized_to_patch = np.linalg.solve(patch_to_frame, stabilized_pose)
            patch_landmarks = transform_points(crop_landmarks[offset], stabilized_to_patch)
            face_pose = estimate_pose(patch_landmarks)
            mouth_pose = make_similarity(*(patch_landmarks[3] - face_pose[:2, 2])) @ face_pose
            self.crops.append(MOUTH_REGION.extract(patch, mouth_pose))
        del self._pending_patches[:count]

    def _smooth_detections(self, indices: Array, sigma_frames: float) -> Array:
        """Return stabilized landmarks (len(indices), 4, 2), by Gaussian kernel regression."""
        oldest_index = len(self.crops) - SMOOTHING_RADIUS_FRAMES
        first = max(0, bisect_left(self._detection_indices, oldest_index) - 1)
        detections = np.array(self._detections[first:]).reshape(-1, 8)
        squared_distances = np.square(indices[:, None] - np.array(self._detection_indices[first:]))
        # Subtracting the minimum prevents underflow far from any detection.
        squared_distances -= squared_distances.min(axis=1, keepdims=True)
        weights = np.exp(-squared_distances / (2 * sigma_frames**2))
        return (weights @ detections / weights.sum(axis=1, keepdims=True)).reshape(-1, 4, 2)
