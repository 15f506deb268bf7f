"""The face tracker nodes: track every face, and cluster the tracks into people across cuts."""

import numpy as np

from avflow import Array, Face, Faces, Features, Gallery, Pretrained, Video, node

from ..common.poses import compute_scale, estimate_pose
from ..common.regions import RegionRecorder
from .detectors import BuiltInDetector, FaceDetector, YuNetDetector, poses_overlap
from .embeddings import normalize_vector
from .gaps import report_gaps
from .landmark_track import LandmarkTrack
from .mouth import MOUTH_REGION
from .multi_track import RECOVERY_TIMEOUT_FRAMES, track_all_faces
from .precropped import convert_to_face, is_mouth_crop

# Faces that are found within this many frames in one shot are numbered from the left.
SIMULTANEOUS_FRAMES = 50
MIN_PERSON_FRAMES = 12
# A person with a lower mean face probability goes into `Faces.doubtful`.
MIN_FACE_PROBABILITY = 0.7
# A still image's mouth varies over time by less than this fraction of its contrast.
MIN_MOUTH_VARIATION = 0.1

YUNET = Pretrained("opencv/face_detection_yunet")
YUNET_FILE_NAME = "face_detection_yunet_2023mar.onnx"

# One person's tracks, in temporal order.
type PersonTracks = list[LandmarkTrack]


@node(stage="face_tracker", longest=6 * 3600)
def faces(video: Video, *, keep_regions: bool = False) -> Faces:
    """Extract each person's landmarks and stabilized 64x48 mouth crop. It needs no download.

    keep_regions: also store the pixels around each mouth, from which `prepare.mouth` crops.
    """
    return _track_people(video, BuiltInDetector(), keep_regions)


@node(stage="face_tracker", longest=6 * 3600)
def yunet(video: Video, *, model: Pretrained = YUNET, keep_regions: bool = False) -> Faces:
    """Like `lips.faces`, with YuNet as the face and landmark detector.

    model: its name on the hub, or an ONNX file.
    keep_regions: as for `lips.faces`.
    """
    path = model.path(YUNET_FILE_NAME)
    detector = YuNetDetector(path / YUNET_FILE_NAME if path.is_dir() else path)
    return _track_people(video, detector, keep_regions)


def _track_people(video: Video, detector: FaceDetector, keep_regions: bool) -> Faces:
    recorder = RegionRecorder() if keep_regions else None
    all_tracks, cut_indices = track_all_faces(video, detector, recorder)
    confident_faces, low_confidence_faces = [], []
    is_tracked = np.zeros(len(video), bool)
    for tracks in _cluster_tracks(all_tracks, cut_indices):
        probabilities = np.concatenate([track.probabilities for track in tracks])
        if len(probabilities) < min(MIN_PERSON_FRAMES, len(video)) or _is_still_image(tracks):
            continue
        face = _build_face(tracks, video)
        if probabilities.mean() > MIN_FACE_PROBABILITY:
            confident_faces.append(face)
            is_tracked |= face.confidence.values > 0
        else:
            low_confidence_faces.append(face)
    if is_mouth_crop(video, is_tracked):
        face = convert_to_face(video)
        if face.confidence.values.any():
            report_gaps(face.confidence.values > 0, video)
            return Faces([face])
    report_gaps(is_tracked, video)
    cut_times = [video.start + index / video.rate for index in cut_indices]
    regions = recorder.build_regions() if recorder else None
    return Faces(confident_faces, low_confidence_faces, cut_times, regions)


def _cluster_tracks(tracks: list[LandmarkTrack], cut_indices: list[int]) -> list[PersonTracks]:
    """Group `tracks`, which are sorted by start index, into people in order of appearance."""
    gallery = Gallery()
    people: dict[int, PersonTracks] = {}
    for track in tracks:
        concurrent, nearby = [], []
        for person_index, person_tracks in people.items():
            if person_tracks[-1].end_index > track.start_index:
                concurrent.append(person_index)
            elif _is_continuation(track, person_tracks[-1], cut_indices):
                nearby.append(person_index)
        person_index = gallery.assign_index(_average_embeddings([track]), concurrent, nearby)
        people.setdefault(person_index, []).append(track)

    appearance_indices = _compute_appearance_indices(tracks, cut_indices)

    def get_sort_key(person_tracks: PersonTracks) -> tuple[int, float]:
        first_track = person_tracks[0]
        mouth_x = first_track.landmarks[0][3, 0]
        return appearance_indices[first_track], mouth_x

    return sorted(people.values(), key=get_sort_key)


def _compute_appearance_indices(
    tracks: list[LandmarkTrack], cut_indices: list[int]
) -> dict[LandmarkTrack, int]:
    """Map each track to the earliest start index among those that appear together with it."""
    shot_indices = np.searchsorted(cut_indices, [track.start_index for track in tracks], "right")
    appearance_indices = {}
    group_shot, group_start = -1, 0
    for shot_index, track in zip(shot_indices.tolist(), tracks, strict=True):
        if shot_index != group_shot or track.start_index - group_start > SIMULTANEOUS_FRAMES:
            group_shot, group_start = shot_index, track.start_index
        appearance_indices[track] = group_start
    return appearance_indices


def _is_continuation(track: LandmarkTrack, earlier: LandmarkTrack, cut_indices: list[int]) -> bool:
    """Return whether `track` starts where `earlier` was recently lost, within the same shot."""
    if track.start_index - earlier.end_index >= RECOVERY_TIMEOUT_FRAMES:
        return False
    if any(earlier.end_index <= cut <= track.start_index for cut in cut_indices):
        return False
    return poses_overlap(estimate_pose(track.landmarks[0]), estimate_pose(earlier.landmarks[-1]))


def _average_embeddings(tracks: PersonTracks) -> Array:
    embeddings = [embedding for track in tracks for embedding in track.embeddings]
    return normalize_vector(np.mean(embeddings, axis=0))


def _is_still_image(tracks: PersonTracks) -> bool:
    """Return whether the mouth never changes, as in a portrait or a badge."""
    for track in tracks:
        stride = max(1, len(track.crops) // 40)
        crops = np.array(track.crops[::stride], np.float32)
        contrast = crops.std(axis=(1, 2)).mean() + 1e-3
        if crops.std(axis=0).mean() / contrast > MIN_MOUTH_VARIATION:
            return False
    return True


def _build_face(tracks: PersonTracks, video: Video) -> Face:
    """Join one person's tracks into arrays with a row for each frame of `video`."""
    frame_count, frame_side = len(video), max(video.size)
    crops = np.zeros((frame_count, MOUTH_REGION.height, MOUTH_REGION.width), np.uint8)
    probabilities = np.zeros(frame_count, np.float32)
    landmarks = np.zeros((frame_count, 4, 2), np.float32)
    boxes = np.zeros((frame_count, 3), np.float32)
    for track in tracks:
        frames = slice(track.start_index, track.end_index)
        crops[frames] = track.crops
        probabilities[frames] = track.probabilities
        landmarks[frames] = (np.array(track.landmarks) + 0.5) * frame_side / track.frame_side - 0.5
        poses = map(estimate_pose, landmarks[frames])
        boxes[frames] = [(*pose[:2, 2], compute_scale(pose)) for pose in poses]
        if track.start_index:
            # The discontinuity at the start of a track must not count as lip movement.
            probabilities[track.start_index] = 0
    confidence = Features(probabilities, video.rate, video.start)
    return Face(
        mouth=Video(crops, video.rate, video.start),
        confidence=confidence,
        box=confidence.with_values(boxes / frame_side),
        look=_average_embeddings(tracks),
        points=confidence.with_values(landmarks),
    )
