"""The probability that each source is an interfering speaker rather than a target speaker."""

import numpy as np

from avflow import Array, Features

from ..common.filters import compute_moving_mean, compute_moving_sum, dilate_mask
from ..common.mouths import LIP_FRAME_RATE
from .activity import FIRST, SECOND, FaceActivity
from .chunk_clusters import cluster_chunk
from .evidence import Evidence
from .leakage import LEAKAGE_RANGE
from .profiles import DEFAULT_THRESHOLD, compute_source_posteriors, estimate_centroids

# A source below this fraction of the local speech power is inaudible.
MIN_AUDIBLE_POWER_FRACTION = 0.01
# Across this range of overlap with the target, a source goes from taking turns to interfering.
OVERLAP_RANGE = (0.2, 0.35)
OVERLAP_WINDOW_FRAMES = 4 * LIP_FRAME_RATE + 1
# Speech that is further than this from the target's is non-overlapped, and is kept.
MAX_TARGET_DISTANCE_FRAMES = LIP_FRAME_RATE
# Mean lip movement: certainly still, ambiguous, and certainly moving.
STILL_MOVEMENT, AMBIGUOUS_MOVEMENT, CLEAR_MOVEMENT = 0.12, 0.22, 0.32
MOVEMENT_WINDOW_FRAMES = 2 * LIP_FRAME_RATE + 1
# This bridges short tracking dropouts.
VISIBILITY_WINDOW_FRAMES = 9
MIN_TARGET_SPEECH_FRAMES = LIP_FRAME_RATE / 5


def detect_audible_sources(evidence: Evidence) -> Array:
    """Return whether each source is audible in each frame: (2, time)."""
    total_power = evidence.loudness.sum(axis=0, dtype=float)
    local_power = compute_moving_mean(total_power, OVERLAP_WINDOW_FRAMES)
    return evidence.loudness > MIN_AUDIBLE_POWER_FRACTION * local_power


def detect_off_screen_sources(evidence: Evidence, activities: list[FaceActivity]) -> Array:
    """Return the probability (2, time) that a source is off screen and the other one is visible.

    Args:
        activities: One for each face of `evidence`.
    """
    face_count, frame_count = evidence.seen.shape
    speaking = np.zeros((face_count, 2, frame_count))
    moving = np.zeros((face_count, frame_count))
    for face_index, activity in enumerate(activities):
        not_still, moving[face_index] = _classify_movement(evidence.movement[face_index])
        is_visible = dilate_mask(evidence.seen[face_index], VISIBILITY_WINDOW_FRAMES)
        source_posteriors = activity.state_posteriors[:, [FIRST, SECOND]].T
        speaking[face_index] = source_posteriors * is_visible * not_still

    off_screen = np.zeros((2, frame_count))
    for interferer, target in ((FIRST, SECOND), (SECOND, FIRST)):
        is_target_face = speaking[:, target].argmax(axis=0) == np.arange(face_count)[:, None]
        # Any other face whose lips move may be this source's speaker, however poor its synchrony.
        on_screen = np.where(is_target_face, 0, np.maximum(speaking[:, interferer], moving))
        off_screen[interferer] = speaking[:, target].max(axis=0) * (1 - on_screen.max(axis=0))
    return off_screen


def compute_interference_weight(evidence: Evidence, off_screen: Array) -> Array:
    """Return a weight (time,) that is 1 where two distinct speakers overlap, and otherwise 0.

    Args:
        off_screen: The result of `detect_off_screen_sources`.
    """
    overlap_weight = _compute_overlap_weight(evidence, off_screen.argmax(axis=0))
    return overlap_weight * np.interp(evidence.copied, LEAKAGE_RANGE, (1, 0))


def _compute_overlap_weight(evidence: Evidence, interferer_indices: Array) -> Array:
    """Return a weight (time,) from 0 where the sources take turns, to 1 where they overlap.

    Args:
        interferer_indices: (time,): the interfering source, which may differ in each frame.
    """
    target_indices = 1 - interferer_indices
    is_audible = detect_audible_sources(evidence)
    is_interferer_audible = np.choose(interferer_indices, is_audible)
    is_target_audible = np.choose(target_indices, is_audible)
    is_overlapped = is_interferer_audible & is_target_audible
    overlapped_count = compute_moving_sum(is_overlapped, OVERLAP_WINDOW_FRAMES)
    interferer_count = compute_moving_sum(is_interferer_audible, OVERLAP_WINDOW_FRAMES)
    overlap_fraction = overlapped_count / (interferer_count + 5)

    target_power = np.choose(target_indices, evidence.loudness)
    interferer_power = np.choose(interferer_indices, evidence.loudness)
    is_target_prominent = is_target_audible & (target_power > 0.25 * interferer_power)
    is_target_speaking = compute_moving_sum(is_target_prominent, 5) >= 3
    is_near_target = dilate_mask(is_target_speaking, 2 * MAX_TARGET_DISTANCE_FRAMES + 1)
    return np.interp(overlap_fraction, OVERLAP_RANGE, (0, 1)) * is_near_target


def detect_other_speakers(evidence: Evidence, embeddings: Features, face_index: int) -> Array:
    """Return the probability (2, time) that a source does not belong to one target face.

    Args:
        embeddings: The result of the stage `speaker_embedder`.
        face_index: The target's index in `evidence`, or -1 if the target is not in this chunk.
    """
    face_count = len(evidence.seen)
    clusters, overlaps = cluster_chunk(evidence, embeddings, DEFAULT_THRESHOLD)
    shape = (face_count, embeddings.values.shape[2])
    centroids = estimate_centroids(clusters, overlaps, shape, DEFAULT_THRESHOLD)
    face_indices = {index: index for index in range(face_count)}
    posteriors = compute_source_posteriors(evidence, embeddings, centroids, face_indices)
    unknown_posteriors = 1 - posteriors[..., :face_count].sum(axis=2)
    if face_index < 0:
        return 1 - unknown_posteriors

    # If the target's voice is not known, any unseen speaker may be the target, if its lips move.
    is_visible = dilate_mask(evidence.seen[face_index], VISIBILITY_WINDOW_FRAMES)
    _, moving = _classify_movement(evidence.movement[face_index])
    unknown_is_target = np.where(is_visible, moving, 1) * (not centroids[face_index].any())
    target_posteriors = posteriors[..., face_index] + unknown_posteriors * unknown_is_target
    speech_frames = ((target_posteriors > 0.5) * evidence.compute_speech_weights()).sum()
    if speech_frames <= MIN_TARGET_SPEECH_FRAMES:
        return np.ones_like(target_posteriors)
    return 1 - target_posteriors


def _classify_movement(movement: Array) -> tuple[Array, Array]:
    """Return two weights (time,) in [0, 1]: that the lips are not still, and that they move."""
    mean_movement = compute_moving_mean(movement, MOVEMENT_WINDOW_FRAMES)
    not_still = np.interp(mean_movement, (STILL_MOVEMENT, AMBIGUOUS_MOVEMENT), (0, 1))
    moving = np.interp(mean_movement, (AMBIGUOUS_MOVEMENT, CLEAR_MOVEMENT), (0, 1))
    return not_still, moving
