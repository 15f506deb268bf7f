"""A smoothed viseme bigram, counted from transcripts and from CMUdict."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Gt, Interval

from avflow import Array, Bigram, Labels, Many, Requires, node

from ..common.lexicon import load_cmudict
from ..common.viseme_maps import JEFFERS_MAP_PATH, read_viseme_map

PairCounts = Counter[tuple[str, str]]


def count_dictionary_pairs(phone_to_viseme: dict[str, str]) -> PairCounts:
    """Count the viseme pairs within CMUdict's words, with silence at both ends of each word."""
    phone_counts: PairCounts = Counter()
    for variants in load_cmudict().values():
        for pronunciation in variants:
            phone_counts.update(pairwise(["sil", *pronunciation.lower().split(), "sil"]))
    viseme_counts: PairCounts = Counter()
    for (first, second), count in phone_counts.items():
        if first in phone_to_viseme and second in phone_to_viseme:
            viseme_counts[phone_to_viseme[first], phone_to_viseme[second]] += count
    return viseme_counts


def _estimate_joint(pair_counts: PairCounts, names: list[str], smoothing: float) -> Array:
    """Return joint probabilities (names, names) with additive smoothing and a zero diagonal."""
    counts = np.array([[pair_counts[row, column] + smoothing for column in names] for row in names])
    np.fill_diagonal(counts, 0)
    return counts / counts.sum()


@node(stage="lm")
@dataclass(frozen=True)
class bigram:
    """Give the joint probability of each pair of different, consecutive visemes."""

    model: Bigram

    @classmethod
    def fit(
        cls,
        labels: Many[Labels],
        *,
        dictionary: Annotated[float, Interval(ge=0, le=1), Requires("avflow[align]")] = 0.1,
        smoothing: Annotated[float, Gt(0)] = 0.5,
        table: Path = JEFFERS_MAP_PATH,
    ) -> bigram:
        """Interpolate the bigram of the training labels with that of CMUdict.

        Args:
            labels: Each utterance's visemes.
            dictionary: The weight of CMUdict's bigram. The paper uses 1, but a dictionary has no
                pairs across words. A weight above 0 needs the `align` extra.
            smoothing: The constant that is added to every count.
            table: The map from CMUdict's phones to visemes.
        """
        corpus_counts: PairCounts = Counter()
        for utterance_labels in labels:
            corpus_counts.update(pairwise(segment.label for segment in utterance_labels.merged()))
        dictionary_counts: PairCounts = Counter()
        if dictionary:
            dictionary_counts = count_dictionary_pairs(read_viseme_map(table))

        names = sorted({name for pair in (*corpus_counts, *dictionary_counts) for name in pair})
        corpus_joint = _estimate_joint(corpus_counts, names, smoothing)
        dictionary_joint = _estimate_joint(dictionary_counts, names, smoothing)
        joint = (1 - dictionary) * corpus_joint + dictionary * dictionary_joint
        return cls(Bigram(tuple(names), joint))

    def __call__(self) -> Bigram:
        return self.model


@node(stage="lm")
def uniform() -> Bigram:
    """Make every pair of visemes equally probable, as the baseline for a language model."""
    return Bigram((), np.zeros((0, 0)))
