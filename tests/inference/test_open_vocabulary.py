"""Language models, phone HMMs and speakers without a model, through the command line."""

import json

import pytest

from avflow.demo.voice import LEXICON_PATH

pytestmark = pytest.mark.xdist_group("demo")


@pytest.mark.parametrize("parameter", ["grammar", "lm", "lexicon"])
def test_check_rejects_malformed_file_and_names_its_line(cli, write, parameter):
    path = write("robot.jsgf", "#JSGF V1.0;\npublic <a> = (see | saw;")
    result = cli("check", "lipreading", f"--set={parameter}={path}")
    assert result.code == 2
    assert f"{path}:2: " in result.err


@pytest.mark.parametrize("graph", ["audio_words", "compare_recognizers", "blanked_control"])
def test_check_finds_test_speaker_without_model_and_its_advice_works(cli, demo, write, graph):
    header, *lines = demo.read_text().splitlines()
    columns = header.split(",")
    rows = [dict(zip(columns, line.split(","), strict=True)) for line in lines]
    manifest = ["speaker,split,video,alignment"]
    for row in rows:
        speaker = "newcomer" if row["split"] == "test" else "known"
        paths = [str(demo.parent / row[column]) for column in ("video", "alignment")]
        manifest.append(",".join([speaker, row["split"], *paths]))
    command = ["check", graph, "--corpus", write("manifest.csv", "\n".join(manifest))]

    result = cli(*command)
    assert result.code == 2
    assert "no utterances with speaker=newcomer" in result.err
    assert "--set by=null" in result.err
    assert cli(*command, "--set=by=null").code == 0


def test_saved_phone_model_takes_new_grammar_and_new_word(cli, demo, demo_cache, write):
    settings = ["models=hmm.phones", "lm=ngram", f"lexicon={LEXICON_PATH}"]
    options = ["--corpus", demo, "--cache", demo_cache, "-j1"]
    options += [f"--set={setting}" for setting in settings]
    assert cli("fit", "audio_words", "-o", "ngram.model", *options).code == 0
    recognize = ["recognize", demo.with_name("synthetic21.mkv"), "-j1"]
    result = json.loads(cli(*recognize, "--model=ngram.model").out)
    assert result["text"] == "see she moon saw"
    words = [segment for segment in result["segments"] if segment["label"] != "sil"]
    assert all(0.5 < word["confidence"] <= 1 for word in words)

    assert cli("fit", "audio_words", "-o", "phones.model", *options, "--set=lm=null").code == 0
    grammar = write("new.jsgf", "public <a> = (sea | she | moon | saw | noon)+;")
    lexicon = write("new.txt", "sea s iy\nnoon n uw n")
    overrides = [f"--set=base.lm.with.path={grammar}", f"--set=base.lm.with.lexicon={lexicon}"]
    lines = cli(*recognize, "--model=phones.model", "--format=ctm", *overrides).out.splitlines()
    assert [line.split()[4] for line in lines] == ["sea", "she", "moon", "saw"]
    assert all(0.5 < float(line.split()[5]) <= 1 for line in lines)
