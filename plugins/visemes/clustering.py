"""Learn a phone-to-viseme map from the confusions of a visual phone classifier."""

from dataclasses import dataclass
from string import ascii_uppercase
from typing import Annotated

import numpy as np
from annotated_types import Interval

from avflow import SILENCES, Array, Features, Labels, Many, node

SILENCE_VISEME = "S"
VISEME_NAMES = ascii_uppercase.replace(SILENCE_VISEME, "")


@node
@dataclass(frozen=True)
class learnt:
    """Convert phones to visemes, with a map that merges visually similar phones."""

    viseme_of: dict[str, str]
    """The phone-to-viseme map."""

    @classmethod
    def fit(
        cls,
        phones: Many[Labels],
        scores: Many[Features],
        *,
        visemes: Annotated[int, Interval(ge=2, le=len(VISEME_NAMES))] = 11,
    ) -> learnt:
        """Cluster the phones agglomeratively, by their confusion matrix.

        Args:
            phones: Each utterance's phone alignment.
            scores: A phone classifier's posteriors (time, phones), on held-out utterances.
            visemes: The number of clusters, without silence.
        """
        names = [name for name in scores[0].names if name not in SILENCES]
        confusions = np.zeros((len(names), len(names)))
        for alignment, posteriors in zip(phones, scores, strict=True):
            one_hot = alignment.at(posteriors.times)[:, None] == np.array(names)
            name_matches = np.array(posteriors.names)[:, None] == np.array(names)
            confusions += one_hot.T @ (posteriors.values @ name_matches)
        confusions += confusions.T + 1e-3
        clusters = _cluster_phones(confusions, visemes)
        return cls({name: VISEME_NAMES[index] for name, index in zip(names, clusters, strict=True)})

    def __call__(self, phones: Labels) -> Labels:
        phone_to_viseme = self.viseme_of | dict.fromkeys(SILENCES, SILENCE_VISEME)
        # A phone that did not occur in training is rare, and maps to the first viseme.
        segments = [
            phone._replace(label=phone_to_viseme.get(phone.label, VISEME_NAMES[0]))
            for phone in phones
        ]
        return Labels(segments, silence=SILENCE_VISEME).merged()


def _cluster_phones(confusions: Array, cluster_count: int) -> Array:
    """Return each phone's cluster index, from symmetric `confusions` (phones, phones).

    Each step merges the two clusters that have the most confusions relative to their sizes.
    """
    membership = np.eye(len(confusions))
    while len(membership) > cluster_count:
        cluster_confusions = membership @ confusions @ membership.T
        sizes = cluster_confusions.sum(axis=1)
        similarities = np.triu(cluster_confusions / np.outer(sizes, sizes), 1)
        first, second = np.unravel_index(similarities.argmax(), similarities.shape)
        membership[first] += membership[second]
        membership = np.delete(membership, second, axis=0)
    return membership.argmax(axis=0)
