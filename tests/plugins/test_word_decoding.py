"""Decoding with language models and phone HMMs, against enumeration and on synthetic features."""

import math
from collections import defaultdict
from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp

from avflow import AvflowError, Features, Fragments, Gaussians, Labels, Slot, Topology
from avflow_plugins import fragments, hmm, lm, streams
from avflow_plugins.common import hmm_search, word_decoding
from avflow_plugins.common.hmm_search import compute_node_posteriors, find_viterbi_path
from avflow_plugins.common.word_decoding import decode_words
from avflow_plugins.fragments import decoding as fragment_decoding

pytestmark = pytest.mark.filterwarnings("ignore:no sentence of the language model")

FORCED = {"continuous": False, "max_mismatch": None}
# Each phone has one state. `b` has two pronunciations, and `e` is a homophone of one.
LEXICON = {"a": ["X"], "b": ["Y", "X Z"], "c": ["Z Y"], "d": ["Z"], "e": ["X Z"]}
STATES = ["sil", "X", "Y", "Z"]
FRAME_COUNT = 4


class RandomProblem:
    """A random back-off trigram over `LEXICON`, random phone HMMs and random state scores."""

    def __init__(self, seed, write):
        rng = np.random.default_rng(seed)
        lines = {1: [], 2: [], 3: []}
        self.probabilities, self.backoffs = {}, {}
        for order in lines:
            for ngram in product(["<s>", *LEXICON, "</s>"], repeat=order):
                is_valid = "<s>" not in ngram[1:] and "</s>" not in ngram[:-1]
                if is_valid and (order == 1 or rng.random() < 0.35):
                    # Many n-grams are less probable than their back-off estimates.
                    self.probabilities[ngram] = rng.uniform(-2, 0)
                    self.backoffs[ngram] = rng.uniform(-0.5, 0.2) if order < 3 else 0
                    fields = [self.probabilities[ngram], *ngram, self.backoffs[ngram]]
                    lines[order].append(" ".join(map(str, fields)))
        text = ["\\data\\", *(f"ngram {order}={len(lines[order])}" for order in lines)]
        for order in lines:
            text += [f"\\{order}-grams:", *lines[order]]
        self.lm = lm.read(path=write("random.arpa", "\n".join(text)))
        self.topology = Topology(dict.fromkeys(STATES, 1), rng.uniform(0.2, 0.8, 4), (), LEXICON)
        values = rng.normal(0, 4, (FRAME_COUNT, len(STATES)))
        self.scores = Features(values, 100, names=self.topology.names)

    def score_ngram(self, ngram):
        if ngram in self.probabilities:
            return self.probabilities[ngram]
        return self.backoffs.get(ngram[:-1], 0) + self.score_ngram(ngram[1:])

    def score_sentence(self, words):
        tokens = ("<s>", *words, "</s>")
        ngrams = [tokens[max(0, end - 3) : end] for end in range(2, len(tokens) + 1)]
        return math.log(10) * sum(map(self.score_ngram, ngrams))

    def list_paths(self):
        """Return each path's score, its words, and its word at each frame."""
        units = [(word, text.split()) for word in LEXICON for text in LEXICON[word]]
        paths = []

        def extend_path(score, words, frame_words, pending_phones):
            start = len(frame_words)
            if not pending_phones and start == FRAME_COUNT:
                spoken = [word for word in words if word != "sil"]
                paths.append((score + self.score_sentence(spoken), spoken, frame_words))
            elif not pending_phones:
                for word, phones in [*units, ("sil", ["sil"])]:
                    extend_path(score, [*words, word], frame_words, phones)
            else:
                state = STATES.index(pending_phones[0])
                loop = self.topology.stay[state]
                for length in range(1, FRAME_COUNT - start + 1):
                    added = self.scores.values[start : start + length, state].sum()
                    added += math.log(loop ** (length - 1) * (1 - loop))
                    longer_frame_words = frame_words + words[-1:] * length
                    extend_path(score + added, words, longer_frame_words, pending_phones[1:])

        extend_path(0.0, [], [], [])
        return paths


@pytest.mark.parametrize("cue", [None, "c"])
@pytest.mark.parametrize("seed", range(6))
def test_trigram_search_matches_enumeration_of_all_paths(write, seed, cue):
    problem = RandomProblem(seed, write)
    paths = [path for path in problem.list_paths() if cue is None or cue in path[1]]
    best_score, best_words, _ = max(paths)

    network = problem.topology.network(cue, lm=problem.lm)
    emissions = problem.scores.values[:, network.states[:, 0]]
    assert find_viterbi_path(network, emissions).score == pytest.approx(best_score)
    total_score = logsumexp([score for score, _, _ in paths])
    assert compute_node_posteriors(network, emissions).score == pytest.approx(total_score)

    arguments = {"topology": problem.topology, "cue": cue, "lm": problem.lm, "lm_weight": 1}
    assert hmm.decode(problem.scores, **arguments, **FORCED).spoken == best_words
    result = streams.decode(problem.scores, problem.scores, weight=0.3, **arguments, **FORCED)
    assert result.spoken == best_words


@pytest.mark.parametrize("seed", range(3))
def test_confidence_is_highest_word_posterior_over_enumerated_paths(write, monkeypatch, seed):
    monkeypatch.setattr(word_decoding, "CONFIDENCE_MIDPOINT", math.inf)
    problem = RandomProblem(seed, write)
    paths = problem.list_paths()
    total_score = logsumexp([0.5 * score for score, _, _ in paths])
    posteriors = defaultdict(float)
    for score, _, frame_words in paths:
        for frame, word in enumerate(frame_words):
            posteriors[frame, word] += math.exp(0.5 * score - total_score)

    topology, scores = problem.topology, problem.scores
    network = topology.network(lm=problem.lm)
    labels = decode_words(
        topology, network, scores.values, None, scores, max_mismatch=None, posterior_scale=0.5
    )
    expected = [
        max(posteriors[frame, word] for frame in range(*scores.find_row_range(start, end)))
        for word, start, end in labels
    ]
    assert labels.confidences == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(6))
def test_example_decoder_with_trigram_matches_enumeration(write, seed):
    example = pytest.importorskip("avflow_examples.words", reason="install ./examples")
    problem = RandomProblem(seed, write)
    _, best_words, _ = max(problem.list_paths())
    assert example.beam(problem.scores, problem.topology, lm=problem.lm).spoken == best_words


def test_search_in_chunks_finds_same_path(write, monkeypatch):
    problem = RandomProblem(0, write)
    network = problem.topology.network(lm=problem.lm, continuous=True)
    emissions = np.random.default_rng(0).normal(0, 3, (90, 4))[:, network.states[:, 0]]
    expected = find_viterbi_path(network, emissions)
    monkeypatch.setattr(hmm_search, "MAX_CHUNK_CELL_COUNT", 1)
    for field, expected_field in zip(find_viterbi_path(network, emissions), expected, strict=True):
        assert np.array_equal(field, expected_field)


def decode_single_fragment(ratemap, model, topology, **options):
    """Run the fragment decoder with every cell present, so that it needs no mask."""
    ones = np.ones(ratemap.values.shape, int)
    regions = Fragments(ratemap.with_values(ones), ratemap.with_values(ones))
    return fragments.decode(ratemap, regions, model, topology, alpha=1e-9, levels=(0,), **options)


@pytest.mark.parametrize("seed", range(3))
def test_fragment_decoder_with_trigram_matches_viterbi(write, seed):
    problem = RandomProblem(seed, write)
    rng = np.random.default_rng(seed)
    gaussians = Gaussians(np.ones((1, 4)), rng.uniform(0, 1, (1, 4, 6)), np.full((1, 4, 6), 0.1))
    model = hmm.gmm(problem.topology.names, gaussians)
    ratemap = Features(rng.uniform(0, 1, (30, 6)), 100)
    options = {"lm": problem.lm, "lm_weight": 1, **FORCED}
    expected = hmm.decode(model(ratemap), problem.topology, **options)
    assert len(expected.spoken) > 1
    assert decode_single_fragment(ratemap, model, problem.topology, **options).labels == expected


PHONE_NAMES = ["sil", *"ABCDEFGH"]
PHONE_MEANS = np.random.default_rng(0).uniform(1, 9, (len(PHONE_NAMES), 3, 12))
TRAINING_WORDS = ["abc", "def", "gha", "bed", "fag", "hec"]
GRAMMAR = "public <sentence> = (abc | def) (gha | bed | cab) (fag | hec);"


def sample_features(rng, words):
    """Sample `words` between silences. Each letter is a phone of three states."""
    phones = ["sil", *"".join(words).upper(), "sil"]
    state_means = np.concatenate([PHONE_MEANS[PHONE_NAMES.index(phone)] for phone in phones])
    means = state_means.repeat(rng.integers(4, 7, len(state_means)), axis=0)
    return Features(means + rng.normal(0, 0.5, means.shape), 100)


@pytest.fixture(scope="module")
def phone_models(tmp_path_factory):
    """Phone HMMs for `GRAMMAR`, whose word `cab` is in no training utterance."""
    directory = tmp_path_factory.mktemp("phones")
    grammar, lexicon = directory / "grammar.jsgf", directory / "lexicon.txt"
    grammar.write_text(GRAMMAR)
    lexicon.write_text("\n".join(f"{word} {' '.join(word)}" for word in [*TRAINING_WORDS, "cab"]))
    rng = np.random.default_rng(0)
    sentences = [rng.choice(TRAINING_WORDS, 3).tolist() for _ in range(40)]
    features = [sample_features(rng, words) for words in sentences]
    transcripts = [Labels([(word, 0, 0) for word in words]) for words in sentences]
    options = {"grammar": grammar, "lexicon": lexicon, "components": 1}
    return hmm.phones.fit(features, transcripts, rng=rng, **options)


def decode_sentences(models, sentences, decoder="audio", **options):
    rng = np.random.default_rng(1)
    features = Features.join([sample_features(rng, text.split()) for text in sentences])
    if decoder == "fragments":
        return decode_single_fragment(features, models, models.topology, **options).labels
    if decoder == "streams":
        return streams.decode(models(features), models(features), models.topology, **options)
    return hmm.decode(models(features), models.topology, **options)


def test_phone_hmms_recognize_word_that_is_only_in_lexicon(phone_models):
    assert decode_sentences(phone_models, ["def cab hec"]).spoken == ["def", "cab", "hec"]


def test_language_model_adds_word_with_its_own_lexicon_and_notes_untrained_phone(
    phone_models, write
):
    lexicon = write("new.txt", "head H E A D\nzed Z E D")
    model = lm.read(path=write("new.jsgf", "public <a> = (head | abc | zed)+;"), lexicon=lexicon)
    with pytest.warns(UserWarning, match="whose phones were all trained: zed$"):
        labels = decode_sentences(phone_models, ["head abc head"], lm=model)
    assert labels.spoken == ["head", "abc", "head"]


@pytest.mark.parametrize("decoder", ["audio", "streams", "fragments"])
def test_decoder_finds_each_sentence_and_rejects_other_speech(phone_models, decoder, monkeypatch):
    monkeypatch.setattr(fragment_decoding, "MAX_CHUNK_SECONDS", 4)
    sentences = ["abc gha fag", "hhh ccc ggg ddd", "def bed hec", "def cab fag"]
    labels = decode_sentences(phone_models, sentences, decoder)
    assert labels.spoken == "abc gha fag def bed hec def cab fag".split()
    assert [segment.label for segment in labels].count("<unk>") == 1
    assert min(labels.confidences) > 0.5
    assert len(decode_sentences(phone_models, sentences, decoder, **FORCED).spoken) == 3


def test_sentence_with_atypical_durations_is_rejected_unless_cue_requires_it(phone_models):
    features = sample_features(np.random.default_rng(0), ["abc", "gha", "fag"])
    scores = phone_models(features.with_values(features.values.repeat(8, axis=0)))
    with pytest.warns(UserWarning, match="no sentence of the language model fits the speech at"):
        assert hmm.decode(scores, phone_models.topology).spoken == []
    labels = hmm.decode(scores, phone_models.topology, "abc")
    assert labels.spoken == ["abc", "gha", "fag"]
    assert max(labels.confidences[1:4]) < 0.1


def test_confidence_is_shared_between_homophones_in_every_window(phone_models, write):
    lexicon = write("new.txt", "twin B E D")
    model = lm.read(path=write("new.jsgf", "public <a> = abc (bed | twin);"), lexicon=lexicon)
    labels = decode_sentences(phone_models, ["abc bed"] * 12, lm=model)
    pairs = zip(labels, labels.confidences, strict=True)
    confidences = [confidence for segment, confidence in pairs if segment.label != "sil"]
    assert confidences == pytest.approx([1, 0.5] * 12, abs=0.02)


def test_slice_and_join_keep_each_confidence_with_its_word():
    labels = Labels([("a", 0, 1), ("b", 1, 2), ("c", 2, 3)], confidences=[0.1, 0.2, 0.3])
    assert labels.slice(1.5, 3).shifted(1).confidences == [0.2, 0.3]
    assert Labels.join([labels.slice(0, 1.5), labels.slice(1.5, 3)]).confidences == [0.1, 0.2, 0.3]


def test_network_rejects_language_model_without_any_modeled_sentence(write):
    topology = Topology({"sil": 1, "a": 2}, np.full(3, 0.5), (Slot("w", ("a",)),))
    model = lm.read(path=write("new.jsgf", "public <a> = a b;"))
    with pytest.raises(AvflowError, match="has a word without a model, such as 'b'"):
        topology.network(lm=model)
