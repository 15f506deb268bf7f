"""Linear discriminant analysis (LDA) of stacked frames.

scikit-learn's LDA needs all stacked frames at once, and a covariance for each class. On GRID's s1
it takes 12 s against 2.3 s here, and 770 MB more.
"""

from dataclasses import dataclass
from itertools import batched

import numpy as np
import scipy

from avflow import Array

from .filters import stack_frames
from .training import Clip

# Frames are reduced to their principal components first, which bounds the size of a stacked frame.
MAX_PRINCIPAL_COMPONENTS = 160
SHRINKAGE = 0.01
CLIPS_PER_BATCH = 64


@dataclass(frozen=True)
class Projection:
    """Whitening by principal components, frame stacking, and LDA."""

    mean: Array
    """(size,)"""
    basis: Array
    """(size, components): the whitening matrix."""
    context: int
    """The number of frames that are stacked on either side."""
    directions: Array
    """((2 * context + 1) * components, dimensions): the discriminants."""

    @classmethod
    def fit(cls, clips: list[Clip], context: int, dimensions: int) -> Projection:
        """Find the `dimensions` directions that best discriminate the labels of `clips`."""
        frame_count = sum(len(frames) for frames, _ in clips)
        clip_sums = [frames.sum(axis=0, dtype=float) for frames, _ in clips]
        mean = (np.sum(clip_sums, axis=0) / frame_count).astype(np.float32)
        # Each dimension of a stacked frame needs about ten training frames.
        supported_count = max(8, frame_count // (10 * (2 * context + 1)))
        component_count = min(MAX_PRINCIPAL_COMPONENTS, supported_count)
        basis = _fit_whitening([frames - mean for frames, _ in clips], component_count)

        frame_labels = np.concatenate([labels for _, labels in clips])
        _, classes = np.unique(frame_labels, return_inverse=True)
        if classes.max() < dimensions:
            # LDA gives fewer directions than classes, so use label trigrams as the classes.
            _, classes = np.unique(stack_frames(classes[:, None], 1), axis=0, return_inverse=True)
        whitened_clips = [(frames - mean) @ basis for frames, _ in clips]
        directions = _fit_discriminants(whitened_clips, classes, context, dimensions)
        return cls(mean, basis, context, directions)

    def __call__(self, frames: Array) -> Array:
        """Project `frames` (time, size) to (time, dimensions)."""
        whitened = (frames - self.mean) @ self.basis
        return stack_frames(whitened, self.context) @ self.directions


def _fit_whitening(centered_clips: list[Array], component_count: int) -> Array:
    """Return the leading principal axes (size, components), scaled to give unit variance."""
    size = centered_clips[0].shape[1]
    scatter = np.zeros((size, size))
    for batch in batched(centered_clips, CLIPS_PER_BATCH, strict=False):
        frames = np.concatenate(batch)
        scatter += frames.T @ frames
    frame_count = sum(map(len, centered_clips))
    variances, axes = scipy.linalg.eigh(scatter / frame_count)
    leading = slice(-1, -component_count - 1, -1)
    deviations = np.sqrt(variances[leading] + 1e-6 * variances[-1] + 1e-20)
    return (axes[:, leading] / deviations).astype(np.float32)


def _fit_discriminants(clips: list[Array], classes: Array, context: int, dimensions: int) -> Array:
    """Return the discriminants (stacked size, dimensions), scaled by their correlation ratios."""
    class_count = classes.max() + 1
    stacked_size = clips[0].shape[1] * (2 * context + 1)
    class_sums = np.zeros((class_count, stacked_size))
    scatter = np.zeros((stacked_size, stacked_size))
    frame_count = 0
    for batch in batched(clips, CLIPS_PER_BATCH, strict=False):
        frames = np.concatenate([stack_frames(clip, context) for clip in batch])
        scatter += frames.T @ frames
        batch_classes = classes[frame_count : frame_count + len(frames)]
        membership = batch_classes == np.arange(class_count)[:, None]
        class_sums += membership.astype(np.float32) @ frames
        frame_count += len(frames)

    between_covariance = (class_sums.T / np.bincount(classes)) @ class_sums / frame_count
    within_covariance = scatter / frame_count - between_covariance
    # The fewer frames there are for each dimension, the more shrinkage is needed.
    ridge = (SHRINKAGE + stacked_size / frame_count) * np.eye(stacked_size)
    ratios, directions = scipy.linalg.eigh(between_covariance, within_covariance + ridge)
    ratios = ratios[-dimensions:].clip(0)
    scaled_directions = directions[:, -dimensions:] * np.sqrt(ratios / (1 + ratios))
    return scaled_directions.astype(np.float32)
