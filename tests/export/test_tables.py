"""Sweep axes and manifest cells reach every table unchanged."""

import csv
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import avflow
from avflow import Labels, Table
from avflow.corpus.readers.manifest import read_manifest
from avflow.export.table_text import as_columns, as_csv, as_latex
from avflow.export.tables import build_table
from avflow_plugins import report

COLUMN_NAMES = st.sampled_from(["x", "x_", "x__", "x_ci", "x__ci", "y"])
PLUGIN = """
from typing import Any
from avflow import Audio, Piece, node

@node
def score(x: int, *, setting: Any = None) -> float:
    return x / 2

@node
def audio(x: int, *, setting: Any = None) -> Audio:
    return Audio([0.1] * 160, 16000)

@node
def split_in_two(x: int) -> list[Piece]:
    return [Piece(start, start + 1, {"offset": 0.5, "text": "new"}) for start in (0, 1)]
"""


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@given(st.sets(COLUMN_NAMES), st.sets(COLUMN_NAMES, min_size=1))
def test_table_keeps_every_cell_when_column_names_conflict(axes, scores):
    context = {name: f"axis {name}" for name in sorted(axes)}
    result = {name: f"score {name}" for name in sorted(scores)}
    (row,) = build_table([(context, result)]).rows
    assert context.items() <= row.items()
    assert list(row.values()) == [*context.values(), *result.values()]


def test_latex_attaches_interval_to_renamed_score_and_not_to_axis():
    table = build_table([({"mean": 64}, {"mean": 1.5, "mean_ci": 0.25})])
    assert r"$64$ & $1.50 \pm 0.25$" in as_latex(table)


def test_small_axis_values_stay_distinct_in_text_and_latex():
    table = Table([{"rate": 1e-4}, {"rate": 1e-5}, {"rate": 0.0625}, {"rate": 1 / 3}])
    assert as_columns(table).split() == ["rate", "0.0001", "1e-05", "0.0625", "0.333"]
    assert "$0.0001$" in as_latex(table)


@given(st.text("'=+-@15e.,\"x", max_size=5))
def test_csv_cell_round_trips_and_is_never_a_formula(text):
    Path("m.csv").write_text(as_csv(Table([{"id": "a", "-note": text}])), newline="")
    assert read_manifest(Path("m.csv")).columns["-note"] == [text]
    written = read_rows("m.csv")[0]["'-note"]
    if written.startswith(("=", "+", "-", "@")):
        float(written)


def test_json_manifest_keeps_nested_numbers_as_numbers(write):
    line = '{"id": "a", "box": [1, 2.50, "3", {"é": null}]}'
    assert read_manifest(write("m.jsonl", line)).columns["box"] == ['[1, 2.50, "3", {"é": null}]']


def test_json_manifest_rejects_keys_that_differ_only_in_case(write):
    with pytest.raises(avflow.UsageError, match=r"m\.jsonl:1: the column 'text' is repeated"):
        read_manifest(write("m.jsonl", json.dumps({"id": "a", "Text": "x", "text": "y"})))


def test_mean_keeps_pairing_named_all_and_score_named_n():
    rows = report.mean([{"n": 10.0}, {"n": 20.0}], ["all", "other"]).rows
    actual = [(row["pairing"], row["n"], row["n_"]) for row in rows]
    assert actual == [("all_", 2, 15), ("all", 1, 10), ("other", 1, 20)]


def test_confusions_keep_label_named_true():
    reference, estimate = Labels([("false", 0, 1)]), Labels([("true", 0, 1)])
    table = report.confusions([estimate], [reference])
    assert table.rows[0] == {"true": "false", "false": 0, "true_": 25}


def test_data_frame_keeps_integers_beside_null_axis_value(write):
    graph = """
        avflow: 2
        sweep: {size: [64, null]}
        steps: {s: {map: lab.score, in: {x: corpus.x}, with: {setting: $size}}}
        outputs: [s]
    """
    flow = avflow.load(write("g.yaml", graph), plugins=[write("lab.py", PLUGIN)])
    frame = flow.run(write("m.csv", "id,x\na,1")).compute()["s"]
    assert list(map(repr, frame["size"])) == ["64", "None"]


@pytest.mark.parametrize("axis", ["id", "speaker", "split", "used"])
def test_axis_named_like_identifying_column_keeps_its_values(cli, write, axis):
    graph = f"""
        avflow: 2
        sweep: {{{axis}: [first, second]}}
        steps:
          s: {{map: lab.score, in: {{x: corpus.x}}, with: {{setting: ${axis}}}}}
          audio: {{map: lab.audio, in: {{x: corpus.x}}, with: {{setting: ${axis}}}}}
          table: {{reduce: report.mean, by: [speaker, failed], in: {{values: s}}}}
        outputs: [s, audio, table]
    """
    write("m.csv", "id,speaker,split,failed,x\nu,ann,test,never,1")
    command = ["run", write("g.yaml", graph), "--corpus=m.csv", "--plugin", write("lab.py", PLUGIN)]
    result = cli(*command, "-j1", "-o", "out")
    assert result.code == 0, result.err
    scores, means = read_rows("out/s.csv"), read_rows("out/table.csv")
    for rows in (scores, means):
        assert [next(iter(row.values())) for row in rows] == ["first", "second"]
    assert (scores[0]["id"], scores[0]["speaker"], scores[0]["split"]) == ("u", "ann", "test")
    assert (means[0]["speaker"], means[0]["failed_"], means[0]["used"]) == ("ann", "never", "1")
    assert len(list(Path("out/audio").rglob("*.wav"))) == 2
    comparison = avflow.compare("out", "out").rows
    assert [list(row.values())[2] for row in comparison] == ["first", "second"]


def test_written_manifest_copies_cells_unchanged(cli, write):
    cells = {"snr": "-5", "gain": "-0.50", "clip": "-12345678e1", "limit": "-inf", "piece": "007"}
    cells |= {"source_start": "monday"}
    write("m.csv", f"id,x,start,{','.join(cells)}\na,1,0.5,{','.join(cells.values())}")
    graph = "{avflow: 2, steps: {s: {map: lab.score, in: {x: corpus.x}}}, manifest: {y: s}}"
    command = ["run", write("g.yaml", graph), "--corpus=m.csv", "--plugin", write("lab.py", PLUGIN)]
    assert cli(*command, "-j1", "-o", "out").code == 0
    columns = read_manifest(Path("out/manifest.csv")).columns
    cells |= {"source_start": "0.5", "source_start_": "monday"}
    assert {name: columns[name][0] for name in cells} == cells
    assert read_rows("out/manifest.csv")[0]["snr"] == "-5"


def test_cut_keeps_manifest_columns_that_pieces_replace(cli, write):
    graph = """
        avflow: 2
        steps:
          clips: {cut: lab.split_in_two, in: {x: corpus.x}}
          s: {map: lab.score, in: {x: clips.x}}
        manifest: {y: s}
    """
    write("m.csv", "id,x,source,offset,piece,text\na,1,youtube,007,sonata,old")
    command = ["run", write("g.yaml", graph), "--corpus=m.csv", "--plugin", write("lab.py", PLUGIN)]
    assert cli(*command, "-j1", "-o", "out").code == 0
    row = read_rows("out/manifest.csv")[0]
    assert (row["source"], row["offset"], row["text"]) == ("a", "0.5", "new")
    assert (row["source_"], row["offset_"], row["piece_"]) == ("youtube", "007", "sonata")
