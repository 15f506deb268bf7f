"""Face detection with the Haar cascades that OpenCV ships, which need no download."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from avflow import Array, AvflowError

from ..common.poses import FaceRegion, ImagePyramid, compute_scale, make_similarity, warp_image

FRONTAL, PROFILE, MIRRORED_PROFILE = "frontalface_alt2", "profileface", "mirrored"
CASCADE_WINDOW_PIXELS = 20
# Three scales in each octave.
OCTAVE_SCALE_STEP = 1.26
# (longer side in pixels, roll in degrees). Large upright faces are the commonest and the cheapest.
MAIN_SEARCHES = ((160, 0), (480, 0), (240, 25), (240, -25), (960, 0))
# (shorter side in pixels, roll in degrees, view).
QUICK_CANDIDATE_SEARCHES = ((100, 0, FRONTAL),)
THOROUGH_CANDIDATE_SEARCHES = (
    (360, 0, FRONTAL),
    (120, 22, FRONTAL),
    (120, -22, FRONTAL),
    (220, 0, PROFILE),
    (220, 0, MIRRORED_PROFILE),
)
# A face narrower than this fraction of the widest tracked face is in the background.
MIN_RELATIVE_WIDTH = 0.18
REDETECTION_REGION = FaceRegion(0.0, 60, 60, 40)

# A cascade keeps state during a search, so threads cannot share one.
_thread_cascades = threading.local()


def detect_main_faces(frame: Array, is_thorough: bool) -> list[Array]:
    """Return the poses from the first search that finds any face, from left to right.

    Args:
        is_thorough: Whether to go on to small and rotated faces.
    """
    if _is_blank(frame):
        return []
    for longer_side, roll_degrees in MAIN_SEARCHES if is_thorough else MAIN_SEARCHES[:1]:
        detect = partial(_run_cascade, view=FRONTAL, scaleFactor=1.15, minNeighbors=3)
        poses = _search_frame(frame, longer_side, roll_degrees, detect)
        if poses:
            return sorted(poses, key=lambda pose: pose[0, 2])
    return []


def detect_candidates(frame: Array, tracked_poses: list[Array], is_thorough: bool) -> list[Array]:
    """Return the poses of possible faces other than `tracked_poses`, with many false positives.

    Args:
        is_thorough: Whether to include small, rotated and profile faces.
    """
    if _is_blank(frame):
        return []
    # Tracked faces are masked, since a cascade spends most of its time on true faces.
    masked = frame.copy()
    for pose in tracked_poses:
        center = np.round(pose[:2, 2]).astype(int).tolist()
        cv2.circle(masked, center, round(compute_scale(pose) / 2), (128,), -1)

    aspect_ratio = max(frame.shape) / min(frame.shape)
    min_face_width = MIN_RELATIVE_WIDTH * max(map(compute_scale, tracked_poses), default=1)
    max_shorter_side = CASCADE_WINDOW_PIXELS * min(frame.shape) / min_face_width
    searches = THOROUGH_CANDIDATE_SEARCHES if is_thorough else QUICK_CANDIDATE_SEARCHES
    poses = []
    for shorter_side, roll_degrees, view in searches:
        longer_side = min(shorter_side, max_shorter_side) * aspect_ratio
        poses += _search_frame(masked, longer_side, roll_degrees, partial(_scan_octaves, view=view))
    return poses


def redetect_face(pyramid: ImagePyramid, pose: Array) -> Array | None:
    """Return the pose of the face near `pose`, relative to `pose`, or None if there is none."""
    patch = pyramid.extract(REDETECTION_REGION, pose)
    poses = _run_cascade(
        patch, FRONTAL, scaleFactor=1.1, minNeighbors=0, minSize=(30, 30), maxSize=(54, 54)
    )
    if len(poses) < 2:
        return None
    return REDETECTION_REGION.patch_to_face @ np.mean(poses, axis=0)


def _is_blank(frame: Array) -> bool:
    return bool(frame[::8, ::8].std() < 2)


def _search_frame(
    frame: Array, longer_side: float, roll_degrees: float, detect: Callable[[Array], list[Array]]
) -> list[Array]:
    """Detect faces in a downscaled and rotated copy of `frame`, and return poses in `frame`."""
    scale = min(1, longer_side / max(frame.shape))
    image = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    height, width = image.shape
    rotation = make_similarity(width / 2, height / 2, 1, np.radians(roll_degrees))
    rotation = rotation @ make_similarity(-width / 2, -height / 2)
    if roll_degrees:
        image = warp_image(image, rotation, width, height)
    upscaling = make_similarity(0.5 / scale - 0.5, 0.5 / scale - 0.5, 1 / scale)
    return [upscaling @ rotation @ pose for pose in detect(image)]


def _scan_octaves(image: Array, view: str) -> list[Array]:
    """Return the pose of every window that the cascade accepts, on a coarse grid.

    Above twice the window's size, OpenCV tests four times as many positions. Halving the image
    instead keeps the coarse grid. One hit makes a candidate, which the caller must verify.
    """
    poses = []
    image_to_input = np.eye(3)
    max_size = (2 * CASCADE_WINDOW_PIXELS - 1,) * 2
    while min(image.shape) >= CASCADE_WINDOW_PIXELS:
        hits = _run_cascade(
            image, view, scaleFactor=OCTAVE_SCALE_STEP, minNeighbors=0, maxSize=max_size
        )
        poses += [image_to_input @ pose for pose in hits]
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        image_to_input = image_to_input @ make_similarity(0.5, 0.5, 2)
    return poses


def _run_cascade(image: Array, view: str, **options: Any) -> list[Array]:
    """Return the poses that `detectMultiScale(**options)` finds in `image`."""
    # The profile cascade detects only one side of a face.
    is_mirrored = view == MIRRORED_PROFILE
    cascade = _load_cascade(PROFILE if is_mirrored else view)
    boxes = cascade.detectMultiScale(cv2.flip(image, 1) if is_mirrored else image, **options)
    poses = []
    for left, top, width, height in boxes:
        if is_mirrored:
            left = image.shape[1] - left - width
        poses.append(make_similarity(left + (width - 1) / 2, top + (height - 1) / 2, width))
    return poses


def _load_cascade(name: str) -> cv2.CascadeClassifier:
    if not hasattr(_thread_cascades, name):
        # Python reads the file, since on Windows OpenCV cannot open a non-ASCII path.
        path = Path(cv2.__file__).parent / "data" / f"haarcascade_{name}.xml"
        storage = cv2.FileStorage(path.read_text("utf-8"), cv2.FILE_STORAGE_MEMORY)
        cascade = cv2.CascadeClassifier()
        if not cascade.read(storage.getFirstTopLevelNode()):
            raise AvflowError(f"{path}: OpenCV cannot load this Haar cascade; reinstall OpenCV")
        setattr(_thread_cascades, name, cascade)
    return getattr(_thread_cascades, name)
