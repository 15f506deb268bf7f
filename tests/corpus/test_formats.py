"""The choice of a corpus reader, and readers that plugins add."""

import json
import re
from pathlib import Path

import pytest

import avflow
from avflow.corpus.load import load_corpus

GRAPH = "avflow: 1\nsteps: {length: {map: lab.length, in: {text: corpus.text}}}\noutputs: [length]"
NODE_PLUGIN = """
from avflow import node

@node
def length(text: str) -> int:
    if text == "invalid":
        raise ValueError(text)
    return len(text)
"""
READER_PLUGIN = """
from avflow import CorpusReader, CorpusTable, hookimpl

@hookimpl
def avflow_corpus_readers():
    return {{{name!r}: CorpusReader(lambda path: {detect}, lambda path: {read})}}
"""
RUN_COMMAND = ["run", "graph.yaml", "--corpus=data", "--plugin=lab.py", "-j1", "-o", "out"]


@pytest.fixture
def manual_plugin(root, write):
    """Write a graph and a corpus in the manual's example format, and return its plugin's code."""
    write("graph.yaml", GRAPH)
    write("lab.py", NODE_PLUGIN)
    write("data/prompts.txt", "a|one\nb|three\n")
    write("data/wavs/a.wav", "a")
    write("data/wavs/b.wav", "b")
    page = (root / "docs" / "corpora.md").read_text("utf-8")
    return re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]


@pytest.fixture
def write_reader(write, manual_plugin):
    def write_plugin(
        file_name, name, detect="True", read="CorpusTable({'id': ['x'], 'text': ['yes']})"
    ):
        write(file_name, READER_PLUGIN.format(name=name, detect=detect, read=read))
        return f"--plugin={file_name}"

    return write_plugin


def read_lengths(directory="out"):
    lines = Path(directory, "length.csv").read_text().splitlines()
    rows = [line.split(",") for line in lines[1:]]
    return {row[0]: int(row[-1]) for row in rows}


def test_reader_from_manual_is_detected(cli, write, manual_plugin):
    write("prompts.py", manual_plugin)
    assert cli(*RUN_COMMAND, "--plugin=prompts.py").code == 0
    assert read_lengths() == {"a": 3, "b": 5}


@pytest.mark.parametrize(
    ("group", "options"),
    [
        ("avflow.corpus_readers", []),
        ("avflow", ["--corpus-format=prompts"]),
        ("avflow", ["--set=plugins=[prompts]"]),
    ],
)
def test_installed_reader_is_used(spawn, write, manual_plugin, monkeypatch, group, options):
    write("site/prompt_corpus.py", manual_plugin)
    metadata_path = write("site/prompts-1.dist-info/METADATA", "Name: prompts\nVersion: 1\n")
    metadata_path.with_name("entry_points.txt").write_text(f"[{group}]\nprompts = prompt_corpus\n")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    result = spawn(*RUN_COMMAND, *options)
    assert result.code == 0, result.err
    assert read_lengths() == {"a": 3, "b": 5}


def test_plugin_reader_reads_remote_corpus(write, manual_plugin, tmp_path):
    plugins = ["lab.py", write("prompts.py", manual_plugin)]
    write("data/manifest.csv", "id,text\nother,x")
    flow = avflow.load("graph.yaml", plugins=plugins, corpus_format="prompts", jobs=1)
    result = flow.run(f"local://{tmp_path}/data").compute()
    assert list(result["length"]["value"]) == [3, 5]


def test_corpus_format_bypasses_detection_and_is_repeated_from_run_record(cli, write_reader):
    plugin = write_reader("mine.py", "mine", detect="False")
    assert cli(*RUN_COMMAND, plugin, "--corpus-format=mine").code == 0
    assert cli("run", "out/run.json", "-j1", "-o", "again").code == 0
    assert read_lengths("again") == {"x": 3}


def test_command_that_repeats_failure_names_corpus_format(cli, write_reader):
    table = "CorpusTable({'id': ['x'], 'text': ['invalid']})"
    plugin = write_reader("mine.py", "mine", detect="False", read=table)
    result = cli(*RUN_COMMAND, plugin, "--corpus-format=mine")
    assert re.search("repeat it: avflow show .* --corpus-format=mine", result.err)


def test_export_uses_plugin_reader(cli, write_reader, demo):
    clip = str(demo.with_name("synthetic00.mkv"))
    table = f"CorpusTable({{'id': ['x'], 'split': ['test'], 'text': ['yes'], 'audio': [{clip!r}]}})"
    plugin = write_reader("mine.py", "mine", detect="False", read=table)
    result = cli("export", "data", "-o", "out", "--format=kaldi", plugin, "--corpus-format=mine")
    assert result.code == 0
    assert Path("out/test/text").read_text().split()[1:] == ["yes"]


def test_two_matching_plugin_readers_require_corpus_format(cli, write_reader):
    plugins = [write_reader("first.py", "first"), write_reader("second.py", "second")]
    result = cli(*RUN_COMMAND, *plugins)
    assert result.code == 2
    assert "first, second all match; choose one with --corpus-format" in result.err
    assert cli(*RUN_COMMAND, *plugins, "--corpus-format=second").code == 0


@pytest.mark.parametrize(
    ("reader", "expected_message"),
    [
        ({"name": "kaldi"}, "'kaldi' is defined by both 'avflow' and 'mine'"),
        ({"detect": "1 / 0"}, "corpus reader 'mine' failed: ZeroDivisionError"),
        ({"read": "{'id': ['a']}"}, "read must return a CorpusTable, got dict"),
        ({"read": "CorpusTable({'id': ['a'], 'text': []})"}, "got {'id': 1, 'text': 0}"),
        ({"read": "CorpusTable({'id': [7]})"}, "column 'id' must contain strings, got 7"),
    ],
)
def test_invalid_plugin_reader_is_reported(cli, write_reader, reader, expected_message):
    result = cli(*RUN_COMMAND, write_reader("mine.py", **{"name": "mine"} | reader))
    assert result.code == 2
    assert expected_message in result.err


@pytest.mark.parametrize(
    ("source", "corpus_format", "expected_message"),
    [
        ("data", "kadli", "unknown corpus format 'kadli'; did you mean 'kaldi'"),
        ("data", "kaldi", "expected a directory with wav.scp"),
        ("data", "manifest", "expected manifest.csv"),
        ("data", "voxceleb", "must be in idNNNNN/VIDEO_ID directories"),
        ("m.csv", "lhotse", "expected Lhotse's cuts"),
        ("m.csv", "grid", "needs a directory, got a file"),
    ],
)
def test_corpus_format_that_does_not_apply_is_rejected(
    write, source, corpus_format, expected_message
):
    write("data/a.wav", "a")
    write("m.csv", "id\na")
    with pytest.raises(avflow.UsageError, match=expected_message):
        load_corpus(source, corpus_format=corpus_format)


@pytest.mark.parametrize(
    ("corpus_format", "expected_speakers"), [(None, ["s1", "s2"]), ("directory", ["all", "all"])]
)
def test_directory_format_does_not_read_speakers_as_grid_does(
    write, corpus_format, expected_speakers
):
    write("data/s1/a.wav", "a")
    write("data/s2/b.wav", "b")
    assert load_corpus("data", corpus_format=corpus_format).columns["speaker"] == expected_speakers


def test_grid_speaker_directory_gets_alignments_from_its_parent(write):
    write("grid/s1/a.mpg", "a")
    write("grid/alignments/s1/a.align", "0 100 sil")
    assert load_corpus("grid/s1").columns["alignment"] == ["../alignments/s1/a.align"]


def test_manifest_format_reads_json_lines_that_resemble_lhotse(write):
    write("m.jsonl", json.dumps({"id": "a", "recording_id": "r"}))
    assert load_corpus("m.jsonl", corpus_format="manifest").columns["recording_id"] == ["r"]


def test_default_manifest_takes_precedence_over_kaldi_files(write):
    write("data/wav.scp", "from_kaldi a.wav")
    write("data/manifest.csv", "id\nfrom_manifest")
    assert load_corpus("data").ids == ["from_manifest"]
    assert load_corpus("data", corpus_format="kaldi").ids == ["from_kaldi"]
