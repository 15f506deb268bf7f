"""The forward-backward algorithm, for sparse HMM networks. `chains.py` covers dense ones."""

import numpy as np

from avflow import Array

from .compiled import compiled

# In float64, exp(-36) adds nothing to 1.
NEGLIGIBLE_LOG_RATIO = 36.0


@compiled()
def _add_logs(first: float, second: float) -> float:
    """Return log(exp(first) + exp(second))."""
    high, low = max(first, second), min(first, second)
    if low > high - NEGLIGIBLE_LOG_RATIO:
        return high + np.log1p(np.exp(low - high))
    return high


@compiled()
def run_forward_backward(
    offsets: Array,
    sources: Array,
    weights: Array,
    initial_scores: Array,
    finals: Array,
    emissions: Array,
    min_posterior: float,
) -> tuple[float, Array, Array]:
    """Sum over all paths through a graph of emitting nodes, followed by non-emitting nodes.

    Args:
        offsets: (nodes + 1,): the arcs into node `n` are `offsets[n]:offsets[n + 1]`.
        sources: (arcs,): each arc's source node.
        weights: (time, arcs): the log weights of the arcs into each frame. If they are the same
            for every frame, the shape may be (1, arcs).
        initial_scores: (nodes,): the log scores before the first frame.
        finals: The nodes at which a path may end.
        emissions: (time, emitting nodes): log scores.
        min_posterior: The backward pass prunes nodes whose posterior does not exceed this.

    Returns:
        The total log score, the posteriors (time, emitting nodes), and the expected self-loop
        counts (emitting nodes,). If no path exists, the score is -inf and the arrays are invalid.
    """
    frame_count, emitting_count = emissions.shape
    node_count = len(initial_scores)
    # Row `frame + 1` holds the scores after `frame`. A non-emitting node consumes no frame, so its
    # sources are in its own row.
    forward = np.empty((frame_count + 1, node_count))
    forward[0] = initial_scores
    for frame in range(frame_count):
        arc_weights = weights[frame % len(weights)]
        for node in range(node_count):
            source_row = frame + (node >= emitting_count)
            score = -np.inf
            for arc in range(offsets[node], offsets[node + 1]):
                score = _add_logs(score, forward[source_row, sources[arc]] + arc_weights[arc])
            if node < emitting_count:
                score += emissions[frame, node]
            forward[frame + 1, node] = score
    total_score = -np.inf
    for node in finals:
        total_score = _add_logs(total_score, forward[frame_count, node])

    # Each node's posterior is distributed over its incoming arcs, which needs no backward scores.
    posteriors = np.zeros((frame_count + 1, node_count))
    posteriors[frame_count][finals] = np.exp(forward[frame_count][finals] - total_score)
    self_loop_counts = np.zeros(emitting_count)
    for frame in range(frame_count - 1, -1, -1):
        arc_weights = weights[frame % len(weights)]
        for node in range(node_count - 1, -1, -1):
            posterior = posteriors[frame + 1, node]
            if posterior > min_posterior:
                source_row = frame + (node >= emitting_count)
                incoming_score = forward[frame + 1, node]
                if node < emitting_count:
                    incoming_score -= emissions[frame, node]
                for arc in range(offsets[node], offsets[node + 1]):
                    source = sources[arc]
                    arc_score = forward[source_row, source] + arc_weights[arc]
                    arc_posterior = posterior * np.exp(arc_score - incoming_score)
                    posteriors[source_row, source] += arc_posterior
                    if source == node:
                        self_loop_counts[node] += arc_posterior
    return total_score, posteriors[1:, :emitting_count], self_loop_counts
