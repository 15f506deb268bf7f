"""Silence labels and repeated words, from label files to scores and exports."""

from itertools import accumulate, pairwise

import jiwer
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avflow import Decoding, Features, Labels
from avflow.corpus.label_files import read_labels
from avflow.export.label_text import LABEL_FORMATS
from avflow.plugin.codec import Serializer
from avflow.plugin.registry import Registry
from avflow_plugins import decoder, metrics, visemes, words

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SPELLED_WORDS = st.lists(st.sampled_from(["U", "S", "A", "B", "two"]), min_size=1, max_size=6)


def make_labels(text, start=0):
    """Return one segment of 1 s for each word of `text`."""
    return Labels([(word, index, index + 1) for index, word in enumerate(text.split(), start)])


@given(SPELLED_WORDS, SPELLED_WORDS)
def test_word_errors_of_spelled_letters_and_repeats_match_jiwer(reference, hypothesis):
    reference, hypothesis = " ".join(reference), " ".join(hypothesis)
    expected = pytest.approx(100 * jiwer.wer(reference, hypothesis))
    pair = [make_labels(hypothesis), make_labels(reference)]
    assert metrics.word_accuracy(*pair)["word_errors"] == expected
    assert metrics.word_accuracy(*map(words.transcript, pair))["word_errors"] == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.lab", "U S A"),
        ("a.ctm", "a 1 1 1 U\na 1 2 1 S\na 1 4 1 A"),
        ("a.txt", "Text: U S A\n\nWORD START END ASDSCORE\nU 0 1 1\nS 1 2 1\nA 2 3 1"),
    ],
)
def test_transcript_keeps_letter_s_of_label_file(write, name, text):
    assert words.transcript(read_labels(write(name, text))).spoken == ["u", "s", "a"]


@pytest.mark.parametrize("suffix", LABEL_FORMATS)
def test_label_export_keeps_letter_s_and_omits_silent_viseme(suffix):
    def count_s(labels):
        return LABEL_FORMATS[suffix](labels, "x").replace('"', " ").split().count("S")

    assert count_s(make_labels("U S A")) == 1
    assert count_s(visemes.from_phones(make_labels("sil b sil"))) == 0


@pytest.mark.parametrize(
    ("reference", "estimate", "expected"),
    [("U S A", "U A A", 100 * 2 / 3), ("sil S IY", "sil sil IY", 50), ("two two", "two sil", 50)],
)
def test_label_accuracy_counts_spoken_s_and_repeats(reference, estimate, expected):
    scores = metrics.label_accuracy(make_labels(estimate), make_labels(reference))
    assert (scores["edit"], scores["non_silent"]) == pytest.approx((expected, expected))


def test_silent_viseme_survives_label_operations_and_storage():
    labels = visemes.from_phones(make_labels("sil b sil iy"))
    store = Serializer(Registry())
    stored = store.decode(store.encode(labels))
    joined = Labels.join([stored.slice(0, 1.5), stored.slice(1.5, 4)])
    assert joined.shifted(1).merged().spoken == ["C", "I"]


@pytest.mark.parametrize(
    ("names", "expected"), [(("S", "stop"), ["stop"]), (("S", "stop", "sil"), ["S", "stop"])]
)
def test_decoding_treats_s_as_silence_unless_sil_is_a_class(names, expected):
    scores = Features(np.eye(len(names)), 25, names=names)
    assert Decoding(make_labels("S stop"), scores).labels.spoken == expected


@pytest.mark.parametrize(
    ("names", "expected"), [(("S", "C", "I"), ["C", "I"]), (("sil", "S", "IY"), ["S", "IY"])]
)
def test_hmm_decoder_returns_the_training_silence_label(names, expected):
    rng = np.random.default_rng(0)
    indices = np.repeat([0, 1, 2, 0], 10)
    reference = Labels.from_frames([names[index] for index in indices], 25)
    scores = [
        Features(np.eye(3)[indices] + rng.uniform(0.01, 0.1, (40, 3)), 25, names=names)
        for _ in range(6)
    ]
    model = decoder.hmm.fit(scores, [reference] * 6, rng=rng, components=1)
    decoded = model(scores[0]).labels
    assert [segment.label for segment in decoded] == [*names, names[0]]
    assert decoded.spoken == expected


def test_join_keeps_repeated_words_within_and_across_parts():
    parts = [make_labels("two two"), Labels([]), make_labels("two sil", 2), make_labels("sil", 4)]
    joined = Labels.join(parts)
    assert joined.spoken == ["two", "two", "two"]
    assert joined.segments[3:] == (("sil", 3, 5),)


def test_join_keeps_repeated_words_without_times():
    part = Labels([("two", 0, 0)])
    assert Labels.join([part, part]).slice(0, 3).spoken == ["two", "two"]


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 5)), min_size=1, max_size=8),
    st.sets(st.integers(1, 40), max_size=8),
)
def test_join_reverses_slice(segments, cut_times):
    edges = pairwise(accumulate((duration for _, duration in segments), initial=0))
    labels = Labels([(label, *edge) for (label, _), edge in zip(segments, edges, strict=True)])
    parts = [labels.slice(start, end) for start, end in pairwise([0, *sorted(cut_times), 99])]
    assert Labels.join(parts) == labels


@pytest.mark.parametrize("first_boundary", [9.7, 9.98, 10, 10.02, 10.2])
@pytest.mark.parametrize("error", [-0.04, 0, 0.04])
def test_join_counts_words_once_when_chunk_times_disagree(first_boundary, error):
    def decode(boundary):
        return Labels([("two", boundary - 0.5, boundary), ("two", boundary, boundary + 0.5)])

    parts = [decode(first_boundary).slice(0, 10), decode(first_boundary + error).slice(10, 20)]
    assert Labels.join(parts).spoken == ["two", "two"]
