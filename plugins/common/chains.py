"""Exact inference on a linear chain.

`unary` (time, labels) holds each label's log score. `pairwise` (time - 1, labels, labels) holds at
`[t, i, j]` the log score of label `i` at frame `t`, followed by label `j` at frame `t + 1`.
"""

import numpy as np

from avflow import Array

# The slope of the sigmoid in the viseme paper's equation 5.
PAPER_SLOPE = 1.4


def compute_chain_marginals(unary: Array, pairwise: Array) -> Array:
    """Return each label's marginal probability, in the shape of `unary`, by sum-product.

    `unary` (time, ..., labels) may hold alternative chains, of which exactly one applies. They
    share `pairwise`, and each frame's marginals sum to 1 over all of them.

    It uses no compiled code, because loading Numba takes longer than enhancing a short clip.
    """
    frame_count, label_count = len(unary), unary.shape[-1]
    chains = unary.reshape(frame_count, -1, label_count)
    # The backward pass is the forward pass of the reversed chain, so one loop runs both.
    emissions = np.stack([chains, chains[::-1]], axis=1)
    transitions = np.stack([pairwise.swapaxes(1, 2), pairwise[::-1]], axis=1)[:, :, None]
    messages = np.zeros(emissions.shape)
    for frame, transition_scores in enumerate(transitions):
        scores = messages[frame] + emissions[frame]
        messages[frame + 1] = np.logaddexp.reduce(scores[:, :, None] + transition_scores, axis=-1)
    log_marginals = chains + messages[:, 0] + messages[::-1, 1]
    marginals = np.exp(log_marginals - log_marginals.max(axis=(1, 2), keepdims=True))
    return (marginals / marginals.sum(axis=(1, 2), keepdims=True)).reshape(unary.shape)


def find_best_chain_path(unary: Array, pairwise: Array) -> Array:
    """Return the label indices (time,) with the highest total score, by max-product."""
    backpointers = np.zeros(unary.shape, int)
    scores = unary[0]
    for frame, transition_scores in enumerate(pairwise, 1):
        candidate_scores = scores[:, None] + transition_scores
        backpointers[frame] = candidate_scores.argmax(axis=0)
        scores = candidate_scores.max(axis=0) + unary[frame]
    path = np.full(len(unary), scores.argmax())
    for frame in reversed(range(1, len(unary))):
        path[frame - 1] = backpointers[frame, path[frame]]
    return path
