"""Diagonal Gaussian mixtures, one for each HMM state."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..support.errors import AvflowError
from .signals import Array

# Frames are scored in chunks of this size, so that intermediate arrays stay in the CPU cache.
CHUNK_FRAME_COUNT = 200
# The floor on a log responsibility prevents denormal numbers, which are slow.
MIN_LOG_RESPONSIBILITY = -60


@dataclass(frozen=True, eq=False)
class Gaussians:
    """The parameters of each state's mixture, and its density."""

    weights: Array
    """(components, states)"""
    means: Array
    """(components, states, size)"""
    variances: Array
    """(components, states, size)"""

    @cached_property
    def center(self) -> Array:
        """(size,): the offset that is subtracted from frames, so that float32 is precise enough."""
        return self.means.mean(axis=(0, 1)).astype(np.float32)

    @cached_property
    def _coefficients(self) -> Array:
        """(components, states, 2 * size + 1): maps sufficient statistics to log densities."""
        means = self.means - self.center
        precisions = 1 / self.variances
        normalizers = (np.log(2 * np.pi * self.variances) + means**2 * precisions).sum(axis=2)
        constants = np.log(self.weights) - normalizers / 2
        terms = [-precisions / 2, means * precisions, constants[..., None]]
        return np.concatenate(terms, axis=2, dtype=np.float32)

    def compute_statistics(self, frames: Array) -> Array:
        """Return the sufficient statistics [x ** 2, x, 1] of the centered `frames`.

        Args:
            frames: (time, size).

        Returns:
            (time, 2 * size + 1).
        """
        if frames.shape[1] != len(self.center):
            raise AvflowError(f"trained on {len(self.center)} features, got {frames.shape[1]}")
        centered = frames - self.center
        return np.hstack([centered**2, centered, np.ones((len(frames), 1))], dtype=np.float32)

    def score_components(self, statistics: Array, states: Array | slice = slice(None)) -> Array:
        """Return each weighted component's log density, of shape (components, time, states).

        Args:
            statistics: The result of `compute_statistics`.
            states: The indices of the states to score.
        """
        return statistics @ self._coefficients[:, states].swapaxes(1, 2)

    def score_states(
        self, statistics: Array, states: Array | slice = slice(None)
    ) -> tuple[Array, Array]:
        """Return log-likelihoods (time, states) and responsibilities (components, time, states).

        The arguments are those of `score_components`.
        """
        scores = self.score_components(statistics, states)
        max_scores = scores.max(axis=0)
        scores -= max_scores
        np.maximum(scores, MIN_LOG_RESPONSIBILITY, out=scores)
        responsibilities = np.exp(scores, out=scores)
        totals = responsibilities.sum(axis=0)
        responsibilities /= totals
        return max_scores + np.log(totals), responsibilities

    def compute_log_likelihoods(self, frames: Array) -> Array:
        """Return the log-likelihoods (time, states) of `frames` (time, size)."""
        chunk_scores = []
        for chunk in np.array_split(frames, len(frames) // CHUNK_FRAME_COUNT + 1):
            log_likelihoods, _ = self.score_states(self.compute_statistics(chunk))
            chunk_scores.append(log_likelihoods)
        return np.concatenate(chunk_scores)


class StateMixtures:
    """The base class of a state scorer that has a Gaussian mixture for each state."""

    gaussians: Gaussians
    names: tuple[str, ...]
    """The state names, in the order of the mixtures."""
