"""Graphs, models and results of format 1 open without migration, and score as they did.

avflow 0.1 fitted the models in `format1/` on the synthetic corpus. avflow 0.3.0 wrote the model and
the results in `format1/release_0_3/`, from the graphs beside them.
"""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import avflow
from avflow.demo import corpus, voice
from avflow.formats import format1
from avflow.plugin.registry import Registry
from avflow_plugins import metrics

FORMAT1_DIRECTORY = Path(__file__).with_name("format1")
EXPECTED_TRANSCRIPTS = {
    "vsep": "H I I C B J H C J",
    "multistream": "see she moon saw",
    "av_fragments": "see she moon saw",
    "small": "see she moon saw",
    "release_0_3/recognizer": "see she moon saw",
}
# The input clip is drawn with OpenCV, so its pixels and these scores depend on that release.
EXPECTED_SI_SDR_DB = {"vsep": 18.07, "av_fragments": 3.68, "twin_hmm": 16.45, "enhancer": 18.66}
# This model's mask lowers the input's SI-SDR of 6 dB, so by default the back-off replaces it.
ORIGINAL_SETTINGS = {"av_fragments": {"voice.with.back_off": False}}


@pytest.fixture
def released_project(tmp_path):
    """Copy the files of avflow 0.3.0 here, as if it had run in this directory."""
    shutil.copytree(FORMAT1_DIRECTORY / "release_0_3", tmp_path, dirs_exist_ok=True)
    for record_path in tmp_path.glob("*/run.json"):
        record = json.loads(record_path.read_text())
        record["command"]["folder"] = str(tmp_path)
        record_path.write_text(json.dumps(record))


def read_word_errors(directory):
    (row,) = csv.DictReader(Path(directory, "table.csv").read_text().splitlines())
    return float(row["word_errors"])


def compare_word_errors(baseline_directory, other_directory):
    rows = avflow.compare(baseline_directory, other_directory).rows
    return next(row for row in rows if row["score"] == "word_errors")


def convert_type_name(type_name, registry):
    header = {"seed": 0, "steps": [{"values": [[[], "values/0"]]}]}
    members = {"values/0": json.dumps({"object": [type_name, None]}).encode()}
    _, converted_members = format1.convert_model(header, members, registry)
    return json.loads(converted_members["values/0"])["object"][0]


@pytest.mark.parametrize("model_name", EXPECTED_TRANSCRIPTS)
def test_model_recognizes_same_transcript(demo, model_name):
    model_path = FORMAT1_DIRECTORY / f"{model_name}.model"
    (result,) = avflow.recognize(demo.with_name("synthetic21.mkv"), model_path, jobs=1)
    assert result.text == EXPECTED_TRANSCRIPTS[model_name]


@pytest.mark.parametrize("model_name", EXPECTED_SI_SDR_DB)
def test_model_enhances_to_same_si_sdr(model_name, monkeypatch):
    rng = np.random.default_rng(99)
    phones = voice.generate_sentence(rng, 2.6)[1]
    clean = voice.synthesize_speech(rng, phones)
    noise = rng.normal(0, 0.5 * clean.std(), len(clean))
    monkeypatch.setattr(voice, "synthesize_speech", lambda *_: clean + noise)
    corpus.write_clip(Path("noisy.mkv"), rng, phones)

    model_path = FORMAT1_DIRECTORY / f"{model_name}.model"
    settings = ORIGINAL_SETTINGS.get(model_name, {})
    avflow.enhance("noisy.mkv", "enhanced.wav", model_path, set=settings, jobs=1)

    si_sdr = metrics.si_sdr(avflow.open_audio("enhanced.wav"), avflow.Audio(clean, 16000))
    assert si_sdr == pytest.approx(EXPECTED_SI_SDR_DB[model_name], abs=0.05)


@pytest.mark.parametrize(
    ("former_name", "expected_name"),
    [
        ("decoder.words", "hmm.words"),
        ("streams.Topology", "avflow.Topology"),
        ("fragments.Gaussians", "avflow.Gaussians"),
        ("hmm.Perceptron", "hmm.Perceptron"),
    ],
)
def test_converter_gives_type_its_current_name(former_name, expected_name):
    assert convert_type_name(former_name, Registry()) == expected_name


def test_converter_keeps_plugin_type_named_like_core_type(write):
    plugin = """
        from dataclasses import dataclass
        from avflow import node

        @dataclass
        class Topology:
            size: int

        @node
        def build(size: int) -> Topology: ...
    """
    registry = Registry([write("lab.py", plugin)])
    assert convert_type_name("lab.Topology", registry) == "lab.Topology"


@pytest.mark.parametrize("graph_name", ["small.yaml", "release_0_3/recognizer.yaml"])
def test_graph_passes_check(cli, graph_name):
    result = cli("check", FORMAT1_DIRECTORY / graph_name)
    assert result.code == 0, result.err


@pytest.mark.usefixtures("released_project")
def test_graph_gives_same_score():
    avflow.load("words.yaml", jobs=1).run("corpus.csv", out="new").compute()
    assert read_word_errors("new") == pytest.approx(read_word_errors("a"))


@pytest.mark.usefixtures("released_project")
def test_run_record_repeats_with_same_score(cli):
    Path("words.yaml").unlink()
    result = cli("run", "b/run.json", "-o", "new", "-j1")
    assert result.code == 0, result.err
    assert read_word_errors("new") == pytest.approx(read_word_errors("b"))


@pytest.mark.usefixtures("released_project")
def test_results_are_replaced_by_their_own_graph_only(cli):
    shutil.copy("words.yaml", "other.yaml")
    options = ["--corpus=corpus.csv", "-o", "b", "-j1"]
    assert cli("run", "other.yaml", *options).code == 2
    assert cli("run", "words.yaml", *options).code == 0
    assert read_word_errors("b") == pytest.approx(100 * 2 / 12)


@pytest.mark.usefixtures("released_project")
def test_compare_takes_pooled_rates_from_tables():
    row = compare_word_errors("a", "b")
    assert row["difference"] == pytest.approx(100 * (3 - 2) / 12)
    assert row["p"] is None
    assert "a/run.json" in row["note"]


@pytest.mark.usefixtures("released_project")
def test_compare_pools_format_2_run_beside_format_1_run(cli):
    cli("run", "b/run.json", "-o", "new", "-j1", "--set=outputs=[score]")
    assert compare_word_errors("a", "new")["difference"] == pytest.approx(100 * (3 - 2) / 12)


@pytest.mark.usefixtures("released_project")
@pytest.mark.parametrize("command", [["compare", "a", "b"], ["run", "a/run.json", "-o", "new"]])
def test_run_record_of_newer_format_is_rejected(cli, command):
    record_path = Path("a/run.json")
    record_path.write_text(json.dumps(json.loads(record_path.read_text()) | {"format": 3}))
    assert "run record format 3 needs a newer avflow" in cli(*command).err
