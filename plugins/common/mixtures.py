"""Train Gaussian mixtures by expectation-maximization (EM) and component splitting.

An accumulator has shape (components, states, 2 * size + 1). It holds the sum of
`Gaussians.compute_statistics` over the frames, weighted by each component's responsibility.
"""

from collections.abc import Callable

import numpy as np

from avflow import Array, Gaussians

# Splitting stops before the median state has fewer frames than this for each component.
MIN_FRAMES_PER_COMPONENT = 25
# The weight, in frames, of the pooled variance as a prior on each component's variance.
VARIANCE_PRIOR_FRAME_COUNT = 15.0
# The minimum variance, as a fraction of the variance of all frames.
VARIANCE_FLOOR = 0.002
# The displacement of a split component's means, in standard deviations.
SPLIT_OFFSET = 0.25


def create_flat_start(frames: Array, state_count: int) -> Gaussians:
    """Give every state one Gaussian with the mean and variance of `frames` (time, size)."""
    mean = frames.mean(axis=0, dtype=float)
    variance = frames.var(axis=0, dtype=float) + 1e-12
    repeats = (1, state_count, 1)
    return Gaussians(np.ones((1, state_count)), np.tile(mean, repeats), np.tile(variance, repeats))


def create_accumulator(model: Gaussians) -> Array:
    component_count, state_count, size = model.means.shape
    return np.zeros((component_count, state_count, 2 * size + 1))


def update_mixtures(model: Gaussians, accumulator: Array) -> Gaussians:
    """Run the maximization step. A component without frames keeps its mean."""
    square_sums, sums = np.split(accumulator[..., :-1], 2, axis=2)
    counts = accumulator[..., -1:] + 1e-10
    total_count = counts.sum()

    scatter = np.maximum(square_sums - sums**2 / counts, 0)
    pooled_variance = scatter.sum(axis=(0, 1)) / total_count
    prior_scatter = VARIANCE_PRIOR_FRAME_COUNT * pooled_variance
    variances = (scatter + prior_scatter) / (counts + VARIANCE_PRIOR_FRAME_COUNT)
    global_mean = sums.sum(axis=(0, 1)) / total_count
    global_variance = square_sums.sum(axis=(0, 1)) / total_count - global_mean**2
    min_variance = VARIANCE_FLOOR * np.maximum(global_variance, 0) + 1e-10

    weights = counts[..., 0] + 0.01
    means = np.where(counts > 1e-3, sums / counts + model.center, model.means)
    return Gaussians(weights / weights.sum(axis=0), means, np.maximum(variances, min_variance))


def split_components(model: Gaussians, split_count: int) -> Gaussians:
    """Split each state's `split_count` components of highest weight into two each."""
    order = np.argsort(-model.weights, axis=0)
    weights = np.take_along_axis(model.weights, order, 0)
    means = np.take_along_axis(model.means, order[..., None], 0)
    variances = np.take_along_axis(model.variances, order[..., None], 0)

    weights[:split_count] /= 2
    split_means = means[:split_count]
    offsets = SPLIT_OFFSET * np.sqrt(variances[:split_count])
    return Gaussians(
        np.concatenate([weights[:split_count], weights]),
        np.concatenate([split_means + offsets, split_means - offsets, means[split_count:]]),
        np.concatenate([variances[:split_count], variances]),
    )


def train_mixtures(
    model: Gaussians,
    max_component_count: int,
    iteration_count: int,
    accumulate: Callable[[Gaussians], Array],
) -> Gaussians:
    """Alternate between EM and doubling the component count.

    Args:
        model: The initial mixtures.
        max_component_count: The final component count, if the data supports it.
        iteration_count: The EM iterations at each component count.
        accumulate: The expectation step, which returns an accumulator.
    """
    while True:
        for _ in range(iteration_count):
            accumulator = accumulate(model)
            model = update_mixtures(model, accumulator)
        state_frame_counts = accumulator[..., -1].sum(axis=0)
        supported_count = int(np.median(state_frame_counts)) // MIN_FRAMES_PER_COMPONENT
        max_component_count = min(max_component_count, supported_count)
        component_count = len(model.weights)
        if component_count >= max_component_count:
            return model
        model = split_components(model, min(component_count, max_component_count - component_count))


def train_from_alignment(
    frames: Array, states: Array, state_count: int, max_component_count: int, iteration_count: int
) -> Gaussians:
    """Train a mixture for each state, from `frames` (time, size) and their `states` (time,).

    The last two arguments are those of `train_mixtures`.
    """
    order = np.argsort(states, kind="stable")
    boundaries = np.searchsorted(states[order], np.arange(1, state_count))
    frames_by_state = np.split(frames[order], boundaries)

    def accumulate(model: Gaussians) -> Array:
        accumulator = create_accumulator(model)
        for state, state_frames in enumerate(frames_by_state):
            statistics = model.compute_statistics(state_frames)
            _, responsibilities = model.score_states(statistics, slice(state, state + 1))
            accumulator[:, state] = responsibilities[..., 0] @ statistics
        return accumulator

    initial_model = create_flat_start(frames, state_count)
    return train_mixtures(initial_model, max_component_count, iteration_count, accumulate)
