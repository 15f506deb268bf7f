"""Convert state scores to words and state posteriors."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from annotated_types import Interval

from avflow import Array, Features, Labels, Network, Topology

from .hmm_search import compute_node_posteriors, find_viterbi_path

SILENCE = "sil"
MAX_DURATION_SECONDS = 600.0
Asynchrony = Annotated[int, Interval(ge=0, le=4)]


def find_silence_states(state_names: Sequence[str]) -> Array:
    """Return a boolean mask of the states that belong to the silence model."""
    return np.char.startswith(state_names, f"{SILENCE}/")


def gather_emissions(topology: Topology, network: Network, scores: Features) -> Array:
    """Convert one stream's `scores` (time, states) to emissions (time, emitting nodes)."""
    return topology.ordered(scores)[:, network.states[:, 0]]


def decode_emissions(network: Network, emissions: Array, timeline: Features) -> Labels:
    """Return the words of the Viterbi path, with the frame rate and start time of `timeline`."""
    path = find_viterbi_path(network, emissions)
    return network.words_along(path.nodes, path.word_starts, timeline)


def compute_state_posteriors(topology: Topology, network: Network, emissions: Array) -> Array:
    """Return the posteriors (time, states) of the audio stream's states."""
    node_posteriors = compute_node_posteriors(network, emissions).posteriors.astype(np.float32)
    node_has_state = network.states[:, :1] == np.arange(len(topology.names))
    return node_posteriors @ node_has_state


def build_state_scores(
    features: Features, scores: Array, names: Sequence[str], confidence: Features | None
) -> Features:
    """Wrap `scores` (time, states) as `Features` on the timeline of `features`.

    Where the tracker's `confidence` is 0, all states get the same score. This modifies `scores`.
    """
    if confidence is not None:
        scores[confidence.at(features.times) <= 0] = 0
    return features.with_values(scores.astype(np.float32), names)
