"""Compile a word graph and left-to-right HMMs into one decoding network.

The network's emitting nodes come first. Its non-emitting junctions follow: one for each state of
the word graph that has outgoing arcs, and one for the end of a sentence.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..support.errors import AvflowError
from .word_graph import WordGraph

SILENCE = "sil"
# The label of speech that matches no sentence of the language model.
REJECTED = "<unk>"
MAX_NODE_COUNT = 500_000
# The filler model, which absorbs rejected speech, has one state.
FILLER_SELF_LOOP_PROBABILITY = 0.8
FILLER_ENTRY_WEIGHT = -5.0

# The source node's index, and the transition's log probability.
type Arc = tuple[int, float]
# An audio state and a video state: their indices in the model, or their positions in a word.
type StatePair = tuple[int, int]


class WordHmm(NamedTuple):
    """One pronunciation's nodes. A path enters at the first and leaves from the last."""

    state_pairs: list[StatePair]
    incoming_arcs: list[list[Arc]]
    exit_log_probability: float


class WordInstance(NamedTuple):
    """A copy of a word's HMM in the network. The sources and targets of its arcs are junctions."""

    word: str
    hmm: WordHmm
    entry_arcs: list[Arc]
    exit_arcs: list[Arc]


def compile_network(
    graph: WordGraph,
    word_states: Mapping[str, Sequence[Sequence[int]]],
    self_loop_probabilities: Sequence[float],
    *,
    asynchrony: int = 0,
    lm_weight: float = 1.0,
    continuous: bool = False,
    filler: bool = False,
    optional: bool = False,
) -> dict[str, Any]:
    """Expand each word of `graph` into its HMMs, with optional silence between words.

    Args:
        graph: The sentences.
        word_states: For each word and for `SILENCE`, the state indices of each pronunciation.
        self_loop_probabilities: One probability for each state.
        asynchrony: The maximum distance, in states, between audio and video within a word.
        lm_weight: The factor of the graph's weights.
        continuous: Allow further sentences after the first.
        filler: Allow the word `REJECTED` outside sentences. Its state follows the model's last.
        optional: Allow no sentence at all.

    Returns:
        The fields of `avflow.Network`.

    Raises:
        AvflowError: If the network has more than `MAX_NODE_COUNT` nodes.
    """
    junctions = {0: 0}
    for state, state_arcs in graph.arcs.items():
        if state_arcs:
            junctions.setdefault(state, len(junctions))
    end_junction = len(junctions)

    # Arcs into words, by their target state and word, and epsilon arcs, by their target junction.
    word_entries: dict[tuple[int, str], list[Arc]] = defaultdict(list)
    epsilon_entries: dict[int, list[Arc]] = defaultdict(list)
    if continuous:
        # The end of a sentence has the arcs of its start, and precedes their targets.
        end_junction = 1
        junctions = {state: index + (index > 0) for state, index in junctions.items()}
    for state, junction in junctions.items():
        sources = [junction, end_junction] if continuous and state == 0 else [junction]
        for word, target, weight in graph.arcs.get(state, ()):
            if word is None:
                entries = epsilon_entries[junctions[target]]
            else:
                entries = word_entries[target, word]
            entries += [(source, lm_weight * weight) for source in sources]

    instances = []
    word_hmms: dict[str, list[WordHmm]] = {}
    for (target, word), entry_arcs in word_entries.items():
        if word not in word_hmms:
            word_hmms[word] = [
                _build_word_hmm(states, self_loop_probabilities, asynchrony)
                for states in word_states[word]
            ]
        exit_arcs = [(junctions[target], 0.0)] if target in junctions else []
        if target in graph.final_weights:
            exit_arcs.append((end_junction, lm_weight * graph.final_weights[target]))
        instances += [WordInstance(word, hmm, entry_arcs, exit_arcs) for hmm in word_hmms[word]]

    silence_hmm = _build_word_hmm(word_states[SILENCE][0], self_loop_probabilities, 0)
    junction_count = len(junctions) + 1
    for junction in range(junction_count):
        if junction not in epsilon_entries:
            instances.append(
                WordInstance(SILENCE, silence_hmm, [(junction, 0.0)], [(junction, 0.0)])
            )

    initial_scores = np.full(junction_count, -np.inf)
    initial_scores[0] = 0
    initial_scores[end_junction] = lm_weight * graph.final_weights.get(0, -np.inf)
    if optional:
        initial_scores[end_junction] = 0
    if filler:
        filler_probabilities = [*self_loop_probabilities, FILLER_SELF_LOOP_PROBABILITY]
        filler_hmm = _build_word_hmm([len(self_loop_probabilities)], filler_probabilities, 0)
        for junction in (0, end_junction):
            entry_arcs = [(junction, lm_weight * FILLER_ENTRY_WEIGHT)]
            instances.append(WordInstance(REJECTED, filler_hmm, entry_arcs, [(junction, 0.0)]))
    for junction, entries in sorted(epsilon_entries.items()):
        initial_scores[junction] = max(initial_scores[source] + w for source, w in entries)
    return _assemble_network(instances, epsilon_entries, initial_scores, end_junction)


def _assemble_network(
    instances: list[WordInstance],
    epsilon_entries: Mapping[int, list[Arc]],
    junction_scores: np.ndarray,
    end_junction: int,
) -> dict[str, Any]:
    """Number the nodes, and return the fields of `avflow.Network`."""
    node_counts = [len(instance.hmm.state_pairs) for instance in instances]
    emitting_count = sum(node_counts)
    node_count = emitting_count + len(junction_scores)
    if node_count > MAX_NODE_COUNT:
        raise AvflowError(
            f"the decoding network may have {MAX_NODE_COUNT:,} nodes, got {node_count:,}; "
            "prune the language model, or reduce its order or its vocabulary"
        )
    state_pairs: list[StatePair] = []
    incoming_arcs: list[list[Arc]] = [[] for _ in range(node_count)]
    for _, hmm, entry_arcs, exit_arcs in instances:
        first_node = len(state_pairs)
        state_pairs += hmm.state_pairs
        for node, word_arcs in enumerate(hmm.incoming_arcs, first_node):
            incoming_arcs[node] = [(first_node + source, weight) for source, weight in word_arcs]
        for junction, weight in entry_arcs:
            incoming_arcs[first_node].append((emitting_count + junction, weight))
        for junction, weight in exit_arcs:
            exit_arc = (len(state_pairs) - 1, hmm.exit_log_probability + weight)
            incoming_arcs[emitting_count + junction].append(exit_arc)
    for junction, entries in epsilon_entries.items():
        for source, weight in entries:
            incoming_arcs[emitting_count + junction].append((emitting_count + source, weight))

    arcs = [arc for node_arcs in incoming_arcs for arc in node_arcs]
    words, word_indices = np.unique([instance.word for instance in instances], return_inverse=True)
    return {
        "states": np.array(state_pairs),
        "offsets": np.cumsum([0, *map(len, incoming_arcs)]).astype(np.uint32),
        "sources": np.array([source for source, _ in arcs], np.uint32),
        "weights": np.array([weight for _, weight in arcs]),
        "finals": np.array([emitting_count + end_junction]),
        "initial_scores": np.concatenate([np.full(emitting_count, -np.inf), junction_scores]),
        "words": tuple(words.tolist()),
        "word_indices": word_indices.repeat(node_counts),
    }


def _build_word_hmm(
    states: Sequence[int], self_loop_probabilities: Sequence[float], asynchrony: int
) -> WordHmm:
    """Build a word's product HMM. With `asynchrony` 0 it is the plain left-to-right HMM."""
    positions = range(len(states))
    lags = range(-asynchrony, asynchrony + 1)
    pairs = [
        (index, index + lag) for index in positions for lag in lags if index + lag in positions
    ]
    node_indices = {pair: index for index, pair in enumerate(pairs)}
    exit_pair = (len(states), len(states))
    loop_probabilities = [self_loop_probabilities[state] for state in states]

    incoming_arcs: list[list[Arc]] = [[] for _ in pairs]
    for source, pair in enumerate(pairs):
        candidates = _list_transitions(pair, loop_probabilities, independent=asynchrony > 0)
        transitions = {
            target: probability
            for target, probability in candidates.items()
            if target in node_indices or target == exit_pair
        }
        total_probability = sum(transitions.values())
        for target, probability in transitions.items():
            log_probability = math.log(probability / total_probability)
            if target == exit_pair:
                exit_log_probability = log_probability
            else:
                incoming_arcs[node_indices[target]].append((source, log_probability))
    state_pairs = [(states[audio], states[video]) for audio, video in pairs]
    return WordHmm(state_pairs, incoming_arcs, exit_log_probability)


def _list_transitions(
    pair: StatePair, self_loop_probabilities: Sequence[float], *, independent: bool
) -> dict[StatePair, float]:
    """Return the probability of each successor of `pair`, ignoring the asynchrony limit."""
    audio_state, video_state = pair
    audio_loop = self_loop_probabilities[audio_state]
    video_loop = self_loop_probabilities[video_state]
    if not independent:
        return {pair: audio_loop, (audio_state + 1, video_state + 1): 1 - audio_loop}
    return {
        pair: audio_loop * video_loop,
        (audio_state, video_state + 1): audio_loop * (1 - video_loop),
        (audio_state + 1, video_state): (1 - audio_loop) * video_loop,
        (audio_state + 1, video_state + 1): (1 - audio_loop) * (1 - video_loop),
    }
