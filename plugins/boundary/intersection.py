"""Boundary activation (equation 5): an SVM with the histogram intersection kernel."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import scipy
from annotated_types import Ge, Gt, Interval

from avflow import Array, Features, Labels, Many, node

from ..common.calibration import fit_platt_sigmoid, split_calibration_clips
from ..common.chains import PAPER_SLOPE
from ..common.training import Clip, flatten_frames, sample_clips

MAX_TRAINING_FRAMES = 60_000


def compute_intersection_kernel(left: Array, right: Array) -> Array:
    """Return the Gram matrix (m, n) of `left` (m, size) and `right` (n, size)."""
    gram = np.zeros((len(left), len(right)))
    for left_column, right_column in zip(left.T, right.T, strict=True):
        gram += np.minimum.outer(left_column, right_column)
    return gram


def _collect_examples(clips: list[Clip]) -> tuple[Array, Array]:
    """Return every frame but each clip's first, and whether its label differs from the previous."""
    frames = np.concatenate([clip_frames[1:] for clip_frames, _ in clips])
    is_boundary = np.concatenate([labels[1:] != labels[:-1] for _, labels in clips])
    return frames, is_boundary


def _sample_balanced_rows(rng: np.random.Generator, is_boundary: Array, max_count: int) -> Array:
    """Return up to `max_count` random row indices, half of which are boundaries."""
    negative_rows = rng.permutation(np.flatnonzero(~is_boundary))
    positive_rows = rng.permutation(np.flatnonzero(is_boundary))
    class_size = min(max_count // 2, len(negative_rows), len(positive_rows))
    if class_size == 0:
        raise ValueError(
            "training needs frames with and without a change of label, "
            f"got {len(positive_rows)} with and {len(negative_rows)} without"
        )
    return np.concatenate([negative_rows[:class_size], positive_rows[:class_size]])


@node(stage="boundary", context=0)
@dataclass(frozen=True)
class svm:
    """Estimate the probability (time,) that each frame's label differs from the previous frame's.

    The kernel is additive, so the decision function is a sum of one piecewise-linear function of
    each feature. Prediction is an exact table lookup, for any number of support vectors.
    """

    knots: Array
    """(size, support vectors): the sorted breakpoints of each feature's function."""
    heights: Array
    """(size, support vectors): each function's values at `knots`."""
    bias: float
    sigmoid: tuple[float, float]
    """Platt's A and B."""

    @classmethod
    def fit(
        cls,
        features: Many[Features],
        labels: Many[Labels],
        *,
        rng: np.random.Generator,
        C: Annotated[float, Gt(0)] = 0.3,
        examples: Annotated[int, Ge(2)] = 4000,
        calibrate: bool = True,
    ) -> svm:
        """Train on equal numbers of boundary and non-boundary frames.

        Args:
            features: Each utterance's features (time, size).
            labels: Each utterance's reference labels.
            C: The SVM's penalty on margin violations.
            examples: The maximum number of training frames.
            calibrate: Fit the sigmoid on held-out clips. Otherwise use the paper's slope of 1.4.
        """
        from sklearn.svm import SVC

        clips = sample_clips(rng, features, labels, MAX_TRAINING_FRAMES)
        training_clips, calibration_clips = split_calibration_clips(clips)
        frames, is_boundary = _collect_examples(training_clips)
        rows = _sample_balanced_rows(rng, is_boundary, examples)
        frames, is_boundary = frames[rows], is_boundary[rows]

        classifier = SVC(C=C, kernel="precomputed")
        classifier.fit(compute_intersection_kernel(frames, frames), is_boundary)
        model = cls.from_support_vectors(
            frames[classifier.support_], classifier.dual_coef_[0], float(classifier.intercept_[0])
        )
        if not calibrate:
            return model
        frames, is_boundary = _collect_examples(calibration_clips)
        return replace(model, sigmoid=fit_platt_sigmoid(model.compute_scores(frames), is_boundary))

    @classmethod
    def from_support_vectors(cls, vectors: Array, coefficients: Array, bias: float) -> svm:
        """Build the lookup tables from `vectors` (count, size) and their dual `coefficients`."""
        order = np.argsort(vectors.T, axis=1)
        knots = np.take_along_axis(vectors.T, order, 1).astype(float)
        weights = coefficients[order]
        weights_above = weights.sum(axis=1, keepdims=True) - weights.cumsum(axis=1)
        heights = (weights * knots).cumsum(axis=1) + knots * weights_above
        return cls(knots, heights, bias, (-PAPER_SLOPE, 0))

    def compute_scores(self, frames: Array) -> Array:
        """Return the decision values (time,) of `frames` (time, size)."""
        # The coefficients sum to zero, so each function is constant outside its knots.
        feature_scores = [
            np.interp(column, knots, heights)
            for column, knots, heights in zip(frames.T, self.knots, self.heights, strict=True)
        ]
        return np.sum(feature_scores, axis=0) + self.bias

    def __call__(self, features: Features) -> Features:
        slope, offset = self.sigmoid
        scores = self.compute_scores(flatten_frames(features))
        return features.with_values(scipy.special.expit(-(slope * scores + offset)))


@node(stage="boundary", context=0)
def uniform(
    features: Features, *, probability: Annotated[float, Interval(gt=0, lt=1)] = 0.25
) -> Features:
    """Give every frame the same boundary `probability`, as the baseline for a detector.

    probability: the constant boundary probability.
    """
    return features.with_values(np.full(len(features), probability))
