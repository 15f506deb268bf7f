"""Sparse non-negative coding against a fixed dictionary, under the Kullback-Leibler divergence."""

import numpy as np

from avflow import Array

EPSILON = np.float32(1e-12)
MOMENTUM = np.float32(0.8)
# An atom is pruned if, in every frame, its activation is decreasing and its fraction of the total
# is below PRUNING_THRESHOLD / iteration_count.
PRUNING_THRESHOLD = 0.02
# Pruning copies the arrays, so it waits until fewer than this fraction of the atoms would remain.
MAX_RETAINED_FRACTION = 0.85


def solve_activations(
    observations: Array, atoms: Array, penalties: Array, iteration_count: int
) -> Array:
    """Find H >= 0 that minimizes KL(observations | H @ atoms) + sum(penalties * H).

    Args:
        observations: (frames, size).
        atoms: (atoms, size): the dictionary.
        penalties: (atoms,) or (frames, atoms): the L1 penalty on each activation.
        iteration_count: The number of multiplicative updates.

    Returns:
        H, of shape (frames, atoms).
    """
    shape = (len(observations), len(atoms))
    frame_scales = np.maximum(observations.mean(axis=1, keepdims=True), EPSILON)
    targets = (observations / frame_scales).astype(np.float32)
    denominators = np.empty(shape, np.float32)
    denominators[:] = atoms.sum(axis=1) + penalties
    activations = np.ones(shape, np.float32)
    steps = np.ones(shape, np.float32)
    active_indices = np.arange(len(atoms))

    for iteration in range(iteration_count):
        factors = (targets / (activations @ atoms + EPSILON)) @ atoms.T
        factors /= denominators
        if 0 < iteration < iteration_count - 1:
            # Momentum in the log domain converges about three times as fast as the plain update.
            # Rescaling each frame to its optimal total prevents overshooting.
            steps **= MOMENTUM
            steps *= factors
            activations *= steps
            totals = np.vecdot(activations, denominators) + EPSILON
            activations *= (targets.sum(axis=1) / totals)[:, None]
        else:
            activations *= factors
        np.maximum(activations, EPSILON, out=activations)  # Denormal numbers are slow.
        if iteration % 2 == 0:
            continue

        thresholds = PRUNING_THRESHOLD / iteration_count * activations.sum(axis=1, keepdims=True)
        is_retained = ((activations > thresholds) | (factors > 1)).any(axis=0)
        if is_retained.mean() < MAX_RETAINED_FRACTION:
            active_indices = active_indices[is_retained]
            atoms = atoms[is_retained]
            activations = activations.compress(is_retained, axis=1)
            steps = steps.compress(is_retained, axis=1)
            denominators = denominators.compress(is_retained, axis=1)

    all_activations = np.zeros(shape, np.float32)
    all_activations[:, active_indices] = activations
    return all_activations * frame_scales
