"""A frame classifier that is a multilayer perceptron on a window of frames."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Interval

from avflow import Array, Features, Labels, Many, node

from ..common.filters import stack_frames
from ..common.perceptron import BATCH_SIZE, Perceptron
from ..common.projection import Projection
from ..common.training import (
    check_frame_rate,
    encode_labels,
    flatten_frames,
    sample_clips,
    subsample_steady_frames,
)

MAX_TRAINING_FRAMES = 200_000
# A context-dependent class with fewer frames backs off to its label's context-independent class.
MIN_FRAMES_PER_CLASS = 30


@node(stage="unary", context=2)
@dataclass(frozen=True)
class network:
    """Estimate label probabilities (time, labels) with a perceptron on a window of frames."""

    names: tuple[str, ...]
    rate: float
    """The frame rate of the training features."""
    projection: Projection
    scale: float
    """The standard deviation of the projected training frames."""
    perceptron: Perceptron
    owners: Array
    """(classes,): the label index of each of the perceptron's context-dependent classes."""

    @classmethod
    def fit(
        cls,
        features: Many[Features],
        labels: Many[Labels],
        *,
        rng: np.random.Generator,
        context: Annotated[int, Ge(0)] = 5,
        dimensions: Annotated[int, Ge(1)] = 64,
        hidden: tuple[Annotated[int, Ge(1)], ...] = (384, 384),
        passes: Annotated[int, Ge(1)] = 12,
        dropout: Annotated[float, Interval(ge=0, lt=1)] = 0.2,
        noise: Annotated[float, Ge(0)] = 0.5,
    ) -> network:
        """Train on up to 200,000 frames, with context-dependent classes like triphones.

        Args:
            features: Each utterance's features (time, size).
            labels: Each utterance's reference labels.
            context: The number of frames that are stacked on either side.
            dimensions: The LDA's output size.
            hidden: The size of each hidden layer.
            passes: The number of epochs.
            dropout: The probability that a hidden unit is dropped.
            noise: The standard deviation of the input noise, relative to that of the inputs.
        """
        clips = sample_clips(rng, features, labels, MAX_TRAINING_FRAMES)
        names, label_indices = encode_labels(clips)
        class_labels, classes = _assign_context_classes(label_indices)
        clip_frames = [frames for frames, _ in clips]
        clip_classes = np.split(classes, np.cumsum([len(frames) for frames in clip_frames[:-1]]))
        class_clips = list(zip(clip_frames, clip_classes, strict=True))
        projection = Projection.fit(class_clips, context, dimensions)

        inputs = np.concatenate([projection(frames) for frames in clip_frames])
        input_size = inputs.shape[1]
        scale = float(inputs.std()) + 1e-12
        training_rows = np.flatnonzero(subsample_steady_frames(rng, label_indices))

        def sample_batch(batch_size: int) -> tuple[Array, Array]:
            rows = rng.choice(training_rows, batch_size)
            input_noise = noise * rng.standard_normal((batch_size, input_size), np.float32)
            return inputs[rows] / scale + input_noise, classes[rows]

        layer_sizes = [input_size, *hidden, len(class_labels)]
        step_count = 100 + passes * len(training_rows) // BATCH_SIZE
        perceptron = Perceptron.fit(rng, layer_sizes, sample_batch, step_count, dropout)
        return cls(names, features[0].rate, projection, scale, perceptron, class_labels)

    def __call__(self, features: Features) -> Features:
        check_frame_rate(features, self.rate)
        inputs = self.projection(flatten_frames(features)) / self.scale
        class_probabilities = np.exp(self.perceptron(inputs))
        class_to_label = np.eye(len(self.names))[self.owners]
        probabilities = class_probabilities @ class_to_label
        return features.with_values(probabilities.astype(np.float32), self.names)


def _assign_context_classes(label_indices: Array) -> tuple[Array, Array]:
    """Classify each frame by the labels of the previous, the current and the next segment.

    Returns:
        Each class's label index (classes,), and each frame's class index (time,).
    """
    is_segment_start = np.diff(label_indices, prepend=-1) != 0
    segment_trigrams = stack_frames(label_indices[is_segment_start, None], 1)
    trigrams = segment_trigrams[np.cumsum(is_segment_start) - 1]
    _, classes, frame_counts = np.unique(trigrams, axis=0, return_inverse=True, return_counts=True)
    is_rare = frame_counts[classes] < MIN_FRAMES_PER_CLASS
    trigrams[is_rare, ::2] = -1
    class_trigrams, classes = np.unique(trigrams, axis=0, return_inverse=True)
    return class_trigrams[:, 1], classes
