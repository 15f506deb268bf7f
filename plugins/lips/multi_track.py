"""Start, update and end the tracks of all faces in a video."""

import math

import cv2

from avflow import Array, Video

from ..common.poses import ImagePyramid, estimate_pose, make_similarity
from ..common.regions import RegionRecorder
from .detectors import FaceDetector, poses_overlap
from .landmark_track import LandmarkTrack
from .shots import CutDetector

MAX_FRAME_SIDE = 1280
# Search intervals in frames, while some face is tracked and while none is.
QUICK_SEARCH_INTERVAL, IDLE_QUICK_SEARCH_INTERVAL = 25, 5
THOROUGH_SEARCH_INTERVAL, IDLE_THOROUGH_SEARCH_INTERVAL = 500, 50
# These frames of each shot are also searched thoroughly, since one search may miss a face.
THOROUGH_SEARCH_FRAMES = (0, 100)
# A lost face is searched for at its last position, at this interval and for this long.
RECOVERY_INTERVAL_FRAMES = 3
RECOVERY_TIMEOUT_FRAMES = 50
# A lost face's region is recorded for this long, since a clip continues across a short dropout.
RECORDED_DROPOUT_FRAMES = 7
# Two tracks whose centers are within this fraction of their summed widths are duplicates.
DUPLICATE_DISTANCE = 0.25


def track_all_faces(
    video: Video, detector: FaceDetector, recorder: RegionRecorder | None = None
) -> tuple[list[LandmarkTrack], list[int]]:
    """Return the finished tracks by start index, and the index of each frame that follows a cut.

    Args:
        recorder: Receives each face's region of each frame, at the video's full resolution.
    """
    finished: list[LandmarkTrack] = []
    active: list[LandmarkTrack] = []
    recently_lost: list[LandmarkTrack] = []
    cut_indices: list[int] = []
    cut_detector = CutDetector()
    # Downscaling by an integer factor is the fastest.
    source_side = max(video.size)
    frame_side = source_side // math.ceil(source_side / MAX_FRAME_SIDE)
    frame_to_source = make_similarity(0, 0, source_side / frame_side)
    for index, source_frame in enumerate(video.stream(None if recorder else frame_side)):
        frame = _limit_side(source_frame, frame_side)
        pyramid = ImagePyramid(frame)
        if cut_detector.update(frame):
            cut_indices.append(index)
            active, lost = [], active
        else:
            active, lost = _update_tracks(active, pyramid)
        for track in lost:
            track.finish()
        finished += lost
        recently_lost = [
            track
            for track in recently_lost + lost
            if index - track.end_index < RECOVERY_TIMEOUT_FRAMES
        ]

        index_in_shot = index - cut_indices[-1] if cut_indices else index
        if lost or index_in_shot % RECOVERY_INTERVAL_FRAMES == 0:
            last_poses = [estimate_pose(track.landmarks[-1]) for track in reversed(recently_lost)]
            _start_tracks(active, last_poses, detector, index, pyramid)

        quick_interval = QUICK_SEARCH_INTERVAL if active else IDLE_QUICK_SEARCH_INTERVAL
        thorough_interval = THOROUGH_SEARCH_INTERVAL if active else IDLE_THOROUGH_SEARCH_INTERVAL
        is_thorough = (
            index_in_shot in THOROUGH_SEARCH_FRAMES or index_in_shot % thorough_interval == 0
        )
        if is_thorough or index_in_shot % quick_interval == 0:
            candidates = detector.detect_faces(frame, [track.pose for track in active], is_thorough)
            _start_tracks(active, candidates, detector, index, pyramid)

        if recorder:
            for track in active + recently_lost:
                if index - track.end_index < RECORDED_DROPOUT_FRAMES:
                    recorder.add_region(index, source_frame, frame_to_source @ track.pose)

    for track in active:
        track.finish()
    return sorted(finished + active, key=lambda track: track.start_index), cut_indices


def _limit_side(frame: Array, max_side: int) -> Array:
    scale = max_side / max(frame.shape)
    if scale >= 1:
        return frame
    return cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _update_tracks(
    tracks: list[LandmarkTrack], pyramid: ImagePyramid
) -> tuple[list[LandmarkTrack], list[LandmarkTrack]]:
    """Return the tracks that continue into this frame, and those that are lost or duplicates."""
    active: list[LandmarkTrack] = []
    lost = []
    for track in tracks:
        if track.update(pyramid) and not _is_duplicate(track, active):
            active.append(track)
        else:
            lost.append(track)
    return active, lost


def _start_tracks(
    active: list[LandmarkTrack],
    candidate_poses: list[Array],
    detector: FaceDetector,
    frame_index: int,
    pyramid: ImagePyramid,
) -> None:
    """Append to `active` a track for each candidate that is a face, and is not yet tracked."""
    for pose in candidate_poses:
        if any(poses_overlap(pose, track.pose) for track in active):
            continue
        track = LandmarkTrack.from_candidate(detector, frame_index, pyramid, pose)
        if track and not _is_duplicate(track, active):
            active.append(track)


def _is_duplicate(track: LandmarkTrack, others: list[LandmarkTrack]) -> bool:
    return any(poses_overlap(track.pose, other.pose, DUPLICATE_DISTANCE) for other in others)
