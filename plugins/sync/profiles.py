"""Estimate a recording's speakers from its clusters, and find them in a chunk."""

from collections.abc import Mapping, Sequence

import numpy as np

from avflow import Array, Features

from .assignment import align_embeddings, assign_sources
from .clusters import Cluster, match_faces, merge_clusters
from .evidence import Evidence
from .speaker_embeddings import normalize_vectors

DEFAULT_THRESHOLD = 0.72
# A speaker who is never seen needs this much speech, plus this fraction of all speech up to a
# limit. A smaller cluster is more often laughter, or a separation error.
MIN_SPEAKER_SECONDS = 0.7
MIN_SPEECH_FRACTION, MAX_REQUIRED_SECONDS = 0.01, 5.0
# The HMM's cost grows with the square of the speakers, so a chunk considers only the likeliest.
MAX_OFF_SCREEN_SPEAKERS = 12


def estimate_centroids(
    clusters: Sequence[Cluster],
    overlaps: Array,
    shape: tuple[int, int],
    threshold: float,
    speaker_count: int | None = None,
) -> Array:
    """Return the embedding of each face's voice, or 0, followed by those of the other voices.

    Args:
        clusters: Those of all chunks, with a column of `lips` for each face.
        overlaps: As for `merge_clusters`.
        shape: The face count, and the size of an embedding.
        threshold, speaker_count: As for `sync.cast`.
    """
    total_seconds = sum(cluster.seconds for cluster in clusters)
    min_seconds = MIN_SPEAKER_SECONDS + MIN_SPEECH_FRACTION * total_seconds
    min_seconds = min(min_seconds, MAX_REQUIRED_SECONDS)
    voices = merge_clusters(clusters, overlaps, threshold)
    if speaker_count:
        voices = _select_voices(clusters, overlaps, voices, speaker_count, min_seconds)
        min_seconds = 0
    elif voices:
        min_seconds = min(min_seconds, max(voice.seconds for voice in voices))

    voice_by_face = match_faces(voices)
    face_sums = np.zeros(shape)
    for face_index, voice_index in voice_by_face.items():
        face_sums[face_index] = voices[voice_index].embedding_sum
    unseen = [
        voice
        for index, voice in enumerate(voices)
        if index not in voice_by_face.values() and voice.seconds >= min_seconds
    ]
    unseen.sort(key=lambda voice: voice.start)
    return normalize_vectors(np.vstack([face_sums, *(voice.embedding_sum for voice in unseen)]))


def _select_voices(
    clusters: Sequence[Cluster],
    overlaps: Array,
    voices: list[Cluster],
    speaker_count: int,
    min_seconds: float,
) -> list[Cluster]:
    """Return `speaker_count` voices, from `voices` or else from fewer merges of `clusters`."""

    def list_long(candidates: list[Cluster]) -> list[Cluster]:
        return [voice for voice in candidates if voice.seconds >= min_seconds]

    while len(list_long(voices)) < speaker_count and len(voices) < len(clusters):
        voices = merge_clusters(clusters, overlaps, -np.inf, len(voices) + 1)
    long_voices = list_long(voices)
    if len(long_voices) > speaker_count:
        no_overlaps = np.zeros((len(long_voices), len(long_voices)))
        return merge_clusters(long_voices, no_overlaps, -np.inf, speaker_count)
    return sorted(voices, key=lambda voice: -voice.seconds)[:speaker_count]


def compute_source_posteriors(
    evidence: Evidence, embeddings: Features, centroids: Array, face_indices: Mapping[int, int]
) -> Array:
    """Return the probability (2, time, speakers) that each speaker produces each source.

    The remainder is that of an unknown speaker.

    Args:
        centroids: The result of `estimate_centroids`.
        face_indices: For each speaker who is visible in this chunk, their face in `evidence`.
    """
    # The mean over a speaker's best second tells whether they are in this chunk.
    similarities = np.sort(embeddings.values[:, 2] @ centroids.T, axis=0)
    presence = similarities[-round(embeddings.rate) - 1 :].mean(axis=0)
    off_screen = [
        index
        for index in np.argsort(-presence).tolist()
        if centroids[index].any() and index not in face_indices
    ]
    candidates = [*face_indices, *off_screen[:MAX_OFF_SCREEN_SPEAKERS]]
    roles = assign_sources(
        evidence,
        align_embeddings(evidence, embeddings),
        np.pad(centroids[candidates], ((0, 1), (0, 0))),
        [*map(face_indices.get, candidates), None],
    )
    posteriors = np.zeros((2, roles.shape[1], len(centroids)))
    posteriors[..., candidates] = (roles[:2] + roles[2])[..., :-1]
    return posteriors
