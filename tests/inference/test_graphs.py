"""The built-in graphs from end to end, on the synthetic corpus."""

import csv
import json
from pathlib import Path

import pytest

import avflow
from avflow.corpus.label_files import read_labels
from avflow_plugins import metrics

pytestmark = pytest.mark.xdist_group("demo")

# The references of the fixture `clip`.
REFERENCE_WORDS = ["see", "she", "moon", "saw"]
REFERENCE_VISEMES = ["H", "I", "F", "I", "C", "B", "J", "H", "G"]


@pytest.fixture
def on_demo(cli, demo, demo_cache):
    """Run a command on the synthetic corpus, and assert that it succeeds."""

    def run_command(command, graph, output_path, *settings):
        options = ["--corpus", demo, "--cache", demo_cache, "-j1", "-o", output_path]
        result = cli(command, graph, *options, *(f"--set={setting}" for setting in settings))
        assert result.code == 0, result.err
        return result

    return run_command


@pytest.fixture
def clip(demo):
    """A recording of the test split, without noise."""
    return demo.with_name("synthetic21.mkv")


@pytest.fixture
def measure_enhancement(cli, clip):
    """Enhance `clip` with `m.model`, and return the output's SI-SDR in dB against the input."""

    def measure(output_path):
        result = cli("enhance", clip, "--model=m.model", "-o", output_path, "-j1")
        assert result.code == 0, result.err
        return metrics.si_sdr(avflow.open_audio(output_path), avflow.open_audio(clip))

    return measure


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_vsep_improves_si_sdr_and_is_cached_on_second_run(on_demo):
    on_demo("run", "vsep", "out", "snr=0")
    scores = {row["method"]: float(row["si_sdr"]) for row in rows("out/table.csv")}
    assert scores["vsep"] > scores["unprocessed"] + 6
    assert float(rows("out/vsr.accuracy.csv")[0]["frames"]) > 85
    report = Path("out/report.html").read_text("utf-8")
    for text in ("<audio", "data:image/png", "<svg", "95% confidence", "with the lowest"):
        assert text in report
    assert "Computed nothing" in on_demo("run", "vsep", "out", "snr=0").err


def test_vsep_model_recognizes_visemes_and_preserves_clean_speech(
    on_demo, cli, clip, measure_enhancement
):
    on_demo("fit", "vsep", "m.model")
    record = json.loads(cli("recognize", clip, "--model=m.model", "-j1").out)
    assert record["file"] == str(clip)
    # The model's one known error is an inserted viseme at the end.
    assert record["text"].split() in (REFERENCE_VISEMES, [*REFERENCE_VISEMES, "J"])
    assert record["segments"][0] == {"label": "S", "start": 0, "end": pytest.approx(0.5, abs=0.15)}
    assert measure_enhancement("x.mkv") > 12


@pytest.mark.parametrize(
    ("graph", "expected_words", "min_si_sdr"),
    [
        ("lipreading", REFERENCE_WORDS, None),
        ("audio_words", REFERENCE_WORDS, None),
        ("multistream", REFERENCE_WORDS, None),
        ("av_fragments", REFERENCE_WORDS, 10),
        # Known errors: on 16 training clips, audio-only fragment decoding takes /s/ for /f/.
        ("fragments", ["fee", "she", "moon", "fawn"], 18),
    ],
)
def test_word_recognizer_model_gives_expected_transcript(
    on_demo, cli, clip, write, measure_enhancement, graph, expected_words, min_si_sdr
):
    grammar_path = write("grammar.txt", "word: *\n" * 4)
    on_demo("fit", graph, "m.model", f"grammar={grammar_path}", "base.lip_models.with.steps=300")
    grammar_path.unlink()  # The model must be self-contained.
    result = cli("recognize", clip, "--model=m.model", "-j1", "-o", "labels")
    assert json.loads(result.out)["text"].split() == expected_words
    assert read_labels("labels/synthetic21.TextGrid").spoken == expected_words
    if min_si_sdr is not None:
        assert measure_enhancement("x.wav") > min_si_sdr


def test_lip_quality_sweep_degrades_lips_and_pairs_each_system_with_fragment_decoder(
    on_demo, write
):
    grammar_path = write("grammar.txt", "word: *\n" * 4)
    settings = ["lips=width_2", "ratio=-6", "video_weight=[6,0.4]", "lip_scores.with.steps=300"]
    on_demo("run", "sweep_lip_quality", "out", f"grammar={grammar_path}", *settings)

    differences = rows("out/table-differences-system.csv")
    word_errors = {row["system"]: row for row in differences if row["score"] == "word_errors"}
    assert list(word_errors) == ["multistream", "multistream_matched", "lips"]
    assert {row["baseline_system"] for row in differences} == {"av_fragments"}
    assert all(float(row["ci"]) > 0 for row in word_errors.values())
    assert float(word_errors["lips"]["mean"]) > 30


def test_column_option_constrains_recognized_keyword(on_demo, cli, clip, write):
    grammar = "colour: ma me moon knee see saw soon she shoe fee\nrest+: fawn mom"
    on_demo("fit", "audio_words", "m.model", f"grammar={write('grammar.txt', grammar)}")
    for keyword in ("knee", "shoe"):
        options = ["--model=m.model", f"--column=colour={keyword}", "--format=ctm", "-j1"]
        first_word = cli("recognize", clip, *options).out.split()[4]
        assert first_word == keyword


def test_twin_hmm_improves_si_sdr_and_preserves_clean_speech(on_demo, write, measure_enhancement):
    grammar_path = write("grammar.txt", "words+: *")
    settings = [f"grammar={grammar_path}", "base.lip_models.with.steps=300"]
    on_demo("run", "twin_hmm", "out", "snr=0", *settings)
    assert float(rows("out/table.csv")[0]["si_sdr"]) > 6
    on_demo("fit", "twin_hmm", "m.model", *settings)
    assert measure_enhancement("x.wav") > 25


def test_the_general_model_is_scored_in_the_conditions_that_need_no_recordings(on_demo):
    on_demo("run", "score_enhancer", "out")
    scores = {(r["condition"], r["method"]): float(r["si_sdr"]) for r in rows("out/table.csv")}
    assert {condition for condition, _ in scores} == {"clean", "white", "white_10_db", "overlap"}
    assert scores["white_10_db", "unprocessed"] == pytest.approx(10, abs=0.2)
    assert scores["white", "neural"] > scores["white", "unprocessed"] + 6


def test_corrupt_video_fails_only_its_own_utterance(cli, demo, demo_cache, write):
    manifest_lines = (
        demo.read_text().replace(",synthetic", f",{demo.parent}/synthetic").splitlines()
    )
    write("bad.mkv", "not a video")
    alignment_path = demo.with_name("synthetic00.align")
    manifest_lines.append(f"bad,{demo.parent}/synthetic,test,bad.mkv,{alignment_path}")
    write("m.csv", "\n".join(manifest_lines))
    options = ["--corpus=m.csv", "-o", "out", "--cache", demo_cache, "-j1"]
    options += ["--set=accuracy.tolerate=0.5", "--set=outputs=[accuracy]"]

    result = cli("run", "visemes", *options)
    assert result.code == 3
    assert "failed: bad: lips: " in result.err
    assert "damaged, or not a recording" in result.err
    row = rows("out/accuracy.csv")[0]
    counts = {name: row[name] for name in ("expected", "used", "failed")}
    assert counts == {"expected": "4", "used": "3", "failed": "1"}


def test_new_sweep_axis_is_accepted_by_plan_and_rejected_by_fit(cli, demo, demo_cache):
    options = ["visemes", "--corpus", demo, "--cache", demo_cache]
    options += ["--set=sweep.weight=[1, 4]", "--set=decode.with.weight=$weight"]
    assert cli("plan", *options).code == 0
    result = cli("fit", *options, "-o", "x.model")
    assert result.code == 2
    assert "must keep one value of 'weight'" in result.err
