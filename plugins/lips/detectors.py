"""Face and landmark detectors for the multi-face tracker."""

from functools import cache
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np

from avflow import Array, AvflowError

from ..common.onnx import open_session
from ..common.poses import (
    LANDMARK_INPUT_NAME,
    LANDMARK_REGION,
    FaceRegion,
    ImagePyramid,
    compute_scale,
    estimate_pose,
    normalize_landmark_patches,
    transform_points,
)
from .cascades import detect_candidates, detect_main_faces

LANDMARK_MODEL_PATH = Path(__file__).with_name("landmarks.onnx")
YUNET_REGION = FaceRegion(0.0, 96, 96, 48)


class FaceDetector(Protocol):
    def detect_faces(
        self, frame: Array, tracked_poses: list[Array], is_thorough: bool
    ) -> list[Array]:
        """Return the poses of candidate faces other than `tracked_poses`."""

    def detect_landmarks(self, pyramid: ImagePyramid, pose: Array) -> tuple[Array, float]:
        """Return the landmarks (4, 2) near `pose` in pixels, and the probability of a face."""


def poses_overlap(first: Array, second: Array, max_distance: float = 0.45) -> bool:
    """Return whether two faces' centers are within `max_distance` times their summed widths."""
    distance = np.hypot(*(first - second)[:2, 2])
    return bool(distance < max_distance * (compute_scale(first) + compute_scale(second)))


@cache
def _open_cached_session(model: bytes) -> Any:
    return open_session(model)


class BuiltInDetector:
    """Haar cascades propose faces, and a small network verifies them and locates landmarks."""

    def __init__(self) -> None:
        self._session = _open_cached_session(LANDMARK_MODEL_PATH.read_bytes())

    def detect_faces(
        self, frame: Array, tracked_poses: list[Array], is_thorough: bool
    ) -> list[Array]:
        main_poses = []
        if not tracked_poses:
            for pose in detect_main_faces(frame, is_thorough=False):
                _, probability = self.detect_landmarks(ImagePyramid(frame), pose)
                if probability > 0.5:
                    main_poses.append(pose)
        return main_poses + detect_candidates(frame, tracked_poses + main_poses, is_thorough)

    def detect_landmarks(self, pyramid: ImagePyramid, pose: Array) -> tuple[Array, float]:
        patches = normalize_landmark_patches(pyramid.extract(LANDMARK_REGION, pose)[None])
        landmarks, log_odds, _ = self._session.run(None, {LANDMARK_INPUT_NAME: patches})
        # The network is overconfident out of distribution, so its log odds are recalibrated.
        probability = 0.5 + 0.5 * float(np.tanh(log_odds[0] / 4 - 0.5))
        return transform_points(landmarks[0], pose @ LANDMARK_REGION.patch_to_face), probability


class YuNetDetector:
    """OpenCV's YuNet, from an ONNX file."""

    def __init__(self, model_path: Path) -> None:
        model = np.frombuffer(model_path.read_bytes(), np.uint8)
        config = np.zeros(0, np.uint8)
        try:
            self._patch_detector = cv2.FaceDetectorYN.create("onnx", model, config, (96, 96), 0.2)
            self._frame_detector = cv2.FaceDetectorYN.create("onnx", model, config, (96, 96), 0.6)
        except cv2.error as error:
            raise AvflowError(f"{model_path}: not a YuNet model that OpenCV can read") from error

    def detect_faces(
        self, frame: Array, tracked_poses: list[Array], is_thorough: bool
    ) -> list[Array]:
        scale = min(1, (640 if is_thorough else 320) / max(frame.shape))
        image = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        poses = []
        for landmarks, _ in _run_yunet(self._frame_detector, image):
            pose = estimate_pose(landmarks / scale)
            if not any(poses_overlap(pose, tracked) for tracked in tracked_poses):
                poses.append(pose)
        return poses

    def detect_landmarks(self, pyramid: ImagePyramid, pose: Array) -> tuple[Array, float]:
        detections = _run_yunet(self._patch_detector, pyramid.extract(YUNET_REGION, pose))
        landmarks, score = detections[0] if detections else (np.eye(4, 2), 0.0)
        probability = float(np.interp(score, (0.3, 0.7), (0, 1)))
        return transform_points(landmarks, pose @ YUNET_REGION.patch_to_face), probability


def _run_yunet(detector: Any, image: Array) -> list[tuple[Array, float]]:
    """Return each detection's landmarks (4, 2) and score."""
    detector.setInputSize(image.shape[::-1])
    _, rows = detector.detect(cv2.cvtColor(image, cv2.COLOR_GRAY2BGR))
    if rows is None:
        return []
    detections = []
    for row in rows:
        # A row is the box, the eyes, the nose, both corners of the mouth, and the score.
        mouth = (row[10:12] + row[12:14]) / 2
        detections.append((np.concatenate([row[4:10], mouth]).reshape(4, 2), row[14]))
    return detections
