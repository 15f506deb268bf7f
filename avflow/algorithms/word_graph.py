"""Expand a language model into a word graph, which has epsilon arcs instead of back-off.

An epsilon arc to the lower-order state would also reach the words that have an n-gram of their
own, and so give them two probabilities. Instead, the arcs of each state are the leaves of a binary
tree over the word indices, and a state links only to the subtrees for which it has no arc. The
result is exact, and has O(log(word count)) arcs for each n-gram.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from ..support.errors import AvflowError

MAX_ARC_COUNT = 2_000_000


class Automaton(Protocol):
    """The fields of `avflow.LanguageModel` that the expansion reads."""

    @property
    def words(self) -> tuple[str, ...]: ...
    @property
    def arcs(self) -> NDArray[Any]: ...
    @property
    def weights(self) -> NDArray[Any]: ...
    @property
    def final_weights(self) -> NDArray[Any]: ...
    @property
    def backoff_states(self) -> NDArray[Any]: ...
    @property
    def backoff_weights(self) -> NDArray[Any]: ...


class WordArc(NamedTuple):
    word: str | None
    """None for an epsilon arc."""
    target: int
    weight: float


class WordGraph(NamedTuple):
    """An acceptor of sentences. It starts in state 0, which no arc enters."""

    arcs: dict[int, list[WordArc]]
    """The outgoing arcs of each state. An epsilon arc's source precedes its target."""
    final_weights: dict[int, float]

    @classmethod
    def from_words(cls, words: Sequence[str]) -> WordGraph:
        """Return the acceptor of the single sentence `words`."""
        arcs = {index: [WordArc(word, index + 1, 0.0)] for index, word in enumerate(words)}
        return cls(arcs, {len(words): 0.0})


def build_word_graph(model: Automaton, vocabulary: Collection[str]) -> WordGraph:
    """Return the sentences of `model` whose words are all in `vocabulary`.

    Raises:
        AvflowError: If the graph has more than `MAX_ARC_COUNT` arcs.
    """
    expander = _BackoffExpander(model, vocabulary)
    arcs: dict[int, list[WordArc]] = {}
    pending_states = [0]
    while pending_states:
        state = pending_states.pop()
        if state in arcs:
            continue
        arcs[state] = expander.list_arcs(state, 0, len(model.words), 0.0, inline=True)
        pending_states += expander.target_states
        expander.target_states.clear()
        if expander.arc_count > MAX_ARC_COUNT:
            raise AvflowError(
                f"the language model expands to more than {MAX_ARC_COUNT:,} arcs; "
                "prune it, or reduce its order or its vocabulary"
            )
    final_weights = {state: float(model.final_weights[state]) for state in arcs}
    final_weights = {state: weight for state, weight in final_weights.items() if weight > -math.inf}
    # Subtrees are created after their children.
    arcs = dict(sorted(arcs.items())) | dict(reversed(expander.subtree_arcs.items()))
    return _remove_dead_states(WordGraph(arcs, final_weights))


class _BackoffExpander:
    """Lists the arcs of a state, including those that it inherits by back-off.

    Attributes:
        subtree_arcs: The outgoing arcs of each state that stands for a subtree.
        target_states: The model's states that the listed arcs enter.
        arc_count: The number of arcs that were listed.
    """

    def __init__(self, model: Automaton, vocabulary: Collection[str]) -> None:
        self.subtree_arcs: dict[int, list[WordArc]] = {}
        self.target_states: list[int] = []
        self.arc_count = 0
        self._backoff_states = model.backoff_states.tolist()
        self._backoff_weights = model.backoff_weights.tolist()
        self._subtree_states: dict[tuple[int, int, int], int] = {}
        # By source state, in the order of the word indices.
        self._word_indices: dict[int, list[int]] = defaultdict(list)
        self._arcs: dict[int, list[WordArc]] = defaultdict(list)
        rows = zip(model.arcs.tolist(), model.weights.tolist(), strict=True)
        for (source, word_index, target), weight in sorted(rows):
            if model.words[word_index] in vocabulary:
                self._word_indices[source].append(word_index)
                self._arcs[source].append(WordArc(model.words[word_index], target, weight))

    def list_arcs(
        self, state: int, start: int, end: int, weight: float, *, inline: bool
    ) -> list[WordArc]:
        """Return the arcs of `state` for the word indices `start:end`, with `weight` added.

        Args:
            inline: List the state's own arcs, instead of an epsilon arc to a shared subtree.
        """
        first = bisect_left(self._word_indices[state], start)
        last = bisect_left(self._word_indices[state], end)
        backoff_state = self._backoff_states[state]
        if first == last:
            if backoff_state < 0:
                return []
            weight += self._backoff_weights[state]
            return self.list_arcs(backoff_state, start, end, weight, inline=False)
        if end - start == 1 or (backoff_state < 0 and (inline or last - first == 1)):
            arcs = self._arcs[state][first:last]
            self.target_states += [arc.target for arc in arcs]
            self.arc_count += len(arcs)
            return [WordArc(word, target, weight + own) for word, target, own in arcs]
        if inline:
            return self._list_child_arcs(state, start, end, weight, inline=True)

        key = (state, start, end)
        if key not in self._subtree_states:
            arcs = self._list_child_arcs(state, start, end, 0.0, inline=False)
            self._subtree_states[key] = len(self._backoff_states) + len(self.subtree_arcs)
            self.subtree_arcs[self._subtree_states[key]] = arcs
        self.arc_count += 1
        return [WordArc(None, self._subtree_states[key], weight)]

    def _list_child_arcs(
        self, state: int, start: int, end: int, weight: float, *, inline: bool
    ) -> list[WordArc]:
        middle = (start + end) // 2
        left_arcs = self.list_arcs(state, start, middle, weight, inline=inline)
        return left_arcs + self.list_arcs(state, middle, end, weight, inline=inline)


def _remove_dead_states(graph: WordGraph) -> WordGraph:
    """Remove the states from which no final state can be reached."""
    sources_by_target = defaultdict(list)
    for source, state_arcs in graph.arcs.items():
        for arc in state_arcs:
            sources_by_target[arc.target].append(source)
    live_states = set()
    pending_states = list(graph.final_weights)
    while pending_states:
        state = pending_states.pop()
        if state not in live_states:
            live_states.add(state)
            pending_states += sources_by_target[state]
    arcs = {
        source: [arc for arc in state_arcs if arc.target in live_states]
        for source, state_arcs in graph.arcs.items()
        if source in live_states
    }
    return WordGraph(arcs, graph.final_weights)
