"""The default lip tracker: detect one face, track it, and crop its mouth."""

from collections.abc import Iterator
from itertools import batched
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge

from avflow import Array, Features, Lips, Video, node, note

from ..common.poses import ImagePyramid
from .cascade_track import CascadeTrack
from .cascades import detect_main_faces
from .face_selection import FaceSelector, FrameQueue
from .gaps import fill_gaps, report_gaps
from .mouth import FACE_REGION, MOUTH_REGION, crop_mouth, locate_mouth, track_lip_points
from .precropped import convert_to_face, is_mouth_crop

# The mouth is located once in each chunk of a track.
CHUNK_FRAMES = 250
THOROUGH_SEARCH_INTERVAL_FRAMES = 12
# The cascade's box is this much wider than the face that the landmarks give.
CASCADE_BOX_SCALE = 1.25


class _TrackChunk(NamedTuple):
    """Consecutive frames of one track. `correction` is the track's at the end of the chunk."""

    frames: slice
    face_patches: Array
    confidences: Array
    correction: Array


@node(stage="lip_tracker", longest=6 * 3600)
def track(video: Video, *, face: Annotated[int, Ge(1)] | None = None) -> Lips:
    """Extract a stabilized 64x48 mouth crop, 12 lip points and a confidence for each frame.

    Frames with no face repeat an adjacent crop, with confidence 0. A video that already is a mouth
    crop is only rescaled.

    face: which face to track, counted from the left. By default, the one whose lips move most.
    """
    crops = np.zeros((len(video), MOUTH_REGION.height, MOUTH_REGION.width), np.uint8)
    confidence = np.zeros(len(video), np.float32)
    selector = FaceSelector(face)
    for chunk in _iterate_chunks(FrameQueue(video), selector):
        mouth_pose = locate_mouth(chunk.face_patches, chunk.correction)
        crops[chunk.frames] = [crop_mouth(patch, mouth_pose) for patch in chunk.face_patches]
        confidence[chunk.frames] = chunk.confidences

    if face in (None, 1) and is_mouth_crop(video, confidence > 0):
        cropped_face = convert_to_face(video, CASCADE_BOX_SCALE)
        crops, confidence = np.array(cropped_face.mouth.frames), cropped_face.confidence.values
    is_tracked = confidence > 0
    if face and face > 1 and not is_tracked.any():
        note(f"there is no face number {face}")
    report_gaps(is_tracked, video)
    fill_gaps(crops, is_tracked, video)
    return Lips(
        Video(crops, video.rate, video.start),
        Features(track_lip_points(crops), video.rate, video.start),
        Features(confidence, video.rate, video.start),
        selector.face_number,
    )


def _iterate_chunks(frames: FrameQueue, selector: FaceSelector) -> Iterator[_TrackChunk]:
    """Alternate between detecting a face and tracking it until it is lost."""
    previous_pose: Array | None = None
    failed_search_count = 0
    while frames:
        start_index = frames.index
        (frame,) = frames.peek(1)
        is_thorough = failed_search_count % THOROUGH_SEARCH_INTERVAL_FRAMES == 0
        pose = selector.select_pose(detect_main_faces(frame, is_thorough), previous_pose, frames)
        if pose is not None:
            face_track = CascadeTrack(ImagePyramid(frame), pose)
            for results in batched(_run_track(face_track, frames), CHUNK_FRAMES, strict=False):
                patches, confidences = map(np.array, zip(*results, strict=True))
                chunk_frames = slice(frames.index - len(results), frames.index)
                yield _TrackChunk(chunk_frames, patches, confidences, face_track.correction)
                previous_pose = face_track.pose

        if frames.index > start_index:
            failed_search_count = 0
        else:
            failed_search_count += 1
            frames.advance()


def _run_track(face_track: CascadeTrack, frames: FrameQueue) -> Iterator[tuple[Array, float]]:
    """Consume frames until the face is lost, and yield each one's face patch and confidence."""
    while frames:
        pyramid = ImagePyramid(frames.peek(1)[0])
        confidence = face_track.update(pyramid)
        if not confidence:
            return
        frames.advance()
        yield pyramid.extract(FACE_REGION, face_track.pose), confidence
