"""A word decoder: Viterbi search with a beam, over the public `Network`."""

import numpy as np

from avflow import Array, Features, Labels, LanguageModel, Network, Topology, node


@node(stage="word_decoder")
def beam(
    scores: Features,
    topology: Topology,
    cue: str | None = None,
    lm: LanguageModel | None = None,
    *,
    width: float = 2000.0,
) -> Labels:
    """Decode the most likely sentence by beam search.

    width: a path is pruned when its log score falls this far below the best.
    """
    network = topology.network(cue, lm=lm)
    states = network.states[:, 0]
    emitting_count = len(states)
    arc_targets = np.arange(len(network.offsets) - 1).repeat(np.diff(network.offsets))
    is_emitting_arc = arc_targets < emitting_count

    node_scores = network.start()
    history = []
    for emissions in topology.ordered(scores)[:, states]:
        previous_scores = node_scores
        node_scores = np.full(len(previous_scores), -np.inf)
        backpointers = np.zeros(len(previous_scores), int)
        # Emitting nodes follow the previous frame. Junctions take no time, and follow this frame.
        _relax_arcs(
            network, arc_targets, is_emitting_arc, previous_scores, node_scores, backpointers
        )
        node_scores[:emitting_count] += emissions
        # With an n-gram, junctions also follow other junctions, so repeat until nothing changes.
        source_scores = np.empty(0)
        while not np.array_equal(source_scores, node_scores):
            source_scores = node_scores.copy()
            _relax_arcs(
                network, arc_targets, ~is_emitting_arc, source_scores, node_scores, backpointers
            )
        node_scores[node_scores < node_scores.max() - width] = -np.inf
        history.append(backpointers)

    node_index = network.finals[node_scores[network.finals].argmax()]
    path, is_word_start = [], []
    for backpointers in reversed(history):
        while node_index >= emitting_count:
            node_index = backpointers[node_index]
        path.append(node_index)
        node_index = backpointers[node_index]
        is_word_start.append(node_index >= emitting_count)
    return network.words_along(np.array(path[::-1]), np.array(is_word_start[::-1]), scores)


def _relax_arcs(
    network: Network,
    arc_targets: Array,
    arc_mask: Array,
    source_scores: Array,
    target_scores: Array,
    backpointers: Array,
) -> None:
    """Write the best of each node's masked arcs into `target_scores` and `backpointers`."""
    sources, targets = network.sources[arc_mask], arc_targets[arc_mask]
    arc_scores = source_scores[sources] + network.weights[arc_mask]
    # Of several arcs into one node, the best is written last.
    order = np.argsort(arc_scores)
    target_scores[targets[order]] = arc_scores[order]
    backpointers[targets[order]] = sources[order]
