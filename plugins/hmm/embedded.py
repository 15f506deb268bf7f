"""Whole-word and phone HMMs with Gaussian mixtures."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Ge

from avflow import Features, Labels, LanguageModel, Many, Validate, node, note

from ..common.hmm_training import (
    ANY_SENTENCE,
    MAX_TRAINING_FRAMES,
    GaussianWords,
    train_word_models,
)
from ..common.language_models import Grammar, list_words, read_grammar
from ..common.lexicon import (
    LexiconPath,
    find_dictionary_pronunciations,
    find_pronunciations,
    list_added_words,
    read_lexicon,
)
from ..common.training import sample_utterance_indices
from ..common.words import GRID_SENTENCE

GRID_GRAMMAR = Path(__file__).with_name("grid_grammar.txt")
GRID_LEXICON = Path(__file__).with_name("grid_lexicon.txt")
MIN_STATES_PER_WORD = 4

GrammarPath = Annotated[Path | None, Validate(read_grammar)]


@node(stage="word_models", context=0)
@dataclass(frozen=True, eq=False)
class words(GaussianWords):
    """Score the states (time, states) of a left-to-right GMM-HMM for each word."""

    @classmethod
    def fit(
        cls,
        features: Many[Features],
        words: Many[Labels],
        *,
        rng: np.random.Generator,
        grammar: GrammarPath = None,
        lexicon: LexiconPath = None,
        per_phone: Annotated[int, Ge(1)] = 2,
        states: Annotated[int, Ge(1)] | None = None,
        components: Annotated[int, Ge(1)] = 4,
        rounds: Annotated[int, Ge(1)] = 3,
        times: bool = True,
    ) -> words:
        """Train by embedded re-estimation, on up to 600,000 frames.

        Args:
            features: Each utterance's features (time, size).
            words: Each utterance's transcript.
            grammar: A slot grammar, a JSGF grammar or an ARPA n-gram, for decoders that have no
                `lm`. The default is GRID's for GRID's sentences, and otherwise a word loop.
            lexicon: Pronunciations in CMUdict's format, which take precedence over GRID's and
                CMUdict's.
            per_phone: The number of states for each phone of a word. A word has at least four.
            states: A fixed state count for every word, which overrides `per_phone`.
            components: The maximum number of Gaussians in a state's mixture.
            rounds: The Baum-Welch iterations at each mixture size.
            times: Initialize from the transcripts' word times, where they have them.
        """
        utterances, vocabulary = _sample_utterances(rng, features, words)
        if states:
            state_counts = dict.fromkeys(vocabulary, states)
        else:
            state_counts = {}
            custom_lexicon = read_lexicon(GRID_LEXICON) | read_lexicon(lexicon)
            for word, variants in find_pronunciations(vocabulary, custom_lexicon).items():
                phone_count = len(variants[0].split())
                state_counts[word] = max(MIN_STATES_PER_WORD, per_phone * phone_count)
        topology, gaussians = train_word_models(
            utterances, state_counts, _load_grammar(grammar, utterances), components, rounds, times
        )
        return cls(topology, gaussians)


@node(stage="word_models", context=0)
@dataclass(frozen=True, eq=False)
class phones(GaussianWords):
    """Score the states (time, states) of a left-to-right GMM-HMM for each phone.

    A word is the concatenation of its phones, so it need not occur in the training data.
    """

    @classmethod
    def fit(
        cls,
        features: Many[Features],
        words: Many[Labels],
        *,
        rng: np.random.Generator,
        grammar: GrammarPath = None,
        lexicon: LexiconPath = None,
        states: Annotated[int, Ge(1)] = 3,
        components: Annotated[int, Ge(1)] = 8,
        rounds: Annotated[int, Ge(1)] = 3,
        times: bool = True,
    ) -> phones:
        """Train context-independent phones by embedded re-estimation, on up to 600,000 frames.

        Args:
            features: Each utterance's features (time, size).
            words: Each utterance's transcript.
            grammar: A slot grammar, a JSGF grammar or an ARPA n-gram, for decoders that have no
                `lm`. The default is GRID's for GRID's sentences, and otherwise a word loop.
            lexicon: Pronunciations in CMUdict's format, which take precedence over GRID's and
                CMUdict's. If there are at most 5,000 words, `*` in a slot grammar includes them.
            states: The state count of each phone.
            components: The maximum number of Gaussians in a state's mixture.
            rounds: The Baum-Welch iterations at each mixture size.
            times: Initialize from the transcripts' word times, where they have them.
        """
        utterances, vocabulary = _sample_utterances(rng, features, words)
        sentences = _load_grammar(grammar, utterances)
        custom_lexicon = read_lexicon(GRID_LEXICON)
        if not _is_grid_corpus(utterances):
            # GRID's `a` is only the letter, and its accent is British.
            custom_lexicon |= find_dictionary_pronunciations(custom_lexicon)
        custom_lexicon |= read_lexicon(lexicon)
        pronunciations = find_pronunciations(vocabulary, custom_lexicon)
        phone_names = {
            phone
            for variants in pronunciations.values()
            for variant in variants
            for phone in variant.split()
        }
        # `words` also has the utterances that were not sampled, which `hmm.align` must cover.
        added_words = {word for transcript in words for word in transcript.spoken}
        added_words.update(list_words(sentences), list_added_words(lexicon))
        pronunciations |= find_dictionary_pronunciations(added_words - custom_lexicon.keys())
        for word in sorted(added_words & custom_lexicon.keys()):
            pronunciations[word] = custom_lexicon[word]
        state_counts = dict.fromkeys(sorted(phone_names), states)
        topology, gaussians = train_word_models(
            utterances, state_counts, sentences, components, rounds, times, pronunciations
        )
        return cls(topology, gaussians)


def _sample_utterances(
    rng: np.random.Generator, features: Many[Features], transcripts: Many[Labels]
) -> tuple[list[tuple[Features, Labels]], list[str]]:
    """Return the training utterances, and their sorted vocabulary."""
    indices = sample_utterance_indices(rng, features, MAX_TRAINING_FRAMES)
    utterances = [(features[index], transcripts[index]) for index in indices]
    return utterances, sorted({word for _, transcript in utterances for word in transcript.spoken})


def _is_grid_corpus(utterances: Sequence[tuple[Features, Labels]]) -> bool:
    """Return whether most transcripts are sentences of GRID."""
    sentences = [" ".join(transcript.spoken) for _, transcript in utterances]
    return sum(bool(GRID_SENTENCE.fullmatch(text)) for text in sentences) > len(sentences) / 2


def _load_grammar(
    path: Path | None, utterances: Sequence[tuple[Features, Labels]]
) -> Grammar | LanguageModel:
    """Return the grammar at `path`, or else the default for the transcripts of `utterances`."""
    if path is not None:
        return read_grammar(path)
    if _is_grid_corpus(utterances):
        return read_grammar(GRID_GRAMMAR)
    note("no 'grammar' is set, so a decoder without an 'lm' allows any sequence of words")
    return ANY_SENTENCE
