"""A word-level language model: a grammar or an n-gram, as a weighted finite-state acceptor."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np

from ..support.errors import AvflowError
from .grammar import Grammar, normalize_keyword
from .signals import Array

# Each word's pronunciations, as space-separated phones.
type Lexicon = dict[str, list[str]]


@dataclass(frozen=True, eq=False)
class LanguageModel:
    """An acceptor with back-off. It starts in state 0, which no arc enters.

    Weights are natural logarithms of probabilities.
    """

    words: tuple[str, ...]
    arcs: Array
    """(arcs, 3): each arc's source state, index in `words` and target state."""
    weights: Array
    """(arcs,)"""
    final_weights: Array
    """(states,): the weight of ending the sentence, or -inf."""
    backoff_states: Array
    """(states,): the state that scores the words for which a state has no arc, or -1."""
    backoff_weights: Array
    """(states,): the weight that back-off adds."""
    lexicon: Lexicon = field(default_factory=dict)
    """Pronunciations of `words`, which take precedence over those of phone models."""

    @classmethod
    def from_arcs(
        cls,
        arcs: Iterable[tuple[int, str, int, float]],
        final_weights: Mapping[int, float],
        backoffs: Mapping[int, tuple[int, float]] | None = None,
    ) -> LanguageModel:
        """Build a model from plain values.

        Args:
            arcs: Each arc's source state, word, target state and weight.
            final_weights: By state, for the states in which a sentence may end.
            backoffs: By state, its back-off state and weight.
        """
        arcs = list(arcs)
        backoffs = backoffs or {}
        words = tuple(dict.fromkeys(word for _, word, _, _ in arcs))
        word_indices = {word: index for index, word in enumerate(words)}
        rows = [(source, word_indices[word], target) for source, word, target, _ in arcs]
        table = np.array(rows, np.int32).reshape(-1, 3)
        last_state = max([int(table[:, ::2].max(initial=0)), *final_weights, *backoffs])
        states = range(last_state + 1)
        state_backoffs = [backoffs.get(state, (-1, 0.0)) for state in states]
        return cls(
            words,
            table,
            np.array([weight for *_, weight in arcs], float),
            np.array([final_weights.get(state, -math.inf) for state in states], float),
            np.array([state for state, _ in state_backoffs], np.int32),
            np.array([weight for _, weight in state_backoffs], float),
        )

    @classmethod
    def from_slots(cls, grammar: Grammar) -> LanguageModel:
        """Convert a slot grammar. The words that may follow a slot are equally probable."""
        edges = []
        reachable_states = [0]
        for target, slot in enumerate(grammar, 1):
            sources = [*reachable_states, target] if slot.repeats else reachable_states
            edges += [(source, word, target) for source, word in product(sources, slot.words)]
            reachable_states = [*reachable_states, target] if slot.optional else [target]
        out_degrees = np.bincount([source for source, _, _ in edges])
        arcs = [(*edge, -math.log(out_degrees[edge[0]])) for edge in edges]
        return cls.from_arcs(arcs, dict.fromkeys(reachable_states, 0.0))

    @cached_property
    def digest(self) -> bytes:
        """Identifies the content, so that copies of one model share a compiled network."""
        digest = hashlib.sha256(repr((self.words, self.lexicon, len(self.arcs))).encode())
        arrays = (self.final_weights, self.backoff_states, self.backoff_weights)
        for array in (self.arcs, self.weights, *arrays):
            digest.update(array.tobytes())
        return digest.digest()

    def require_keyword(self, cue: str) -> LanguageModel:
        """Return a model of the sentences that contain the word `cue`, with the same weights.

        Raises:
            AvflowError: If `cue` is not one of `words`.
        """
        keyword = normalize_keyword(cue)
        if keyword not in self.words:
            raise AvflowError(f"cue must be a word of the language model, got '{cue}'")
        # The keyword leads into a second copy of the states, and only that copy has final states.
        offset = len(self.final_weights)
        arcs_before = self.arcs.copy()
        arcs_before[self.arcs[:, 1] == self.words.index(keyword), 2] += offset
        backoff_states_after = np.where(self.backoff_states < 0, -1, self.backoff_states + offset)
        return replace(
            self,
            arcs=np.concatenate([arcs_before, self.arcs + np.array([offset, 0, offset])]),
            weights=np.tile(self.weights, 2),
            final_weights=np.concatenate([np.full(offset, -np.inf), self.final_weights]),
            backoff_states=np.concatenate([self.backoff_states, backoff_states_after]),
            backoff_weights=np.tile(self.backoff_weights, 2),
        )
