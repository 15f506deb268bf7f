"""A boundary detector, a language model and a decoder."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.stats import rankdata

from avflow import Bigram, Decoding, Features, Labels, Many, node


@node(stage="boundary")
def largest_changes(features: Features, *, power: float = 3.0) -> Features:
    """Rank the frames by the magnitude of their change features, as boundary probabilities."""
    magnitudes = np.abs(features.values).reshape(len(features), -1).sum(axis=1)
    return features.with_values((rankdata(magnitudes) / (len(magnitudes) + 1)) ** power)


@node(stage="lm")
@dataclass(frozen=True)
class add_one:
    """A bigram with Laplace smoothing."""

    model: Bigram

    @classmethod
    def fit(cls, labels: Many[Labels]) -> add_one:
        counts: Counter[tuple[str, str]] = Counter()
        for utterance_labels in labels:
            counts.update(pairwise(segment.label for segment in utterance_labels.merged()))
        names = sorted({name for pair in counts for name in pair})
        joint = np.array(
            [[counts[first, second] + 1 for second in names] for first in names], float
        )
        return cls(Bigram(tuple(names), joint / joint.sum()))

    def __call__(self) -> Bigram:
        return self.model


@node(stage="decoder", context=1)
def smoothed(scores: Features, *, frames: float = 0.7) -> Decoding:
    """Choose each frame's most probable label, after Gaussian smoothing over time.

    frames: the Gaussian's standard deviation.
    """
    posteriors = gaussian_filter1d(scores.values, frames, axis=0)
    frame_labels = [scores.names[index] for index in posteriors.argmax(axis=1)]
    labels = Labels.from_frames(frame_labels, scores.rate, scores.start)
    return Decoding(labels, scores.with_values(posteriors, scores.names))
