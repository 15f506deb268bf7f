"""Derive visemes from word-model states, which carry the task's vocabulary and grammar."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from avflow import Array, Decoding, Features, Labels, Many, node


@node
@dataclass(frozen=True)
class from_states:
    """Decode visemes from HMM state posteriors, with each state's distribution over visemes."""

    states: tuple[str, ...]
    names: tuple[str, ...]
    """The viseme names."""
    shares: Array
    """(states, visemes): the probability of each viseme, given the state."""

    @classmethod
    def fit(cls, states: Many[Labels], labels: Many[Labels]) -> from_states:
        """Count how often each state and each viseme occur in the same 10 ms frame.

        Args:
            states: State alignments, from `hmm.align`.
            labels: The same utterances' visemes.
        """
        pair_counts: Counter[tuple[str, str]] = Counter()
        for alignment, viseme_labels in zip(states, labels, strict=True):
            times = np.arange(0.005, alignment.end, 0.01)
            frame_states = alignment.at(times).tolist()
            frame_visemes = viseme_labels.at(times).tolist()
            pair_counts.update(zip(frame_states, frame_visemes, strict=True))
        state_names = tuple(sorted({state for state, _ in pair_counts}))
        viseme_names = tuple(sorted({viseme for _, viseme in pair_counts}))
        rows = [[pair_counts[state, viseme] for viseme in viseme_names] for state in state_names]
        counts = np.array(rows) + 0.01
        return cls(state_names, viseme_names, counts / counts.sum(axis=1, keepdims=True))

    def __call__(
        self,
        posteriors: Features,
        scores: Features | None = None,
        *,
        weight: Annotated[float, Ge(0)] = 0.4,
    ) -> Decoding:
        """Take each frame's most probable viseme.

        Args:
            posteriors: (time, states): state posteriors.
            scores: (time, visemes): a unary scorer's probabilities, to multiply the result by.
            weight: The exponent of `scores`.
        """
        state_posteriors = posteriors.values @ _match_names(posteriors.names, self.states)
        probabilities = state_posteriors @ self.shares + 1e-9
        if scores is not None:
            frame_scores = scores.at(posteriors.times) @ _match_names(scores.names, self.names)
            probabilities *= (frame_scores + 1e-3) ** weight
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        frame_labels = [self.names[index] for index in probabilities.argmax(axis=1)]
        labels = Labels.from_frames(frame_labels, posteriors.rate, posteriors.start)
        viseme_posteriors = posteriors.with_values(probabilities.astype(np.float32), self.names)
        return Decoding(labels, viseme_posteriors)


def _match_names(source_names: tuple[str, ...], target_names: tuple[str, ...]) -> Array:
    """Return the matrix (source, target) that reorders columns from one set of names to another."""
    return np.array(source_names)[:, None] == np.array(target_names)
