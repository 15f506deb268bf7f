"""Use a video that already is a mouth crop, such as `prepare`'s or a lipreading corpus's."""

import numpy as np

from avflow import Array, Face, Features, Video

from ..common.poses import ImagePyramid, compute_scale, estimate_pose, make_similarity
from .embeddings import compute_face_embedding, normalize_vector
from .gaps import MAX_PLACEHOLDER_SIDE
from .mouth import MOUTH_REGION

# Published crops have 88 to 112 pixels a side, and videos of a whole face have 160 or more.
MAX_CROP_SIDE = 128
# A face detector sometimes fires on a mouth.
MAX_TRACKED_FRACTION = 0.2
# The landmarks of AV-HuBERT's reference face, from the mouth, in a crop whose side is 96.
STANDARD_CROP_SIDE = 96
STANDARD_LANDMARKS = np.array([[-27.2, -63.5], [27.1, -64.2], [-0.3, -21.9], [0.0, 0.0]])
# A frame whose pixels have a lower standard deviation is blank.
MIN_CONTRAST = 2.0


def is_mouth_crop(video: Video, is_tracked: Array) -> bool:
    """Return whether `video` has a crop's size, and the tracker found a face in few frames.

    Args:
        is_tracked: (time,): whether a face was found in each frame.
    """
    if is_tracked.mean() > MAX_TRACKED_FRACTION:
        return False
    width, height = video.size
    if (width, height) == (MOUTH_REGION.width, MOUTH_REGION.height):
        return True
    return width == height and MAX_PLACEHOLDER_SIDE < width <= MAX_CROP_SIDE


def convert_to_face(video: Video, box_scale: float = 1.0) -> Face:
    """Return the face whose mouth is at the center of each frame. A blank frame has no face.

    Args:
        box_scale: The width of the tracker's face box, over the width that the landmarks give.
    """
    frames = video.frames
    width, height = video.size
    center = np.array([width - 1, height - 1]) / 2
    landmarks = center + STANDARD_LANDMARKS * width / STANDARD_CROP_SIDE
    face_pose = estimate_pose(landmarks)
    face_width = box_scale * compute_scale(face_pose)

    crops = frames
    if (width, height) != (MOUTH_REGION.width, MOUTH_REGION.height):
        crops = np.array([_extract_mouth(frame, face_width) for frame in frames])
    is_visible = np.array([crop.std() > MIN_CONTRAST for crop in crops])
    confidence = Features(is_visible.astype(np.float32), video.rate, video.start)
    box = np.array([*face_pose[:2, 2], face_width], np.float32) / max(width, height)
    embedding = compute_face_embedding(ImagePyramid(frames[is_visible.argmax()]), face_pose)
    return Face(
        mouth=Video(crops, video.rate, video.start),
        confidence=confidence,
        box=confidence.with_values(np.tile(box, (len(frames), 1))),
        look=normalize_vector(embedding),
        points=confidence.with_values(np.tile(landmarks.astype(np.float32), (len(frames), 1, 1))),
    )


def _extract_mouth(frame: Array, face_width: float) -> Array:
    """Return the central `MOUTH_REGION` of a face that is `face_width` pixels wide."""
    height, width = frame.shape
    pose = make_similarity((width - 1) / 2, (height - 1) / 2, face_width)
    return ImagePyramid(frame).extract(MOUTH_REGION, pose)
