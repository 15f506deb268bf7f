"""The terms of missing-data likelihoods.

A ratemap cell is either present, and equals the target's rate, or masked, and is an upper bound on
the target's rate.
"""

from functools import lru_cache

import numpy as np
import scipy

from avflow import Array, Gaussians

from .tokens import LIKELIHOOD_FLOOR

MIN_RATE = 1e-3


@lru_cache(maxsize=8)
def pack_model(model: Gaussians, channel_count: int, gain: float) -> Array:
    """Lay out the first `channel_count` features of `model`, scaled by `gain`, for the search.

    Returns:
        (states, 3, channels * components): the means, the inverse standard deviations, and the
        probability mass below zero.
    """
    state_count = model.means.shape[1]
    means = model.means[..., :channel_count].transpose(1, 2, 0).reshape(state_count, -1)
    variances = model.variances[..., :channel_count].transpose(1, 2, 0).reshape(state_count, -1)
    inverse_deviations = 1 / (gain * np.sqrt(variances))
    mass_below_zero = scipy.special.ndtr(-gain * means * inverse_deviations)
    rows = [gain * means, inverse_deviations, mass_below_zero]
    return np.ascontiguousarray(np.stack(rows, axis=1), np.float32)


def pack_cells(rates: Array, confidence: Array, alpha: float, component_count: int) -> Array:
    """Lay out `rates` and `confidence`, both (time, channels), to match `pack_model`.

    Returns:
        (time, 3, channels * components): the rates, their confidence, and the factor
        `alpha / rate` of a masked cell's likelihood.
    """
    rows = [rates, confidence, alpha / np.maximum(rates, MIN_RATE)]
    return np.stack(rows, axis=1).astype(np.float32).repeat(component_count, axis=2)


def compute_dominance_probabilities(
    model: Gaussians, states: Array, gain: float, rates: Array, alpha: float
) -> Array:
    """Return the probability (time, channels) that a speaker dominates each cell of `rates`.

    Args:
        model: The speech model.
        states: (time,): the speaker's state at each frame.
        gain: The factor by which the model's rates are scaled.
        rates: (time, channels): the mixture's ratemap.
        alpha: The weight of a masked cell's likelihood.
    """
    means = gain * model.means[:, states]
    deviations = gain * np.sqrt(model.variances[:, states])
    weights = model.weights[:, states, None]
    z = (rates - means) / deviations
    densities = weights * np.exp(-0.5 * z * z) / (deviations * np.sqrt(2 * np.pi))
    present = densities.sum(axis=0) + LIKELIHOOD_FLOOR
    masked = (weights * scipy.special.ndtr(z)).sum(axis=0) * alpha / np.maximum(rates, MIN_RATE)
    return (present / (present + masked)).astype(np.float32)
