"""Assign each of two sources to a speaker, frame by frame.

A speaker has one of three roles: they produce the first source, the second, or both.
"""

from collections.abc import Sequence

import numpy as np

from avflow import Array, Audio, Features, Voices

from ..common.filters import compute_moving_mean
from ..common.mouths import LIP_FRAME_RATE, compute_lip_frame_times
from .activity import LOG_RATIO_SCALE, OFFSET_LOG_PRIOR, infer_activity
from .evidence import Evidence
from .pair_hmm import compute_pair_posteriors

FRAMES_PER_STEP = 2
# Per step: a source permutation that the separator does not report, a change of speaker, and the
# additional probability of a change during a pause.
PERMUTATION_PROBABILITY = 0.01
CHANGE_PROBABILITY = 0.001
PAUSE_CHANGE_PROBABILITY = 0.04
# The log odds of a frame of speech, per unit of cosine similarity to a speaker's embedding.
SIMILARITY_SCALE = 1.2
# The similarity that stands for a speaker without an embedding.
UNKNOWN_SIMILARITY = 0.2
# Log odds per frame of speech, of a speaker without an embedding: if no face is theirs, and if
# their face is not visible.
FACELESS_LOG_ODDS = -0.08
INVISIBLE_LOG_ODDS = -0.12
# Log odds per frame of speech, as a piecewise linear function of lip movement.
MOVEMENT_KNOTS = (0.08, 0.25, 0.6)
MOVEMENT_LOG_ODDS = (-0.8, 0.0, 0.2)
# Across this range of power ratios, the weaker source goes from residue to a speaker of its own.
RESIDUE_POWER_RANGE = (0.01, 0.04)
# Log odds per frame that two active sources are one speaker, as a function of their leakage.
LEAKAGE_KNOTS, ONE_SPEAKER_LOG_ODDS = (0.25, 0.7), (-0.5, 0.3)
# A visible face without an embedding scores this much less than the most similar voice: if that
# voice's face is visible too, so that the lips can decide, and if it is not.
VOICELESS_FACE_PENALTIES = (0.05, 0.4)
OFFSET_ITERATIONS = 2


def align_embeddings(evidence: Evidence, embeddings: Features) -> Array:
    """Return each role's embedding (3, time, size) in the frames of `evidence`.

    The embedding of two speakers' sum resembles a third speaker's, so where the sources are
    distinct, their mean replaces it.
    """
    frame_times = compute_lip_frame_times(embeddings.start, len(evidence.swaps))
    values = embeddings.at(frame_times).swapaxes(0, 1)
    source_weights = evidence.compute_speech_weights() + 1e-6
    source_weights /= source_weights.sum(axis=0)
    source_mean = (source_weights[..., None] * values[:2]).sum(axis=0)
    values[2] += compute_overlap_weight(evidence)[:, None] * (source_mean - values[2])
    return values


def assign_sources(
    evidence: Evidence, embeddings: Array, centroids: Array, face_indices: Sequence[int | None]
) -> Array:
    """Return the probability (3, time, speakers) that each speaker has each role.

    Args:
        embeddings: The result of `align_embeddings`.
        centroids: Each speaker's embedding (speakers, size), which is 0 if it is unknown.
        face_indices: Each speaker's face in `evidence`, if any.
    """
    role_weights = evidence.compute_role_weights()
    audio_scores = _compute_audio_scores(evidence, embeddings, centroids, face_indices)
    audio_scores *= np.array([*role_weights[:2], role_weights[:2].sum(axis=0)])[..., None]
    one_speaker_scores = np.interp(_discount_leakage(evidence), LEAKAGE_KNOTS, ONE_SPEAKER_LOG_ODDS)
    audio_scores[2] += (one_speaker_scores * role_weights[:2].min(axis=0))[:, None]
    movement_scores = compute_movement_scores(evidence)
    _, frame_count, speaker_count = audio_scores.shape

    step_starts = np.arange(0, frame_count, FRAMES_PER_STEP)
    reported_permutations = np.maximum.reduceat(evidence.swaps, step_starts)
    permutations = np.minimum(PERMUTATION_PROBABILITY + reported_permutations / 2, 0.5)
    pause_weights = 1 - np.maximum.reduceat(role_weights[:2], step_starts, axis=1)
    changes = CHANGE_PROBABILITY + PAUSE_CHANGE_PROBABILITY * pause_weights

    faces = {speaker: face for speaker, face in enumerate(face_indices) if face is not None}
    offset_posteriors = {}
    for speaker, face in faces.items():
        activity = infer_activity(evidence.lips[face, 0], evidence.lips[face, 1], evidence.swaps)
        offset_posteriors[speaker] = activity.offset_posteriors
    is_same_speaker = np.eye(speaker_count, dtype=bool)
    for _ in range(OFFSET_ITERATIONS if faces else 1):
        role_scores = audio_scores.copy()
        for speaker, face in faces.items():
            sync_scores = LOG_RATIO_SCALE * evidence.lips[face] @ offset_posteriors[speaker]
            role_scores[..., speaker] += sync_scores + role_weights * movement_scores[face]
        first, second, both = np.add.reduceat(role_scores, step_starts, axis=1)
        scores = np.where(is_same_speaker, both[:, None], first[:, :, None] + second[:, None])

        pairs = compute_pair_posteriors(scores, permutations, changes)
        distinct_pairs = pairs * ~is_same_speaker
        roles = np.array(
            [distinct_pairs.sum(axis=2), distinct_pairs.sum(axis=1), pairs[:, is_same_speaker]]
        )
        roles = roles.repeat(FRAMES_PER_STEP, axis=1)[:, :frame_count]
        for speaker, face in faces.items():
            offset_scores = compute_offset_scores(roles[..., speaker], evidence.lips[face])
            weights = np.exp(offset_scores - offset_scores.max())
            offset_posteriors[speaker] = weights / weights.sum()
    return _merge_residue(roles, evidence)


def _compute_audio_scores(
    evidence: Evidence, embeddings: Array, centroids: Array, face_indices: Sequence[int | None]
) -> Array:
    """Return each role's log odds (3, time, speakers) for a frame of speech."""
    similarities = embeddings @ centroids.T.astype(np.float32)
    scores = SIMILARITY_SCALE * (similarities.astype(float) - UNKNOWN_SIMILARITY)
    is_visible = np.zeros(scores.shape[1:], bool)
    for speaker, face in enumerate(face_indices):
        if face is not None:
            is_visible[:, speaker] = evidence.seen[face]
    penalties = np.where(is_visible, *VOICELESS_FACE_PENALTIES)
    voiceless_scores = (scores - penalties).max(axis=2).clip(0)
    for speaker in np.flatnonzero(~centroids.any(axis=1)).tolist():
        scores[..., speaker] = np.where(
            is_visible[:, speaker], voiceless_scores, INVISIBLE_LOG_ODDS
        )
        if face_indices[speaker] is None:
            scores[..., speaker] = FACELESS_LOG_ODDS
    return scores


def compute_movement_scores(evidence: Evidence) -> Array:
    """Return the log odds (faces, time) that each face speaks, given only its lip movement."""
    scores = np.zeros(evidence.seen.shape)
    for face_index, is_visible in enumerate(evidence.seen):
        visible_fraction = compute_moving_mean(is_visible.astype(np.float32), 5)
        movement = compute_moving_mean(evidence.movement[face_index], 5) / (visible_fraction + 1e-6)
        scores[face_index] = is_visible * np.interp(movement, MOVEMENT_KNOTS, MOVEMENT_LOG_ODDS)
    return scores


def compute_offset_scores(role_posteriors: Array, log_ratios: Array) -> Array:
    """Return one face's log odds (OFFSETS,), from its roles (3, time) and its `Evidence.lips`."""
    return LOG_RATIO_SCALE * np.einsum("rt,rto->o", role_posteriors, log_ratios) + OFFSET_LOG_PRIOR


def compute_overlap_weight(evidence: Evidence) -> Array:
    """Return a weight (time,) that is 1 where the sources appear to be two speakers."""
    distinct_weight = np.interp(_discount_leakage(evidence), LEAKAGE_KNOTS, (1, 0))
    return distinct_weight * (1 - _compute_residue_weight(_smooth_powers(evidence)))


def _discount_leakage(evidence: Evidence) -> Array:
    """Return the leakage (time,), or 0 where two faces speak and so the separation has failed."""
    is_moving = compute_movement_scores(evidence) > 0
    has_two_speakers = (is_moving.sum(axis=0) > 1).astype(float)
    return evidence.copied * (compute_moving_mean(has_two_speakers, 2 * LIP_FRAME_RATE + 1) < 0.5)


def _smooth_powers(evidence: Evidence) -> Array:
    return compute_moving_mean(evidence.compute_balanced_powers().T, 13).T


def _compute_residue_weight(powers: Array) -> Array:
    return np.interp(powers.min(axis=0) / (powers.max(axis=0) + 1e-30), RESIDUE_POWER_RANGE, (1, 0))


def _merge_residue(roles: Array, evidence: Evidence) -> Array:
    """Give both sources to the stronger one's speaker, where the weaker is only residue."""
    powers = _smooth_powers(evidence)
    merge_weight = _compute_residue_weight(powers)[:, None]
    stronger_posteriors = roles[powers.argmax(axis=0), np.arange(powers.shape[1])]
    return np.array(
        [*(roles[:2] * (1 - merge_weight)), roles[2] + merge_weight * stronger_posteriors]
    )


def mix_sources(voices: Voices, gains: Array) -> Audio:
    """Sum both sources, weighted by `gains` (2, time) at `LIP_FRAME_RATE`."""
    sample_times = voices.first.times
    frame_times = compute_lip_frame_times(voices.first.start, gains.shape[1])
    first = np.interp(sample_times, frame_times, gains[0]) * voices.first.samples
    second = np.interp(sample_times, frame_times, gains[1]) * voices.second.samples
    return Audio(first + second, voices.first.rate, voices.first.start)
