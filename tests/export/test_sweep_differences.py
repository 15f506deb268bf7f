"""Paired differences across a sweep axis and between runs, against SciPy."""

import csv
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import avflow
from avflow import Ratio
from avflow.export.paired_test import adjust_p_values, compare_pooled

PLUGIN = """
    from avflow import node

    @node
    def score(a: float, b: float, c: float, *, system: str, gain: int) -> dict[str, float]:
        return {"quality": gain * {"a": a, "b": b, "c": c}[system]}
"""
GRAPH = """
    avflow: 2
    sweep: {system: [a, b, c], gain: [1, 2]}
    steps:
      score:
        map: lab.score
        in: {a: corpus.a, b: corpus.b, c: corpus.c}
        with: {system: $system, gain: $gain}
      table: {reduce: report.mean, split: test, in: {values: score}}
    outputs: [table]
"""
SPEAKER_COUNT, UTTERANCES_PER_SPEAKER = 6, 4
PER_UTTERANCE_OUTPUT = "--set=outputs=[{step: score, split: test}, table]"


def draw_scores():
    """Return (systems, speakers, utterances). Each system suits some speakers better."""
    rng = np.random.default_rng(0)
    speaker_effects = rng.normal(0, 1, (3, SPEAKER_COUNT, 1))
    noise = rng.normal(0, 0.1, (3, SPEAKER_COUNT, UTTERANCES_PER_SPEAKER))
    return np.array([0, 0.5, 3])[:, None, None] + speaker_effects + noise


@pytest.fixture
def run_sweep(cli, write):
    def run(output_directory, *options, has_speakers=True):
        lines = ["id,speaker,split,a,b,c", "other,s0,train,0,900,-900"]
        for index, scores in enumerate(draw_scores().reshape(3, -1).T):
            speaker = f"s{index // UTTERANCES_PER_SPEAKER}" if has_speakers else "s0"
            lines.append(",".join([f"u{index}", speaker, "test", *map(str, scores)]))
        write("m.csv", "\n".join(lines))
        inputs = [write("g.yaml", GRAPH), "--corpus=m.csv", "--plugin", write("lab.py", PLUGIN)]
        result = cli("run", *inputs, "-j1", "-o", output_directory, *options)
        assert result.code == 0, result.err

    return run


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_report_tests_each_axis_value_against_first_over_speakers(run_sweep):
    run_sweep("out", has_speakers=False)
    scores = draw_scores()
    utterance_row = read_rows("out/table-differences-system.csv")[0]
    expected = stats.ttest_rel(scores[1].ravel(), scores[0].ravel())
    assert float(utterance_row["p"]) == pytest.approx(expected.pvalue)

    run_sweep("out")
    rows = read_rows("out/table-differences-system.csv")
    labels = [row["baseline_system"] + row["system"] + row["gain"] for row in rows]
    assert sorted(labels) == ["ab1", "ab2", "ac1", "ac2"]
    for row in rows:
        speaker_means = int(row["gain"]) * scores.mean(axis=2)
        expected = stats.ttest_rel(speaker_means["abc".index(row["system"])], speaker_means[0])
        interval = expected.confidence_interval()
        assert (row["n"], row["speakers"]) == ("24", "6")
        assert float(row["difference"]) == pytest.approx(np.mean(interval))
        assert float(row["ci"]) == pytest.approx(np.ptp(interval) / 2, rel=0.03)
        assert float(row["p"]) == pytest.approx(expected.pvalue, rel=0.1)
    best_row = min(rows, key=lambda row: float(row["p"]))
    assert float(best_row["p_holm"]) == pytest.approx(4 * float(best_row["p"]))
    assert len(read_rows("out/table-differences-gain.csv")) == 3
    assert "<th>p_holm</th>" in Path("out/report.html").read_text()


def test_compare_pairs_axis_values_that_only_one_run_has(run_sweep):
    run_sweep("first", PER_UTTERANCE_OUTPUT, "--set=system=[a,b]", "--set=gain=[1]")
    run_sweep("second", PER_UTTERANCE_OUTPUT, "--set=system=[a,c]", "--set=gain=[1]")
    same_row, changed_row = avflow.compare("first", "second").rows
    assert (same_row["baseline_system"], same_row["system"], same_row["p"]) == ("a", "a", None)
    assert (changed_row["baseline_system"], changed_row["system"]) == ("b", "c")
    _, baseline, other = draw_scores().mean(axis=2)
    assert changed_row["difference"] == pytest.approx(np.mean(other - baseline))
    assert changed_row["p"] == pytest.approx(stats.ttest_rel(other, baseline).pvalue, rel=0.1)
    assert [path.name for path in Path("first").glob("*-diff*")] == ["score-differences-system.csv"]


def draw_word_errors(rng, speaker_count):
    """Return word counts, two equally good systems' errors, and unequally many rows by speaker."""
    speakers = np.repeat(np.arange(speaker_count), rng.integers(5, 30, speaker_count))
    word_counts = rng.integers(3, 20, len(speakers))
    error_rates = rng.uniform(0.05, 0.35, (2, speaker_count))
    return word_counts, rng.binomial(word_counts, error_rates[:, speakers]), speakers


def compare_word_errors(word_counts, error_counts, speakers):
    ratios = [list(map(Ratio, counts, word_counts, strict=True)) for counts in error_counts]
    return compare_pooled(*ratios, list(map(str, speakers)))


def test_speaker_bootstrap_of_error_rates_matches_scipy():
    rng = np.random.default_rng(0)
    word_counts, (baseline, other), speakers = draw_word_errors(rng, 100)
    totals = np.bincount(speakers, other - baseline), np.bincount(speakers, word_counts)
    expected = stats.bootstrap(totals, lambda x, n: x.sum() / n.sum(), paired=True, rng=rng)
    actual = compare_word_errors(word_counts, (baseline, other), speakers)
    assert actual.half_interval == pytest.approx(np.ptp(expected.confidence_interval) / 2, rel=0.05)


@pytest.mark.parametrize("speaker_count", [2, 8])
def test_speaker_bootstrap_rejects_five_percent_of_equal_systems(speaker_count):
    rng = np.random.default_rng(0)
    trials = [draw_word_errors(rng, speaker_count) for _ in range(1000)]
    p_values = np.array([compare_word_errors(*trial).p_value or 1 for trial in trials])
    assert 0.03 < np.mean(p_values < 0.05) < 0.07


def test_holm_correction_is_monotonic_and_skips_missing_tests():
    adjusted = adjust_p_values([0.01, 0.04, None, 0.03, 0.005, 0.9, 0.6])
    assert adjusted == pytest.approx([0.05, 0.12, None, 0.12, 0.03, 1, 1])
