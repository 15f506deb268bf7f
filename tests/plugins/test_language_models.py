"""The readers of ARPA, JSGF and lexicon files, and the n-gram estimator."""

import math
from itertools import product

import numpy as np
import pocketsphinx
import pytest

from avflow import AvflowError, Labels
from avflow_plugins import lm
from avflow_plugins.common.lexicon import read_lexicon

ARPA = """
    A comment before the header.
    \\data\\
    ngram 1=5
    ngram 2=3
    ngram 3=1

    \\1-grams:
    -99 <s> -0.3
    -0.7 </s>
    -2 <unk>
    -0.4 UP -0.2
    -0.5 DOWN 0.1

    \\2-grams:
    -0.1 <s> UP -0.6
    -1.9 UP DOWN
    -0.2 DOWN </s>

    \\3-grams:
    -0.05 <s> UP UP

    \\end\\
"""
JSGF = """
    #JSGF V1.0 UTF-8 en;
    grammar com.example.robot;
    /* A block
       comment. */
    public <command> = [a] (<move> | c {tag}) d*;  // A line comment.
    <move> = /3/ b+ | /1/ a c <rest>;
    <rest> = b <rest> | d;
"""


def score_sentence(model, words):
    """Return the log probability of the best path of `words` through the fields of `model`."""

    def list_successors(state, word):
        successors = [
            (target, weight)
            for (source, index, target), weight in zip(model.arcs, model.weights, strict=True)
            if source == state and model.words[index] == word
        ]
        if successors or model.backoff_states[state] < 0:
            return successors
        inherited = list_successors(model.backoff_states[state], word)
        return [(target, weight + model.backoff_weights[state]) for target, weight in inherited]

    paths = [(0, 0.0)]
    for word in words:
        paths = [
            (target, score + weight)
            for state, score in paths
            for target, weight in list_successors(state, word)
        ]
    return max((score + model.final_weights[state] for state, score in paths), default=-math.inf)


@pytest.mark.parametrize(
    ("sentence", "expected_log10"),
    [
        ("up up", -0.1 - 0.05 + (-0.2 - 0.7)),
        ("up down", -0.1 + (-0.6 - 1.9) - 0.2),
        ("down up", (-0.3 - 0.5) + (0.1 - 0.4) + (-0.2 - 0.7)),
    ],
)
def test_arpa_model_backs_off_only_for_missing_ngrams(write, sentence, expected_log10):
    model = lm.read(path=write("model.txt", ARPA))
    assert set(model.words) == {"up", "down"}
    assert score_sentence(model, sentence.split()) == pytest.approx(expected_log10 * math.log(10))


def test_jsgf_grammar_accepts_same_sentences_as_pocketsphinx(write):
    path = write("robot.gram", JSGF)
    model = lm.read(path=path)
    grammar = pocketsphinx.Jsgf(str(path))
    rule = grammar.get_rule("com.example.robot.command")
    reference = grammar.build_fsg(rule, pocketsphinx.LogMath(), 1.0)
    sentences = [words for count in range(1, 6) for words in product("abcd", repeat=count)]
    accepted = {words for words in sentences if score_sentence(model, words) > -math.inf}
    assert len(accepted) > 30
    assert accepted == {words for words in sentences if reference.accept(" ".join(words))}


def test_jsgf_weights_quotes_and_special_rules_give_expected_probabilities(write):
    text = 'public <a> = /3/ "New York" <NULL> | /1/ (x | y) | /4/ z <VOID> | /0/ w;'
    model = lm.read(path=write("grammar.txt", text))
    sentences = (["new", "york"], ["x"], ["z"], ["w"])
    probabilities = [math.exp(score_sentence(model, words)) for words in sentences]
    assert probabilities == pytest.approx([3 / 8, 1 / 16, 0, 0])


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (ARPA.replace("-1.9", "-1,9"), r":16: expected a log probability, 2 words"),
        (ARPA.replace("-1.9 UP", "-1.9"), r":16: expected a log probability, 2 words"),
        (ARPA.replace("-1.9", "0.9"), r":16: expected a log probability"),
        (ARPA.partition("-0.2 DOWN")[0], "declares 3 2-grams, but the file has 2"),
        (JSGF.replace("<rest>;", "<rest>"), r":7: invalid JSGF at '= b <rest>"),
        (JSGF.replace("b <rest>", "<rest> b"), r":7: <rest> may refer to itself only at its end"),
        (JSGF.replace("(<move>", "(<moves>"), r":5: the rule <moves> is not defined"),
        (JSGF.replace("public", ""), "must have a rule that starts with 'public'"),
        (JSGF + "<move> = a;", r":8: the rule <move> is defined twice"),
        (JSGF + "import <numbers.*>;", r":8: imports are not supported"),
        ("public <a> = <VOID>;", "has no words"),
        ("words+: *", "needs the training transcripts"),
    ],
    ids=range(12),
)
def test_reader_rejects_malformed_file_and_names_the_cause(write, text, expected_message):
    with pytest.raises(AvflowError, match=expected_message):
        lm.read(path=write("model.txt", text))


def fit_ngram(sentences, **options):
    transcripts = [Labels([(word, 0, 0) for word in text.split()]) for text in sentences]
    return lm.ngram.fit(transcripts, **options)()


def test_bigram_matches_kneser_ney_formula():
    model = fit_ngram(["a b", "a b", "b"], discount=0.5)
    # Of the four distinct bigrams, one ends in `a`, two in `b` and one in the sentence's end.
    a_after_start = 1.5 / 3 + (0.5 * 2 / 3) * (1 / 4)
    a_after_a = (0.5 / 2) * (1 / 4)
    b_after_a = 1.5 / 2 + (0.5 / 2) * (2 / 4)
    end_after_b = 2.5 / 3 + (0.5 / 3) * (1 / 4)
    expected = a_after_start * a_after_a * b_after_a * end_after_b
    assert math.exp(score_sentence(model, "aab")) == pytest.approx(expected)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_ngram_probabilities_sum_to_one_and_cover_lexicon_words(write, order):
    lexicon = write("lexicon.txt", "new N UW")
    model = fit_ngram(["a b c", "a b a", "c", "b b c a"], order=order, lexicon=lexicon)
    assert score_sentence(model, ["a", "new"]) > -math.inf
    distributions = {-1: {}}
    for state in np.argsort(model.backoff_states, kind="stable").tolist():
        inherited = distributions[model.backoff_states[state]]
        weights = {word: w + model.backoff_weights[state] for word, w in inherited.items()}
        is_own = model.arcs[:, 0] == state
        weights |= dict(zip(model.arcs[is_own, 1], model.weights[is_own], strict=True))
        distributions[state] = weights
        assert np.exp([*weights.values(), model.final_weights[state]]).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "text",
    [
        ";;; CMUdict\nREAD  R IY1 D\nREAD(1)  R EH1 D # past tense\n",
        "read\t1.0\tr iy d\n\nread\t0.5\t0.1\t1.0\t1.0\tr eh d\n",
    ],
)
def test_lexicon_formats_give_same_pronunciations(write, text):
    assert read_lexicon(write("lexicon.txt", text)) == {"read": ["R IY D", "R EH D"]}


def test_lexicon_keeps_case_that_distinguishes_phones(write):
    lexicon = read_lexicon(write("lexicon.txt", "see s i:\nshe S i:"))
    assert lexicon == {"see": ["s i:"], "she": ["S i:"]}


@pytest.mark.parametrize("line", ["read", "read,R IY D", "read R,IY,D", "new york\tN UW Y AO R K"])
def test_lexicon_rejects_malformed_line(write, line):
    with pytest.raises(AvflowError, match=r"lexicon\.txt:2: expected 'word PHONE PHONE'"):
        read_lexicon(write("lexicon.txt", f"a EY\n{line}"))
