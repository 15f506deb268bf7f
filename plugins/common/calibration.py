"""Calibrate classifier scores by Platt scaling."""

import numpy as np
import scipy

from avflow import Array

from .training import Clip

MAX_ITERATIONS = 200


def split_calibration_clips(clips: list[Clip]) -> tuple[list[Clip], list[Clip]]:
    """Return training clips, and one clip in eight for calibration.

    With fewer than eight clips, both sets are all of `clips`.
    """
    calibration_count = len(clips) // 8
    if calibration_count == 0:
        return clips, clips
    return clips[calibration_count:], clips[:calibration_count]


def fit_platt_sigmoid(scores: Array, is_positive: Array) -> tuple[float, float]:
    """Return A and B such that 1 / (1 + exp(A * score + B)) is the positive class's probability.

    It maximizes the likelihood of Platt's smoothed targets by Levenberg-Marquardt.

    Args:
        scores: (examples,): decision values.
        is_positive: (examples,): whether each example is in the positive class.
    """
    positive_count = int(is_positive.sum())
    negative_count = len(is_positive) - positive_count
    positive_target = (positive_count + 1) / (positive_count + 2)
    targets = np.where(is_positive, positive_target, 1 / (negative_count + 2))
    design = np.column_stack([scores, np.ones(len(scores))])

    def compute_loss(parameters: Array) -> float:
        logits = design @ parameters
        return float(np.sum(np.logaddexp(0, logits) - (1 - targets) * logits))

    parameters = np.array([0.0, np.log((negative_count + 1) / (positive_count + 1))])
    damping = 1e-3
    for _ in range(MAX_ITERATIONS):
        probabilities = scipy.special.expit(-design @ parameters)
        hessian = (design.T * (probabilities * (1 - probabilities))) @ design
        step = np.linalg.solve(hessian + damping * np.eye(2), design.T @ (probabilities - targets))
        if np.abs(step).max() < 1e-7:
            break
        if compute_loss(parameters + step) < compute_loss(parameters):
            parameters = parameters + step
            damping = max(damping / 10, 1e-9)
        else:
            damping *= 10
    return float(parameters[0]), float(parameters[1])
