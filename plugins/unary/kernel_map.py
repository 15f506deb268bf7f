"""The Nyström approximation of the RBF kernel's feature map."""

from dataclasses import dataclass

import numpy as np

from avflow import Array


@dataclass(frozen=True)
class Landmarks:
    """The RBF kernel between a frame and each of a sample of training frames."""

    points: Array
    """(landmarks, size)"""
    gamma: float

    def __call__(self, frames: Array) -> Array:
        """Return the kernel values (time, landmarks) of `frames` (time, size)."""
        squared_norms = np.square(frames).sum(axis=1)[:, None] + np.square(self.points).sum(axis=1)
        return np.exp(np.float32(self.gamma) * (2 * frames @ self.points.T - squared_norms))

    def compute_whitening(self) -> Array:
        """Return W such that dot products of rows of `self(frames) @ W` estimate the kernel."""
        from sklearn.kernel_approximation import Nystroem

        nystroem = Nystroem(gamma=self.gamma, n_components=len(self.points), random_state=0)
        nystroem.fit(self.points.astype(float))
        original_order = np.argsort(nystroem.component_indices_)
        return nystroem.normalization_[original_order].astype(np.float32)
