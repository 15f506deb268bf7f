"""State scorers that train on another model's alignment, and so share its topology."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Interval

from avflow import Array, Features, Gaussians, Labels, Many, StateMixtures, node

from ..common.hmm_decoding import build_state_scores, find_silence_states
from ..common.mixtures import train_from_alignment
from ..common.perceptron import Perceptron
from ..common.training import flatten_frames, limit_utterances, sample_clips

MAX_TRAINING_FRAMES = 600_000
# The fraction of silence frames that the network trains on.
SILENCE_SAMPLING_RATE = 0.15


def _sample_aligned_frames(
    rng: np.random.Generator, features: Many[Features], labels: Many[Labels]
) -> tuple[Array, tuple[str, ...], Array]:
    """Return frames (time, size), the sorted state names, and each frame's state index."""
    clips = sample_clips(rng, features, labels, MAX_TRAINING_FRAMES)
    frames = np.concatenate([clip_frames for clip_frames, _ in clips])
    frame_labels = np.concatenate([clip_labels for _, clip_labels in clips])
    names, states = np.unique(frame_labels, return_inverse=True)
    return frames, tuple(names.tolist()), states


@node(stage="state_scorer", context=0)
@dataclass(frozen=True)
class gmm(StateMixtures):
    """Compute log-likelihoods (time, states) with a diagonal Gaussian mixture for each state."""

    names: tuple[str, ...]
    gaussians: Gaussians

    @classmethod
    def fit(
        cls,
        features: Many[Features],
        labels: Many[Labels],
        *,
        rng: np.random.Generator,
        components: Annotated[int, Ge(1)] = 4,
        rounds: Annotated[int, Ge(1)] = 4,
    ) -> gmm:
        """Train on up to 600,000 frames.

        Args:
            features: Each utterance's features (time, size).
            labels: State alignments, from `hmm.align`.
            components: The maximum number of Gaussians in a state's mixture.
            rounds: The EM iterations at each mixture size.
        """
        frames, names, states = _sample_aligned_frames(rng, features, labels)
        return cls(names, train_from_alignment(frames, states, len(names), components, rounds))

    def __call__(self, features: Features, confidence: Features | None = None) -> Features:
        scores = self.gaussians.compute_log_likelihoods(flatten_frames(features))
        return build_state_scores(features, scores, self.names, confidence)


@node(stage="state_scorer", context=0)
@dataclass(frozen=True)
class network:
    """Compute log-likelihood ratios (time, states) with a perceptron on single frames."""

    names: tuple[str, ...]
    mean: Array
    scale: float
    """The standard deviation of the training frames, pooled over all features."""
    perceptron: Perceptron
    log_priors: Array

    @classmethod
    def fit(
        cls,
        features: Many[Features],
        labels: Many[Labels],
        *,
        rng: np.random.Generator,
        hidden: tuple[Annotated[int, Ge(1)], ...] = (384, 384),
        steps: Annotated[int, Ge(1)] = 3000,
        dropout: Annotated[float, Interval(ge=0, lt=1)] = 0.1,
        noise: Annotated[float, Ge(0)] = 0.3,
        max_utterances: Annotated[int, Ge(1)] | None = None,
    ) -> network:
        """Train on up to 600,000 frames.

        Args:
            features: Each utterance's features (time, size). All columns should have one scale.
            labels: State alignments, from `hmm.align`.
            hidden: The size of each hidden layer.
            steps: The number of training batches.
            dropout: The probability that a hidden unit is dropped.
            noise: The standard deviation of the input noise, relative to that of the features.
            max_utterances: Train on a fixed subset of this size, as for a learning curve.
        """
        features = limit_utterances(features, max_utterances)
        labels = limit_utterances(labels, max_utterances)
        frames, names, states = _sample_aligned_frames(rng, features, labels)
        mean = frames.mean(axis=0)
        scale = float((frames - mean).std()) + 1e-12
        is_speech = ~find_silence_states(names)[states]
        training_rows = np.flatnonzero(
            is_speech | (rng.random(len(states)) < SILENCE_SAMPLING_RATE)
        )

        def sample_batch(batch_size: int) -> tuple[Array, Array]:
            rows = rng.choice(training_rows, batch_size)
            input_noise = noise * rng.standard_normal((batch_size, len(mean)), np.float32)
            return (frames[rows] - mean) / scale + input_noise, states[rows]

        layer_sizes = [len(mean), *hidden, len(names)]
        perceptron = Perceptron.fit(rng, layer_sizes, sample_batch, steps, dropout)
        state_counts = np.bincount(states[training_rows], minlength=len(names)) + 1
        return cls(names, mean, scale, perceptron, np.log(state_counts / state_counts.sum()))

    def __call__(self, features: Features, confidence: Features | None = None) -> Features:
        inputs = (flatten_frames(features) - self.mean) / self.scale
        scores = self.perceptron(inputs) - self.log_priors
        return build_state_scores(features, scores, self.names, confidence)
