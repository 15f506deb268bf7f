"""`compare` against jiwer, SciPy and the runs' own tables."""

import csv
import json
from pathlib import Path

import jiwer
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import avflow
from avflow import Ratio
from avflow.export.paired_test import compare_pooled

WORD_GRAPH = """
avflow: 2
steps:
  reference: {map: words.transcript, in: {text: corpus.text}}
  hypothesis: {map: words.transcript, in: {text: corpus.a}}
  score: {map: metrics.word_accuracy, in: {estimate: hypothesis, reference: reference}}
  table: {reduce: report.mean, in: {values: score}}
outputs: [score, table]
"""
# Reference, system a and system b. System b is better on most utterances, and worse in total.
UTTERANCES = [("yes go", "no go", "yes go")] * 8 + [("w " * 40, "w " * 40, "x w " * 20)]


@pytest.fixture
def run_systems(cli, write):
    def run(utterances, *options):
        lines = [f"u{index},{','.join(texts)}" for index, texts in enumerate(utterances)]
        write("m.csv", "\n".join(["id,text,a,b", *lines]))
        command = ["run", write("g.yaml", WORD_GRAPH), "--corpus=m.csv", "-j1", *options]
        for system in "ab":
            result = cli(*command, "-o", system, f"--set=hypothesis.in.text=corpus.{system}")
            assert result.code == 0, result.err

    return run


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def compare_by_score():
    return {row["score"]: row for row in avflow.compare("a", "b").rows}


def remove_ratio_terms():
    """Rewrite the scores as avflow 0.3 saved them."""
    for system in "ab":
        record_path = Path(system, "run.json")
        record_path.write_text(json.dumps(json.loads(record_path.read_text()) | {"format": 1}))
        rows = read_rows(f"{system}/score.csv")
        names = [name for name in rows[0] if not name.endswith(("_numerator", "_denominator"))]
        with Path(system, "score.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, names, extrasaction="ignore")
            writer.writeheader()
            writer.writerows(rows)


def test_compare_pools_error_rates_like_jiwer_and_the_table(run_systems):
    run_systems([*UTTERANCES, ("!", "!", "inserted words")])
    references, *systems = map(list, zip(*UTTERANCES, ("", "", "inserted words"), strict=True))
    comparison = compare_by_score()
    assert list(comparison) == ["word_errors", "character_errors"]
    for score, measure in (("word_errors", jiwer.wer), ("character_errors", jiwer.cer)):
        row = comparison[score]
        expected = [100 * measure(references, hypotheses) for hypotheses in systems]
        in_tables = [float(read_rows(f"{system}/table.csv")[0][score]) for system in "ab"]
        assert [row["baseline"], row["mean"]] == pytest.approx(expected)
        assert in_tables == pytest.approx(expected)
        assert row["difference"] == pytest.approx(expected[1] - expected[0])
        assert row["p"] > 0.05
        assert row["ci"] > abs(row["difference"])


def test_compare_never_averages_rates_of_format_1_results(run_systems):
    run_systems(UTTERANCES, "--set=outputs=[score]")
    remove_ratio_terms()
    assert compare_by_score()["word_errors"]["difference"] is None


def test_compare_tests_format_1_results_with_equal_denominators(run_systems):
    run_systems([("a b", "a b", "x y"), ("a b", "a x", "a x"), ("a b", "a b", "a x")])
    remove_ratio_terms()
    expected = stats.ttest_rel([100, 50, 50], [0, 50, 0])
    assert compare_by_score()["word_errors"]["p"] == pytest.approx(expected.pvalue)


@given(st.integers(0, 1000), st.integers(3, 30))
def test_paired_test_with_equal_denominators_matches_scipy(seed, count):
    baseline, other = np.random.default_rng(seed).uniform(0, 6, (2, count))
    actual = compare_pooled(*([Ratio(x, 6) for x in errors] for errors in (baseline, other)))
    expected = stats.ttest_rel(other / 6, baseline / 6)
    assert actual.p_value == pytest.approx(expected.pvalue)
    assert actual.half_interval == pytest.approx(np.ptp(expected.confidence_interval()) / 2)


def draw_errors(rng, count, rates):
    lengths = rng.geometric(0.08, count)
    difficulty = rng.uniform(0.2, 1.8, count)
    return lengths, *(rng.binomial(lengths, rate * difficulty) for rate in rates)


def compare_errors(lengths, baseline, other):
    ratios = [list(map(Ratio, errors, lengths, strict=True)) for errors in (baseline, other)]
    return compare_pooled(*ratios)


@pytest.mark.parametrize("seed", range(3))
def test_paired_test_matches_scipy_bootstrap_and_permutation_test(seed):
    rng = np.random.default_rng(seed)
    lengths, baseline, other = draw_errors(rng, 300, (0.2, 0.21))
    actual = compare_errors(lengths, baseline, other)
    bootstrap = stats.bootstrap(
        (other - baseline, lengths), lambda x, n: x.sum() / n.sum(), paired=True, rng=rng
    )
    permutation = stats.permutation_test(
        (other - baseline,), np.sum, permutation_type="samples", rng=rng
    )
    expected_interval = np.ptp(bootstrap.confidence_interval) / 2
    assert actual.half_interval == pytest.approx(expected_interval, rel=0.06)
    assert actual.p_value == pytest.approx(permutation.pvalue, abs=0.04)


def test_paired_test_rejects_five_percent_of_equal_systems():
    rng = np.random.default_rng(0)
    p_values = [compare_errors(*draw_errors(rng, 20, (0.2, 0.2))).p_value for _ in range(1000)]
    assert 0.03 < np.mean(np.array(p_values) < 0.05) < 0.07


def test_paired_test_has_no_p_value_without_variance():
    assert compare_pooled([0.1, 0.2, 0.7], [0.1, 0.2, 0.7]).p_value is None
    assert compare_pooled([1.0], [2.0]).half_interval is None
    assert compare_pooled([Ratio(1, 0)], [Ratio(2, 0)]).difference is None


@pytest.mark.parametrize("axis", ["p", "n", "score", "mean", "run", "value"])
def test_compare_keeps_names_and_types_of_axis_values(cli, write, axis):
    plugin = """
        from typing import Any
        from avflow import node

        @node
        def score(x: int, *, setting: Any, gain: int) -> float:
            return x * gain
    """
    graph = f"""
        avflow: 2
        sweep: {{{axis}: [-5, 0.0001, '=a', '007', null]}}
        steps:
          s: {{map: lab.score, in: {{x: corpus.x}}, with: {{setting: ${axis}, gain: 1}}}}
          table: {{reduce: report.mean, in: {{values: s}}}}
        outputs: [s, table]
    """
    write("m.csv", "id,x\na,1\nb,2\nc,6")
    command = ["run", write("g.yaml", graph), "--corpus=m.csv", "--plugin", write("lab.py", plugin)]
    for gain in (1, 2):
        assert cli(*command, "-j1", "-o", f"out{gain}", f"--set=s.with.gain={gain}").code == 0
    rows = avflow.compare("out1", "out2").rows
    assert [repr(row[axis]) for row in rows] == ["-5", "0.0001", "'=a'", "'007'", "None"]
    assert {row["mean_" if axis == "mean" else "mean"] for row in rows} == {6}
