"""The state topology of word or phone HMMs, and the decoding network that is compiled from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from ..algorithms.hmm_compiler import REJECTED, SILENCE, compile_network
from ..algorithms.word_graph import WordGraph, build_word_graph
from ..support.errors import AvflowError
from .grammar import Grammar, constrain_grammar
from .labels import Labels, Segment
from .language_model import LanguageModel, Lexicon
from .signals import Array, Features


@dataclass(frozen=True, eq=False)
class Network:
    """A decoding network: emitting nodes, followed by non-emitting junctions between words.

    Arcs are stored by target node, in compressed sparse row format. With an n-gram, a junction may
    have arcs from junctions of lower index.
    """

    states: Array
    """(emitting nodes, 2): each node's model state in the audio stream and in the video stream."""
    offsets: Array
    """(nodes + 1,): the arcs into node `n` are `offsets[n]:offsets[n + 1]`."""
    sources: Array
    """(arcs,): each arc's source node."""
    weights: Array
    """(arcs,): each arc's log probability."""
    finals: Array
    """The junctions at which a sentence may end."""
    initial_scores: Array
    """(nodes,): the log scores before the first frame."""
    words: tuple[str, ...]
    word_indices: Array
    """(emitting nodes,): the index in `words` of each node's word."""

    @property
    def arcs(self) -> tuple[Array, Array, Array]:
        return self.offsets, self.sources, self.weights

    def start(self) -> Array:
        """Return a copy of `initial_scores`."""
        return self.initial_scores.copy()

    def words_along(self, nodes: Array, is_word_start: Array, features: Features) -> Labels:
        """Convert a path to timed words. Adjacent silences are merged, and so are rejections.

        Args:
            nodes: (time,): the emitting node at each frame.
            is_word_start: (time,): whether a word starts at each frame.
            features: Any features with the path's frame rate and start time.
        """
        words = [self.words[index] for index in self.word_indices[nodes[is_word_start]]]
        return _build_labels(words, is_word_start, features)


@dataclass(frozen=True, eq=False)
class Topology:
    """Left-to-right HMMs without skips. Silence may occur before, between and after words."""

    lengths: dict[str, int]
    """The state count of each word or phone, and of silence."""
    stay: Array
    """(states,): the self-loop probabilities."""
    grammar: Grammar | LanguageModel
    """The sentences of a decoder that is given no language model."""
    lexicon: Lexicon | None = None
    """For phone HMMs, each word's pronunciations. For whole-word HMMs, None."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The state names, such as `seven/3`."""
        return tuple(
            f"{word}/{index}" for word, length in self.lengths.items() for index in range(length)
        )

    @cached_property
    def word_states(self) -> dict[str, range]:
        """The state indices of each key of `lengths`."""
        word_states = {}
        first_state = 0
        for word, length in self.lengths.items():
            word_states[word] = range(first_state, first_state + length)
            first_state += length
        return word_states

    def find_word_states(
        self, words: Iterable[str], lexicon: Lexicon | None = None
    ) -> dict[str, list[list[int]]]:
        """Return the state indices of each pronunciation, for silence and for each of `words`.

        A word without a model is omitted, and so is a pronunciation with an untrained phone.

        Args:
            lexicon: For phone HMMs, pronunciations that take precedence over the topology's.
        """
        sequences_by_word = {SILENCE: [list(self.word_states[SILENCE])]}
        for word in set(words) - {SILENCE}:
            unit_sequences = [[word]]
            if self.lexicon is not None:
                pronunciations = (lexicon or {}).get(word) or self.lexicon.get(word, [])
                unit_sequences = [pronunciation.split() for pronunciation in pronunciations]
            for units in unit_sequences:
                if all(unit in self.lengths for unit in units):
                    states = [state for unit in units for state in self.word_states[unit]]
                    sequences_by_word.setdefault(word, []).append(states)
        return sequences_by_word

    @cached_property
    def _network_cache(self) -> dict[tuple[Any, ...], Network]:
        return {}

    def network(
        self,
        cue: str | None = None,
        asynchrony: int = 0,
        *,
        lm: LanguageModel | None = None,
        lm_weight: float = 1.0,
        continuous: bool = False,
        filler: bool = False,
    ) -> Network:
        """Return the recognition network, which is compiled once for each set of arguments.

        Args:
            cue: A keyword that every sentence must contain.
            asynchrony: The maximum distance, in states, between audio and video within a word.
            lm: Replaces `grammar`. Its words that have no model are left out.
            lm_weight: The factor of the language model's log probabilities.
            continuous: Allow further sentences after the first.
            filler: Allow the word `<unk>` outside sentences, and without `cue` no sentence at all.
                Its state has the index `len(names)`.

        Raises:
            AvflowError: If no sentence has a model for each word, or the network is too large.
        """
        key = (cue, asynchrony, lm and lm.digest, lm_weight, continuous, filler)
        if key in self._network_cache:
            return self._network_cache[key]
        model = lm or self.grammar
        if not isinstance(model, LanguageModel):
            model = LanguageModel.from_slots(constrain_grammar(model, cue))
        elif cue:
            model = model.require_keyword(cue)
        word_states = self.find_word_states(model.words, model.lexicon)
        graph = build_word_graph(model, word_states.keys() - {SILENCE})
        if not graph.arcs.get(0):
            unknown_words = sorted(set(model.words) - word_states.keys())
            raise AvflowError(
                "every sentence of the language model has a word without a model, such as "
                f"{', '.join(map(repr, unknown_words[:5]))}"
            )
        fields = compile_network(
            graph,
            word_states,
            self.stay.tolist(),
            asynchrony=asynchrony,
            lm_weight=lm_weight,
            continuous=continuous,
            filler=filler,
            optional=filler and not cue,
        )
        self._network_cache[key] = Network(**fields)
        return self._network_cache[key]

    def network_of(self, words: Sequence[str]) -> Network:
        """Return the forced-alignment network of the transcript `words`.

        Raises:
            AvflowError: If a word has no model.
        """
        word_states = self.find_word_states(words)
        unknown_words = ", ".join(map(repr, sorted(set(words) - word_states.keys())))
        if unknown_words:
            raise AvflowError(f"there is no model of the words {unknown_words}")
        graph = WordGraph.from_words(words)
        return Network(**compile_network(graph, word_states, self.stay.tolist()))

    def find_state_columns(self, names: Sequence[str]) -> Array:
        """Return each state's index in `names`. A missing state gets the first silence state's.

        Raises:
            AvflowError: If `names` contains none of the states.
        """
        column_indices = {name: index for index, name in enumerate(names)}
        if column_indices.keys().isdisjoint(self.names):
            raise AvflowError(
                "the scores' names must be states of the word models, "
                f"such as '{self.names[-1]}', got {list(names[:3])}"
            )
        default_index = column_indices.get(self.names[0], 0)
        return np.array([column_indices.get(name, default_index) for name in self.names])

    def ordered(self, scores: Features) -> Array:
        """Return the values of `scores` as (time, states), with columns in the order of `names`."""
        if scores.names == self.names:
            return scores.values
        return scores.values[:, self.find_state_columns(scores.names)]

    def words_along(self, states: Array, is_word_start: Array, features: Features) -> Labels:
        """Like `Network.words_along`, for a path of whole-word `states` of shape (time,).

        Raises:
            AvflowError: If the HMMs are phones, whose states do not identify a word.
        """
        if self.lexicon is not None:
            raise AvflowError("with phone HMMs, a decoder must call Network.words_along")
        words = [self.names[state].rpartition("/")[0] for state in states[is_word_start]]
        return _build_labels(words, is_word_start, features)


def _build_labels(words: Sequence[str], is_word_start: Array, features: Features) -> Labels:
    boundaries = [*np.flatnonzero(is_word_start).tolist(), len(is_word_start)]
    segments: list[Segment] = []
    for word, (start_frame, end_frame) in zip(words, pairwise(boundaries), strict=True):
        start = features.start + start_frame / features.rate
        end = features.start + end_frame / features.rate
        if word == REJECTED and [s.label for s in segments[-2:]] == [REJECTED, SILENCE]:
            segments.pop()
        if word in (SILENCE, REJECTED) and segments and segments[-1].label == word:
            start = segments.pop().start
        segments.append(Segment(word, start, end))
    return Labels(segments, REJECTED if REJECTED in words else None)


@dataclass(frozen=True, eq=False)
class WordModels:
    """The base class of a trainable node that learns an HMM for each word or phone."""

    topology: Topology
