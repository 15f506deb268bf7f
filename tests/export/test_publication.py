"""What a publication needs: repeating and comparing runs, LaTeX tables and SVG plots."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import avflow
from avflow.export.table_text import as_latex


def test_run_record_has_format_overrides_and_date(toy, cli):
    cli(*toy.run, "-j1", "--set=scaled.with.factor=6")
    record = json.loads(Path("out/run.json").read_text())
    assert record["format"] == 2
    assert record["command"]["set"] == ["scaled.with.factor=6"]
    assert record["date"] > "2025"


def test_run_record_repeats_recorded_graph_from_other_directory(toy, cli, monkeypatch):
    assert cli(*toy.run, "-j1", "--set=scaled.with.factor=6").code == 0
    toy.edit("toy.yaml", "maths.scale", "sums.distance")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")

    result = cli("run", "../out/run.json", "-o", "repeated", "-j1")

    assert result.code == 0, result.err
    assert "differs" not in result.err
    assert int(Path("repeated/total.json").read_text()) == 3 * toy.total


def test_repeated_run_reports_changed_corpus(toy, cli, write):
    cli(*toy.run, "-j1")
    write("corpus/00.num", "1")
    assert "The corpus differs" in cli("run", "out/run.json", "-o", "out", "-j1").err


def test_compare_matches_scipy_paired_test_and_never_replaces_input(toy, cli):
    scores = []
    for seed in (0, 1):
        options = ["--set=scaled.map=sums.draw", "--set=outputs=[scaled]", f"--set=seed={seed}"]
        assert cli(*toy.run, *options, "-j1", "-o", f"run{seed}").code == 0
        scores.append(np.loadtxt(f"run{seed}/scaled.csv", delimiter=",", skiprows=1, usecols=-1))
    expected = stats.ttest_rel(scores[1], scores[0])

    (row,) = avflow.compare("run0", "run1").rows

    interval = row["difference"] - row["ci"], row["difference"] + row["ci"]
    assert interval == pytest.approx(tuple(expected.confidence_interval()))
    assert row["p"] == pytest.approx(expected.pvalue)
    assert cli("compare", "run0", "run1", "-o", "x.tex").code == 0
    assert Path("x.tex").read_text().startswith(r"\begin{tabular}")
    assert cli("compare", "run0", "run1", "-o", "run0/scaled.csv", "--overwrite").code == 2


def get_legend_style(svg, label):
    legend = svg.find(".//*[@id='legend_1']")
    labels = [element.text for element in legend.iterfind(".//{*}text")]
    markers = list(legend.iterfind(".//{*}use"))
    return markers[labels.index(label)].get("style")


def test_summary_is_saved_as_latex_and_as_svg_with_stable_colors(toy, cli):
    legend_styles = []
    for methods in ("[a_b, c]", "[d, a_b]"):
        settings = ["sweep.k=[1,2]", f"sweep.m={methods}", "scaled.with.factor=$k"]
        settings += ["total.reduce=report.mean", "total.switch=$m"]
        settings += ["total.cases={}", "total.otherwise={}"]
        assert cli(*toy.run, "-j1", *(f"--set={setting}" for setting in settings)).code == 0
        svg = ElementTree.parse("out/total.svg")
        assert {"k", "mean", "a_b"} <= {element.text for element in svg.iterfind(".//{*}text")}
        legend_styles.append(get_legend_style(svg, "a_b"))
    assert legend_styles[0] == legend_styles[1]
    assert r"a\_b & $40$ & $40$ & $0$ & $19.5 \pm 3.7$ \\" in Path("out/total.tex").read_text()


def test_latex_escapes_special_characters():
    row = as_latex(avflow.Table([{"x": "[\\input{a}] 5% & $\n"}])).splitlines()[4]
    assert row == r"{}[\textbackslash{}input\{a\}] 5\% \& \$ \\"
