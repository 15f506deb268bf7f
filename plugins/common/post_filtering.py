"""Post-filtering of a separator's estimate, for perceptual quality."""

import numpy as np

from avflow import Array

from .filters import box_filter

# A local RMS makes the results independent of the recording's gain and duration.
RMS_WINDOW_FRAMES = 201


def compute_local_rms(spectrum: Array) -> Array:
    """Return the moving RMS (batch, time, 1) of a complex `spectrum` (batch, time, bins)."""
    power = np.square(np.abs(spectrum), dtype=float).mean(axis=-1, keepdims=True)
    smoothed_power = box_filter(power, RMS_WINDOW_FRAMES)
    return np.sqrt(np.maximum(smoothed_power, 1e-18)).astype(np.float32)


def apply_post_filter(
    estimate: Array, mixture: Array, sharpening: float, threshold_db: float
) -> Array:
    """Sharpen the separator's mask, and restore the residual where it is negligible.

    Args:
        estimate: The separator's complex spectrum (batch, time, bins).
        mixture: The separator's input, in the same shape.
        sharpening: The exponent of the mask, which is applied a second time. Residual noise is
            more audible than the training loss implies.
        threshold_db: A residual (`mixture - estimate`) this far below the mixture is restored.
    """
    mask = np.minimum(np.abs(estimate) / (np.abs(mixture) + 1e-12), 1)
    estimate = estimate * mask**sharpening
    residual = mixture - estimate
    threshold_rms = 10 ** (-threshold_db / 20) * compute_local_rms(mixture)
    restored_fraction = np.minimum(threshold_rms / compute_local_rms(residual), 1) ** 3
    return estimate + residual * restored_fraction
