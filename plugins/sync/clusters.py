"""Agglomerative clustering of speech by voice, with the lips as a second cue."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from avflow import Array, Seconds

from .speaker_embeddings import normalize_vectors

# Half of the variance of an embedding of this much speech is noise.
HALF_RELIABILITY_SECONDS = 1.5
# The change of a similarity where the lips assign both clusters to one face, or only one of them.
LIP_AGREEMENT_BONUS, LIP_DISAGREEMENT_PENALTY = 0.5, 0.3
# The same where one cluster always speaks at once with the other. Leakage makes them similar.
OVERLAP_PENALTY = 0.6
# Lip evidence from this much speech has half its effect.
HALF_LIP_EVIDENCE_SECONDS = 1.0
# The rows of `Cluster.lips`.
SPEAKING_SECONDS, SILENT_SECONDS, SYNCHRONY_SCORE, MOVEMENT_SCORE = range(4)
# The synchrony score of a face's own voice is about 0.8 times its movement score, and that of
# another voice about 0.1 times. Across this range, the lips go from rejecting it to confirming it.
SYNCHRONY_RATIO_RANGE = (0.1, 0.35)
# The ratio starts from this much of both scores. To deny a face its voice takes more evidence than
# to withhold the bonus, since the synchrony of a few seconds is noisy.
CONFIRMATION_PRIOR_SCORE, REJECTION_PRIOR_SCORE = 2.0, 10.0
# Lips move for many reasons, so among voices that a face may have, synchrony decides.
MOVEMENT_RANKING_WEIGHT = 0.25


@dataclass(frozen=True, eq=False)
class Cluster:
    """The sufficient statistics of some speech of one speaker. They add up across chunks.

    Attributes:
        embedding_sum: (size,): the embeddings' integral over time.
        seconds: The duration of the speech.
        start: The time of its first word, on a timeline that orders all clusters.
        lips: (4, faces): the seconds in which the lips say that each face is the speaker, and that
            it is not; and the log odds from the synchrony, and from the amount of movement.
    """

    embedding_sum: Array
    seconds: Seconds
    start: Seconds
    lips: Array

    def merge(self, other: Cluster) -> Cluster:
        return Cluster(
            self.embedding_sum + other.embedding_sum,
            self.seconds + other.seconds,
            min(self.start, other.start),
            self.lips + other.lips,
        )

    def reindex_faces(self, face_indices: Sequence[int], face_count: int) -> Cluster:
        """Move the first columns of `lips` to `face_indices`, and drop the others."""
        lips = np.zeros((len(self.lips), face_count))
        lips[SILENT_SECONDS] = self.lips[SPEAKING_SECONDS].sum()
        lips[:, face_indices] = self.lips[:, : len(face_indices)]
        return replace(self, lips=lips)


def merge_clusters(
    clusters: Sequence[Cluster], overlaps: Array, threshold: float, min_count: int = 1
) -> list[Cluster]:
    """Merge the most similar pair, until none reaches `threshold` or `min_count` clusters remain.

    Args:
        overlaps: (clusters, clusters): the seconds for which each pair speaks at once.
    """
    if not clusters:
        return []
    clusters, overlaps = list(clusters), overlaps.copy()
    seconds = np.array([cluster.seconds for cluster in clusters])
    descriptions = map(_describe_cluster, clusters)
    voices, votes, confirmations = map(np.array, zip(*descriptions, strict=True))
    is_active = np.ones(len(clusters), bool)

    def compute_similarities(index: int) -> Array:
        agreement = (confirmations * confirmations[index]).max(axis=1, initial=0)
        disagreement = -(votes * votes[index]).min(axis=1, initial=0)
        row = voices @ voices[index]
        row += LIP_AGREEMENT_BONUS * agreement - LIP_DISAGREEMENT_PENALTY * disagreement
        row -= OVERLAP_PENALTY * overlaps[index] / np.minimum(seconds, seconds[index])
        row[~is_active] = row[index] = -np.inf
        return row

    similarities = np.array([compute_similarities(index) for index in range(len(clusters))])
    while is_active.sum() > min_count:
        kept, removed = divmod(int(similarities.argmax()), len(clusters))
        if similarities[kept, removed] < threshold:
            break
        clusters[kept] = clusters[kept].merge(clusters[removed])
        voices[kept], votes[kept], confirmations[kept] = _describe_cluster(clusters[kept])
        seconds[kept] += seconds[removed]
        overlaps[kept] = overlaps[:, kept] = overlaps[kept] + overlaps[removed]
        is_active[removed] = False
        similarities[removed] = similarities[:, removed] = -np.inf
        similarities[kept] = similarities[:, kept] = compute_similarities(kept)
    return [clusters[index] for index in np.flatnonzero(is_active)]


def _describe_cluster(cluster: Cluster) -> tuple[Array, Array, Array]:
    """Return its embedding (size,), and two weights (faces,) that each face is its speaker's.

    Noise lowers the cosine similarity of short clusters. The embedding's length corrects for that.
    The first weight is from -1 to 1. The second is from 0 to 1, and requires synchrony too.
    """
    reliability = cluster.seconds / (cluster.seconds + HALF_RELIABILITY_SECONDS)
    speaking, silent = cluster.lips[[SPEAKING_SECONDS, SILENT_SECONDS]]
    votes = (speaking - silent) / (speaking + silent + HALF_LIP_EVIDENCE_SECONDS)
    confirmations = votes.clip(0) * _compute_synchrony_weights(cluster, CONFIRMATION_PRIOR_SCORE)
    return normalize_vectors(cluster.embedding_sum) / np.sqrt(reliability), votes, confirmations


def _compute_synchrony_weights(cluster: Cluster, prior_score: float) -> Array:
    """Return a weight (faces,), which is 0 if a face's lips move out of step with the voice."""
    synchrony, movement = cluster.lips[[SYNCHRONY_SCORE, MOVEMENT_SCORE]]
    ratios = (synchrony + prior_score) / (movement.clip(0) + prior_score)
    return np.interp(ratios, SYNCHRONY_RATIO_RANGE, (0, 1))


def match_faces(clusters: Sequence[Cluster]) -> dict[int, int]:
    """Return the index of each face's cluster, for the faces that have one. None is shared."""
    if not clusters or not clusters[0].lips.size:
        return {}
    synchrony = np.array([cluster.lips[SYNCHRONY_SCORE] for cluster in clusters]).T
    movement = np.array([cluster.lips[MOVEMENT_SCORE] for cluster in clusters]).T
    weights = [_compute_synchrony_weights(cluster, REJECTION_PRIOR_SCORE) for cluster in clusters]
    is_plausible = (synchrony + movement > 0) & (np.transpose(weights) > 0)
    scores = synchrony + np.minimum(movement, MOVEMENT_RANKING_WEIGHT * movement)
    # A plausible pair with a negative score is still better than no pair.
    gains = is_plausible * np.logaddexp(0, scores.clip(-20))
    pairs = zip(*scipy.optimize.linear_sum_assignment(gains, maximize=True), strict=True)
    return {int(face): int(cluster) for face, cluster in pairs if is_plausible[face, cluster]}
