"""An HMM whose state is a pair of speakers: that of the first source, and that of the second."""

import numpy as np

from avflow import Array

from ..common.forward_backward import run_forward_backward

# No pair's log score is more than this below the best of its step.
MAX_SCORE_RANGE = 30


def compute_pair_posteriors(
    scores: Array, permutation_probabilities: Array, change_probabilities: Array
) -> Array:
    """Return the posteriors (steps, speakers, speakers), with a uniform initial distribution.

    Args:
        scores: The log-likelihoods (steps, first source's speaker, second source's speaker).
        permutation_probabilities: (steps,): that the sources are permuted on entering a step.
        change_probabilities: (2, steps): that a source's speaker is then redrawn uniformly.
    """
    step_count, speaker_count, _ = scores.shape
    pair_count = speaker_count**2
    # A full transition matrix has speakers**4 arcs. Factoring it through non-emitting nodes leaves
    # 8 * speakers**2. The layers of nodes, in order, are: the emitting pairs; the pairs after the
    # permutation; their sums over the first speaker; the pairs after the first speaker's change;
    # and their sums over the second speaker.
    emitting = np.arange(pair_count).reshape(speaker_count, speaker_count)
    permuted = emitting + pair_count
    first_sums = 2 * pair_count + np.arange(speaker_count)
    changed = emitting + 2 * pair_count + speaker_count
    second_sums = 3 * pair_count + speaker_count + np.arange(speaker_count)

    # A step's non-emitting nodes follow its emitting nodes, so they lead into the next step.
    permutation = np.roll(permutation_probabilities, -1)
    first_change = np.roll(change_probabilities[0], -1)
    second_change = change_probabilities[1]
    certain = [np.ones(step_count)] * speaker_count
    # For each layer: the source nodes of each incoming arc, and each arc's probability per step.
    layers = [
        ([changed, second_sums[:, None]], [1 - second_change, second_change / speaker_count]),
        ([emitting, emitting.T], [1 - permutation, permutation]),
        (list(permuted), certain),
        ([permuted, first_sums[None]], [1 - first_change, first_change / speaker_count]),
        (list(changed.T), certain),
    ]
    arc_sources, arc_weights, arc_counts = [], [], [0]
    for sources, probabilities in layers:
        node_sources = np.stack(np.broadcast_arrays(*sources), axis=-1).reshape(-1, len(sources))
        log_probabilities = np.log(np.column_stack(probabilities).clip(1e-300))
        arc_sources.append(node_sources.ravel())
        arc_weights.append(np.tile(log_probabilities, len(node_sources)))
        arc_counts += [len(sources)] * len(node_sources)

    initial_scores = np.zeros(len(arc_counts) - 1)
    emissions = (scores - scores.max(axis=(1, 2), keepdims=True)).clip(-MAX_SCORE_RANGE)
    _, posteriors, _ = run_forward_backward(
        np.cumsum(arc_counts).astype(np.uint32),
        np.concatenate(arc_sources).astype(np.uint32),
        np.hstack(arc_weights),
        initial_scores,
        emitting.ravel(),
        np.ascontiguousarray(emissions.reshape(step_count, pair_count), float),
        0.0,
    )
    # Rounding errors accumulate over a long recording.
    posteriors = posteriors / posteriors.sum(axis=1, keepdims=True)
    return posteriors.reshape(scores.shape)
