"""Select which of several detected faces `lips.track` follows."""

from collections import deque
from itertools import islice

import numpy as np

from avflow import Array, Video, note

from ..common.poses import ImagePyramid, compute_scale
from .cascade_track import CascadeTrack
from .mouth import FACE_REGION, crop_mouth, locate_mouth

MAX_FRAME_SIDE = 960
# The frames over which the faces' lip movements are compared.
LOOKAHEAD_FRAMES = 150
# A detection narrower than this fraction of the widest is probably a false positive.
MIN_RELATIVE_WIDTH = 0.4


class FrameQueue:
    """A video's frames in order, with lookahead.

    Attributes:
        index: The index of the next frame.
    """

    def __init__(self, video: Video) -> None:
        self.index = 0
        self._stream = video.stream(MAX_FRAME_SIDE)
        self._buffer: deque[Array] = deque()

    def __bool__(self) -> bool:
        return bool(self.peek(1))

    def peek(self, count: int) -> list[Array]:
        """Return up to `count` of the next frames, without consuming them."""
        self._buffer.extend(islice(self._stream, max(0, count - len(self._buffer))))
        return list(islice(self._buffer, count))

    def advance(self) -> None:
        """Consume the next frame."""
        self._buffer.popleft()
        self.index += 1


class FaceSelector:
    """Selects a face at the start of each track.

    Attributes:
        face_number: The selected face, counted from 1 on the left. None if there was no choice.
    """

    def __init__(self, requested_number: int | None) -> None:
        self.face_number = requested_number
        self._requested_number = requested_number

    def select_pose(
        self, poses: list[Array], previous_pose: Array | None, frames: FrameQueue
    ) -> Array | None:
        """Return the face near `previous_pose`, else the requested one, else the one that speaks.

        Args:
            poses: The detections in the next frame of `frames`, from left to right.
        """
        if previous_pose is not None:
            for pose in poses:
                if np.hypot(*(pose - previous_pose)[:2, 2]) < 0.5 * compute_scale(pose):
                    return pose

        min_width = MIN_RELATIVE_WIDTH * max(map(compute_scale, poses), default=0)
        poses = [pose for pose in poses if compute_scale(pose) > min_width]
        if self._requested_number is not None or len(poses) < 2:
            number = self._requested_number or 1
            return poses[number - 1] if number <= len(poses) else None

        lookahead = frames.peek(LOOKAHEAD_FRAMES)
        number = 1 + int(np.argmax([_measure_lip_movement(lookahead, pose) for pose in poses]))
        if number != self.face_number:
            note(f"{len(poses)} faces: tracking face {number} from the left, whose lips move most")
        self.face_number = number
        return poses[number - 1]


def _measure_lip_movement(frames: list[Array], pose: Array) -> float:
    """Return how much more the mouth changes over `frames` than the rest of the stabilized face."""
    face_track = CascadeTrack(ImagePyramid(frames[0]), pose)
    patches = []
    for pyramid in map(ImagePyramid, frames):
        if face_track.update(pyramid):
            patches.append(pyramid.extract(FACE_REGION, face_track.pose))
    if len(patches) < 2:
        return -np.inf
    differences = np.diff(np.array(patches, np.float32), axis=0)
    variation = np.abs(differences).sum(axis=0) / np.std(patches[0])
    mouth_pose = locate_mouth(np.array(patches), face_track.correction)
    return float(crop_mouth(variation, mouth_pose).mean() - np.median(variation))
