"""Divide the speech of one chunk into clusters that each hold one speaker."""

import numpy as np
import scipy

from avflow import Array, Features

from ..common.mouths import LIP_FRAME_RATE
from .assignment import (
    FACELESS_LOG_ODDS,
    align_embeddings,
    assign_sources,
    compute_movement_scores,
    compute_offset_scores,
    compute_overlap_weight,
)
from .clusters import Cluster, merge_clusters
from .evidence import Evidence
from .speaker_embeddings import normalize_vectors

MAX_INITIAL_CLUSTERS = 12
SECONDS_PER_INITIAL_CLUSTER = 3.0
MAX_INITIAL_WINDOWS = 600
# Within a chunk, only clusters that exceed the recording's threshold by this much are merged.
THRESHOLD_MARGIN = 0.15
RESEGMENTATION_ITERATIONS = 2
# A separated source is distorted, so its embedding counts less than non-overlapped speech's.
ROLE_WEIGHTS = np.array([0.5, 0.5, 1.0])
MIN_CLUSTER_SECONDS = 0.4
# The lips split a cluster, if they assign this much of it to each of two speakers.
MIN_SPLIT_SECONDS = 0.6


def cluster_chunk(
    evidence: Evidence, embeddings: Features, threshold: float, speaker_count: int | None = None
) -> tuple[list[Cluster], Array]:
    """Return clusters with times from the start of the chunk, and their `measure_overlaps`.

    A speaker may have several clusters. `threshold` and `speaker_count` are as for `sync.cast`.
    """
    frame_embeddings = align_embeddings(evidence, embeddings)
    speech_weights = evidence.compute_role_weights() * frame_embeddings.any(axis=2)
    frame_seconds = ROLE_WEIGHTS[:, None] * speech_weights / LIP_FRAME_RATE
    overlap = compute_overlap_weight(evidence)

    def summarize(roles: Array, lips: Array) -> Cluster:
        seconds = roles * frame_seconds
        embedding_sum = np.tensordot(seconds.astype(np.float32), frame_embeddings)
        start_index = np.searchsorted(seconds.sum(axis=0).cumsum(), MIN_CLUSTER_SECONDS)
        return Cluster(embedding_sum, seconds.sum(), start_index / LIP_FRAME_RATE, lips)

    def list_speakers(roles: Array) -> list[Array]:
        is_long = np.tensordot(frame_seconds, roles) >= MIN_CLUSTER_SECONDS
        return [roles[..., index] for index in np.flatnonzero(is_long)]

    def measure_overlaps(speakers: list[Array]) -> Array:
        roles = np.reshape(speakers, (-1, *frame_seconds.shape))
        seconds = (roles[:, 0] * overlap * frame_seconds[:2].max(axis=0)) @ roles[:, 1].T
        return seconds + seconds.T

    initial_seconds = np.array([overlap, overlap, 1 - overlap]) * frame_seconds
    if initial_seconds.sum() < MIN_CLUSTER_SECONDS:
        return [], np.zeros((0, 0))
    centroids = _initialize_centroids(frame_embeddings, initial_seconds)
    for _ in range(RESEGMENTATION_ITERATIONS):
        roles = assign_sources(evidence, frame_embeddings, centroids, [None] * len(centroids))
        speakers = list_speakers(roles)
        if not speakers:
            return [], np.zeros((0, 0))
        clusters = merge_clusters(
            [summarize(speaker, np.zeros((4, 0))) for speaker in speakers],
            measure_overlaps(speakers),
            threshold + THRESHOLD_MARGIN,
            min_count=(speaker_count or 0) + 1,
        )
        centroids = normalize_vectors(np.array([cluster.embedding_sum for cluster in clusters]))
    roles = assign_sources(evidence, frame_embeddings, centroids, [None] * len(centroids))

    speaking = _detect_speaking_faces(evidence, frame_embeddings)
    parts = [
        part
        for speaker in list_speakers(roles)
        for part in _split_by_lips(speaker, speaking, speech_weights)
    ]
    clusters = [summarize(part, _measure_lips(part, speaking, evidence)) for part in parts]
    return clusters, measure_overlaps(parts)


def _initialize_centroids(frame_embeddings: Array, frame_seconds: Array) -> Array:
    """Return centroids (clusters, size), by Ward's clustering of evenly spaced frames of speech."""
    cumulative_seconds = frame_seconds.ravel().cumsum()
    times = np.linspace(0, cumulative_seconds[-1], MAX_INITIAL_WINDOWS + 2)[1:-1]
    indices = np.searchsorted(cumulative_seconds, times)
    points = normalize_vectors(frame_embeddings[np.unravel_index(indices, frame_seconds.shape)])
    count = min(MAX_INITIAL_CLUSTERS, 2 + int(cumulative_seconds[-1] / SECONDS_PER_INITIAL_CLUSTER))
    hierarchy = scipy.cluster.hierarchy
    labels = hierarchy.fcluster(hierarchy.ward(points), count, "maxclust")
    return normalize_vectors((np.unique(labels)[:, None] == labels) @ points)


def _detect_speaking_faces(evidence: Evidence, embeddings: Array) -> Array:
    """Return the probability (3, time, faces) that a face produces a role's audio, by its lips."""
    face_count = len(evidence.seen)
    centroids = np.zeros((face_count + 1, embeddings.shape[2]))
    first, second, both = assign_sources(
        evidence, embeddings, centroids, [*range(face_count), None]
    )
    is_first_stronger = (evidence.loudness[0] > evidence.loudness[1])[:, None]
    speaking = np.array([first, second, np.where(is_first_stronger, first, second)]) + both
    return speaking[..., :-1] * evidence.seen.T


def _split_by_lips(roles: Array, speaking: Array, speech_weights: Array) -> list[Array]:
    """Divide one cluster's `roles` (3, time) among its faces and its off-screen speech."""
    probabilities = np.dstack([speaking, 1 - speaking.sum(axis=2)])
    seconds = np.tensordot(roles * speech_weights, probabilities) / LIP_FRAME_RATE
    probabilities = probabilities[..., seconds >= MIN_SPLIT_SECONDS]
    if probabilities.shape[2] < 2:
        return [roles]
    labels = probabilities.argmax(axis=2)
    return [roles * (labels == label) for label in np.unique(labels)]


def _measure_lips(roles: Array, speaking: Array, evidence: Evidence) -> Array:
    """Return `Cluster.lips` for a cluster's `roles` (3, time)."""
    weights = roles * evidence.compute_role_weights()
    is_other_face = speaking.sum(axis=2, keepdims=True) - speaking
    silent = np.where(evidence.seen.T, 1 - speaking, is_other_face)
    synchrony = [compute_offset_scores(roles, log_ratios).max() for log_ratios in evidence.lips]
    movement_scores = compute_movement_scores(evidence) - FACELESS_LOG_ODDS * evidence.seen
    return np.array(
        [
            np.tensordot(weights, speaking) / LIP_FRAME_RATE,
            np.tensordot(weights, silent) / LIP_FRAME_RATE,
            synchrony,
            movement_scores @ weights.sum(axis=0),
        ]
    )
