"""Estimate the audio-video offset of a recording, from all its speaking faces together."""

import numpy as np

from avflow import Array

from ..common.mouths import LIP_FRAME_RATE
from .correlation import OFFSETS

# The estimate for a synchronized recording depends on the speaker by this many frames.
TOLERANCE_FRAMES = 1
# A single short sentence can match the lips well at a wrong offset.
MIN_SPEECH_SECONDS = 3.5
# The log-likelihood ratio by which an offset must exceed every alternative. This is the
# smallest value that gave no false correction on the train and dev recordings.
MIN_MARGIN = 30.0


def estimate_offsets(evidence: Array, weights: Array) -> list[float]:
    """Return, for each face, the delay of the audio in seconds that should be corrected.

    All faces share one offset. It is 0 unless the pooled evidence excludes both synchrony and
    every other offset. A face whose own evidence favors synchrony is not corrected, since the
    shots of an edited recording can have different offsets.

    Args:
        evidence: (faces, frames, OFFSETS) log-likelihood ratios that a face produces the audio.
        weights: (faces, frames) probabilities that a face is visible and speaking.
    """
    uncorrected = [0.0] * len(evidence)
    if weights.max(axis=0, initial=0).sum() < MIN_SPEECH_SECONDS * LIP_FRAME_RATE:
        return uncorrected

    face_scores = np.einsum("fto,ft->fo", evidence, weights)
    scores = face_scores.sum(axis=0)
    best_index = int(scores.argmax())
    offset_frames = int(OFFSETS[best_index])
    if abs(offset_frames) <= TOLERANCE_FRAMES:
        return uncorrected

    is_synchronized = np.abs(OFFSETS) <= TOLERANCE_FRAMES
    is_alternative = is_synchronized | (np.abs(OFFSETS - offset_frames) > TOLERANCE_FRAMES)
    # A log-likelihood ratio of 0 is the alternative that the audio belongs to no visible face.
    alternative_score = max(scores[is_alternative].max(), 0.0)
    if scores[best_index] - alternative_score < MIN_MARGIN:
        return uncorrected

    synchronized_scores = face_scores[:, is_synchronized].max(axis=1)
    is_excluded = synchronized_scores - face_scores[:, best_index] >= MIN_MARGIN
    return np.where(is_excluded, 0.0, offset_frames / LIP_FRAME_RATE).tolist()
