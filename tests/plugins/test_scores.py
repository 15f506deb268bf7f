"""Corpus scores, against jiwer and closed forms."""

import unicodedata
from pathlib import Path

import jiwer
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avflow import Ratio
from avflow_plugins import metrics, report, words

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SENTENCE = st.lists(st.sampled_from(["a", "bb", "ab", "कि", "को"]), max_size=7).map(" ".join)


def score_text(reference, hypothesis):
    return metrics.word_accuracy(
        words.transcript(text=hypothesis), words.transcript(text=reference)
    )


@given(
    st.lists(st.tuples(SENTENCE, SENTENCE), min_size=1, max_size=5).filter(
        lambda pairs: pairs[0][0]
    )
)
def test_error_rates_pooled_over_corpus_match_jiwer(pairs):
    (row,) = report.mean([score_text(*pair) for pair in pairs]).rows
    references, hypotheses = map(list, zip(*pairs, strict=True))
    assert row["word_errors"] == pytest.approx(100 * jiwer.wer(references, hypotheses))
    assert row["character_errors"] == pytest.approx(100 * jiwer.cer(references, hypotheses))


def test_bootstrap_interval_approximates_binomial_interval():
    errors = np.random.default_rng(0).binomial(10, 0.2, 400)
    (row,) = report.mean([Ratio(count, 10) for count in errors]).rows
    assert row["mean_ci"] == pytest.approx(1.96 * np.sqrt(0.2 * 0.8 / 4000), rel=0.12)


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
@pytest.mark.parametrize(
    "text", ["Café déjà", "किताब ज़रा", "한국어 말", "می\u200cروم خانه", "Việt Nam"]
)
def test_tokenization_is_independent_of_script_and_unicode_form(form, text):
    assert len(words.transcript(text=f"“{text}!”")) == 2
    assert score_text(text, unicodedata.normalize(form, text))["character_errors"] == 0


def test_combining_mark_distinguishes_words():
    assert score_text("किताब दिन", "कताब दान")["word_errors"] == 100


def test_run_pools_scores_ranks_utterances_and_explains_blank_score(cli, write):
    write("m.csv", f"id,ref,hyp\nshort,yes,no\nlong,{'a ' * 19},{'a ' * 19}\nempty,!,!\n")
    graph = """
        avflow: 1
        steps:
          ref: {map: words.transcript, in: {text: corpus.ref}}
          hyp: {map: words.transcript, in: {text: corpus.hyp}}
          score: {map: metrics.word_accuracy, in: {estimate: hyp, reference: ref}}
          table: {reduce: report.mean, in: {values: score}}
        outputs: [score, table]
    """
    process = cli("run", write("g.yaml", graph), "--corpus=m.csv", "-o", "out", "-j1")
    assert " 5.000 " in process.out
    assert "empty: the scores are blank: the reference has no" in process.err
    worst = Path("out/report.html").read_text("utf-8").partition("with the highest word_errors")[2]
    assert worst.index("short") < worst.index("long")
