"""Viterbi search and posteriors on a `Network`.

`emissions` (time, emitting nodes) and all scores are natural logarithms.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from avflow import Array, AvflowError, Network

from .compiled import compiled
from .forward_backward import run_forward_backward

TOO_SHORT_MESSAGE = "the recording is too short to hold a sentence of the grammar"
MIN_POSTERIOR = 1e-14
# The Viterbi search keeps backpointers for one chunk of about this many frames times nodes.
MAX_CHUNK_CELL_COUNT = 10_000_000


class EmissionSource(Protocol):
    """An array of emissions, or an object that computes them for a slice of the frames."""

    def __len__(self) -> int: ...
    def __getitem__(self, frames: slice, /) -> Array: ...


class ViterbiPath(NamedTuple):
    score: float
    nodes: Array
    """(time,): the emitting node at each frame."""
    word_starts: Array
    """(time,): whether a word starts at each frame."""
    sentence_ends: Array
    """(time,): whether the path passes a final junction after each frame."""


class NodePosteriors(NamedTuple):
    score: float
    """The log of the summed probability of all paths."""
    posteriors: Array
    """(time, emitting nodes)"""
    self_loop_counts: Array
    """(emitting nodes,): the expected number of self-transitions."""


@compiled()
def _run_viterbi(
    offsets: Array, sources: Array, weights: Array, initial_scores: Array, emissions: Array
) -> tuple[Array, Array]:
    """Return the scores (nodes,) after the last frame, and the backpointers (time, nodes)."""
    frame_count, emitting_count = emissions.shape
    node_count = len(initial_scores)
    backpointers = np.empty((frame_count, node_count), np.int32)
    scores = initial_scores
    for frame in range(frame_count):
        previous_scores = scores
        scores = np.empty(node_count)
        for first_node, end_node in ((0, emitting_count), (emitting_count, node_count)):
            # A junction consumes no frame, so it follows the words that end in the current one.
            are_junctions = first_node > 0
            source_scores = scores if are_junctions else previous_scores
            for node in range(first_node, end_node):
                best_score = -np.inf
                best_source = np.uint32(0)
                for arc in range(offsets[node], offsets[node + 1]):
                    score = source_scores[sources[arc]] + weights[arc]
                    best_source = sources[arc] if score > best_score else best_source
                    best_score = max(best_score, score)
                if not are_junctions:
                    best_score += emissions[frame, node]
                scores[node] = best_score
                backpointers[frame, node] = best_source
    return scores, backpointers


def find_viterbi_path(network: Network, emissions: EmissionSource) -> ViterbiPath:
    """Return the most probable path through `network`.

    Raises:
        AvflowError: If no path reaches a final junction.
    """
    frame_count, emitting_count = len(emissions), len(network.states)
    scores = network.start()
    chunk_length = max(MAX_CHUNK_CELL_COUNT // len(scores), math.isqrt(frame_count))

    def search_chunk(start: int, initial_scores: Array) -> tuple[Array, Array]:
        chunk_emissions = np.ascontiguousarray(emissions[start : start + chunk_length], float)
        return _run_viterbi(*network.arcs, initial_scores, chunk_emissions)

    checkpoints = []
    for start in range(0, frame_count, chunk_length):
        checkpoints.append((start, scores))
        scores, backpointers = search_chunk(start, scores)
    node = int(network.finals[scores[network.finals].argmax()])
    score = float(scores[node])
    if not np.isfinite(score):
        raise AvflowError(TOO_SHORT_MESSAGE)

    nodes = np.empty(frame_count, int)
    word_starts = np.empty(frame_count, bool)
    sentence_ends = np.zeros(frame_count, bool)
    for start, initial_scores in reversed(checkpoints):
        if start + chunk_length < frame_count:
            _, backpointers = search_chunk(start, initial_scores)
        for row in reversed(range(len(backpointers))):
            while node >= emitting_count:
                sentence_ends[start + row] |= node in network.finals
                node = backpointers.item(row, node)
            nodes[start + row] = node
            node = backpointers.item(row, node)
            word_starts[start + row] = node >= emitting_count
    return ViterbiPath(score, nodes, word_starts, sentence_ends)


def compute_node_posteriors(network: Network, emissions: Array) -> NodePosteriors:
    """Run the forward-backward algorithm on `network`.

    Raises:
        AvflowError: If no path reaches a final junction.
    """
    score, posteriors, self_loop_counts = run_forward_backward(
        network.offsets,
        network.sources,
        network.weights[None],
        network.start(),
        network.finals,
        np.ascontiguousarray(emissions, float),
        MIN_POSTERIOR,
    )
    if not np.isfinite(score):
        raise AvflowError(TOO_SHORT_MESSAGE)
    return NodePosteriors(score, posteriors, self_loop_counts)
