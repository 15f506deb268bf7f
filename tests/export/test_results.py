"""Ids and text are escaped in results, and results stay inside the output directory."""

import csv
from pathlib import Path
from unittest.mock import Mock

from avflow.export import report

PLUGIN = """
import numpy as np
from avflow import Audio, node

@node
def audio(id: str) -> Audio:
    return Audio(np.zeros(1600), 16000)

@node
def score(id: str, text: str) -> dict:
    if text == "fail":
        raise ValueError("<script>alert(2)</script>")
    return {"length": len(id), "text": text}
"""
GRAPH = """
avflow: 2
plugins: [report]
steps:
  audio: {map: p.audio, in: {id: corpus.id}}
  score: {map: p.score, in: {id: corpus.id, text: corpus.text}}
outputs: [audio, score]
"""
IDS = ["../../escape", "/tmp/absolute", "=1+1", "<script>alert(1)</script>", "007", "..", "a/b"]


def test_special_characters_in_ids_and_text_are_escaped(cli, write, tmp_path):
    write("m.csv", "\n".join(["id,text", *(f"{name},@SUM(A1)" for name in IDS), "z,fail"]))
    command = [
        "run",
        write("g.yaml", GRAPH),
        "--corpus=m.csv",
        "--plugin",
        write("p.py", PLUGIN),
        "-j1",
    ]
    assert cli(*command, "-o", "a/b/out").code == 3
    wav_paths = list(tmp_path.rglob("*.wav"))
    assert len(wav_paths) == len(IDS) + 1
    assert {path.parent for path in wav_paths} == {tmp_path / "a/b/out/audio"}
    rows = list(csv.DictReader(Path("a/b/out/score.csv").read_text().splitlines()))
    assert {"'=1+1", "007"} < {row["id"] for row in rows}
    assert rows[0]["text"] == "'@SUM(A1)"
    page = Path("a/b/out/report.html").read_text("utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert "&lt;script&gt;alert(2)" in page


def test_rerun_removes_only_its_own_obsolete_results(toy, cli):
    cli(*toy.run, "-j1", "--set=outputs=[scaled, total]")
    Path("out/notes.csv").write_text("user data")
    cli(*toy.run, "-j1")
    assert sorted(path.name for path in Path("out").iterdir()) == [
        ".avflow-outputs",
        "notes.csv",
        "report.html",
        "run.json",
        "total.json",
    ]


def test_corpus_directory_is_rejected_as_output(toy, cli):
    assert cli(*toy.run, "-o", "corpus").code == 2
    assert toy.calls() == {}


def test_plugin_adds_part_to_report(toy, cli, write):
    plugin = """
        from avflow import Table, hookimpl

        @hookimpl
        def avflow_report_parts(table):
            return {"The largest": Table([{"top": max(row["value"] for row in table.rows) + 1000}])}
    """
    cli(*toy.run, "-j1", "--set=outputs=[scaled]", "--plugin", write("parts.py", plugin))
    page = Path("out/report.html").read_text("utf-8")
    assert "The largest" in page
    assert ">1078<" in page


def test_report_is_rendered_again_only_if_it_would_differ(cli, write, monkeypatch):
    render_spy = Mock(wraps=report.render_report)
    monkeypatch.setattr(report, "render_report", render_spy)
    command = ["run", write("g.yaml", GRAPH), "--corpus=m.csv", "--plugin", write("p.py", PLUGIN)]

    def run_and_read_report(text, output_directory="out"):
        write("m.csv", f"id,text\na,{text}")
        assert cli(*command, "-j1", "-o", output_directory).code == 0
        return Path(output_directory, "report.html").read_text("utf-8")

    assert run_and_read_report("first") == run_and_read_report("first")
    assert render_spy.call_count == 1
    run_and_read_report("second", "elsewhere")
    assert "second" in run_and_read_report("second")  # All its results come from the cache.
    Path("out/report.html").unlink()
    assert "second" in run_and_read_report("second")
