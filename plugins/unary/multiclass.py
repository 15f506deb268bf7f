"""The unary potential: a multi-class SVM (equation 3) with Platt's sigmoids (equation 4)."""

import warnings
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import scipy
from annotated_types import Ge, Gt

from avflow import Array, Features, Labels, Many, node

from ..common.calibration import fit_platt_sigmoid, split_calibration_clips
from ..common.projection import Projection
from ..common.training import (
    Clip,
    check_frame_rate,
    encode_labels,
    flatten_frames,
    sample_clips,
    subsample_steady_frames,
)
from .kernel_map import Landmarks

MAX_TRAINING_FRAMES = 60_000


@node(stage="unary", context=2)
@dataclass(frozen=True)
class svm:
    """Estimate label probabilities (time, labels) with a Crammer-Singer SVM."""

    names: tuple[str, ...]
    rate: float
    """The frame rate of the training features."""
    projection: Projection | None
    landmarks: Landmarks | None
    weights: Array
    """(size, labels)"""
    biases: Array
    sigmoids: Array
    """(labels, 2): Platt's A and B."""

    @classmethod
    def fit(
        cls,
        features: Many[Features],
        labels: Many[Labels],
        *,
        rng: np.random.Generator,
        C: Annotated[float, Gt(0)] = 1.0,
        context: Annotated[int, Ge(0)] = 5,
        dimensions: Annotated[int, Ge(0)] = 48,
        landmarks: Annotated[int, Ge(0)] = 1000,
        gamma: Annotated[float, Gt(0)] = 2.0,
    ) -> svm:
        """Train on up to 60,000 frames. One clip in eight is held out to fit the sigmoids.

        Args:
            features: Each utterance's features (time, size).
            labels: Each utterance's reference labels.
            C: The SVM's penalty on margin violations.
            context: The number of frames that are stacked on either side.
            dimensions: The LDA's output size. With 0, there is no stacking and no LDA.
            landmarks: The size of the RBF kernel's Nyström map. With 0, the SVM is linear.
            gamma: The RBF kernel's coefficient, times the total variance of its inputs.
        """
        clips = sample_clips(rng, features, labels, MAX_TRAINING_FRAMES)
        training_clips, calibration_clips = split_calibration_clips(clips)
        clip_inputs = [frames for frames, _ in training_clips]
        projection = None
        if dimensions:
            projection = Projection.fit(training_clips, context, dimensions)
            clip_inputs = [projection(frames) for frames in clip_inputs]
        names, label_indices = encode_labels(training_clips)
        is_sampled = subsample_steady_frames(rng, label_indices)
        inputs = np.concatenate(clip_inputs)[is_sampled]
        label_indices = label_indices[is_sampled]

        kernel_map = None
        if landmarks:
            points = rng.choice(inputs, min(landmarks, len(inputs)), replace=False)
            kernel_map = Landmarks(points, gamma / float(inputs.var(axis=0).sum() + 1e-12))
            whitening = kernel_map.compute_whitening()
            inputs = kernel_map(inputs) @ whitening
        weights, biases = _fit_crammer_singer(inputs, label_indices, len(names), C)
        if landmarks:
            weights = whitening @ weights

        model = cls(names, features[0].rate, projection, kernel_map, weights, biases, np.empty(0))
        return replace(model, sigmoids=model._fit_sigmoids(calibration_clips))

    def _fit_sigmoids(self, clips: list[Clip]) -> Array:
        """Return Platt's A and B (labels, 2), each label against the rest."""
        scores = np.concatenate([self.compute_scores(frames) for frames, _ in clips])
        frame_labels = np.concatenate([labels for _, labels in clips])
        sigmoids = [
            fit_platt_sigmoid(scores[:, index], frame_labels == name)
            for index, name in enumerate(self.names)
        ]
        return np.array(sigmoids)

    def compute_scores(self, frames: Array) -> Array:
        """Return the decision values (time, labels) of `frames` (time, size)."""
        if self.projection is not None:
            frames = self.projection(frames)
        if self.landmarks is not None:
            frames = self.landmarks(frames)
        return frames @ self.weights + self.biases

    def __call__(self, features: Features) -> Features:
        check_frame_rate(features, self.rate)
        scores = self.compute_scores(flatten_frames(features))
        slopes, offsets = self.sigmoids.T
        log_probabilities = scipy.special.log_expit(-(slopes * scores + offsets))
        probabilities = scipy.special.softmax(log_probabilities, axis=1)
        return features.with_values(probabilities.astype(np.float32), self.names)


def _fit_crammer_singer(
    inputs: Array, label_indices: Array, label_count: int, C: float
) -> tuple[Array, Array]:
    """Solve equation 3, and return the weights (size, labels) and the biases (labels,)."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        classifier = LinearSVC(C=C, multi_class="crammer_singer", tol=0.1, random_state=0)
        classifier.fit(inputs, label_indices)
    weights, biases = classifier.coef_.T, classifier.intercept_
    if label_count == 2:
        # For two labels, scikit-learn stores only the difference of their parameters.
        weights = weights * [-0.5, 0.5]
        biases = biases * [-0.5, 0.5]
    return weights.astype(np.float32), biases.astype(np.float32)
