"""Leaks through recordings: copies, pieces, columns and auxiliary corpora."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import wavfile

import avflow
from avflow.demo import voice
from avflow.media import fingerprint

PLUGIN = """
from dataclasses import dataclass
from avflow import Audio, Many, Piece, node

@node
@dataclass
class model:
    ids: list[str]
    @classmethod
    def fit(cls, audio: Many[Audio], noise: Many[Audio] | None = None) -> "model":
        return cls(list((noise or audio).column("id")))
    def __call__(self, audio: Audio) -> list[str]: return self.ids

@node
def list_ids(audio: Audio, noise: Many[Audio]) -> list[str]: return list(noise.column("id"))

@node
def count(values: Many[list[str]]) -> int: return len(values)

@node
def cut(audio: Audio, *, columns: dict[str, str]) -> list[Piece]: return [Piece(columns=columns)]

@node
def total(x: Many[float]) -> float: return sum(x)

@node
def first(x: float, y: float) -> float: return x

@node
def constant(x: float, *, value: float) -> float: return value

@node
@dataclass
class memorize:
    value: float
    @classmethod
    def fit(cls, x: Many[float]) -> "memorize": return cls(sum(x))
    def __call__(self, x: float) -> float: return self.value
"""
FIT = {"seen": {"map": "lab.model", "in": {"audio": "corpus.audio"}}}
ENCODINGS = {
    "aac.m4a": "-b:a 48k -ar 44100 -ac 2",
    "telephone.wav": "-ar 8000 -c:a pcm_mulaw -af volume=0.3",
    "trimmed.mp3": "-ss 0.713 -b:a 48k",
}


def write_speech(path, seed, duration=3.0):
    rng = np.random.default_rng(seed)
    samples = voice.synthesize_speech(rng, voice.generate_sentence(rng, duration)[1])
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    wavfile.write(path, voice.SAMPLE_RATE, samples.astype(np.float32))


@pytest.fixture
def make_flow(write):
    plugin = write("lab.py", PLUGIN)

    def make(steps=FIT, **graph):
        graph = {"steps": steps, "outputs": [{"step": "seen", "split": "test"}], **graph}
        return avflow.Flow(graph, plugins=[plugin], jobs=1)

    return make


@pytest.fixture
def corpus():
    for seed, name in enumerate(["train/a", "train/b", "test/c"]):
        write_speech(f"speech/{name}.wav", seed)
    return "speech"


def get_first_value(result, step):
    return next(iter(result.entries(step)))[1]


@pytest.mark.parametrize("scheme", ["", "local://"])
@pytest.mark.parametrize("name", ENCODINGS)
def test_reencoded_copy_is_rejected(make_flow, corpus, ffmpeg, tmp_path, scheme, name):
    source = f"{scheme}{tmp_path}/{corpus}"
    make_flow().check(source)
    ffmpeg("-i", "speech/train/b.wav", *ENCODINGS[name].split(), f"speech/test/{name}")
    with pytest.raises(avflow.UsageError, match="re-encoded copy") as error:
        make_flow().check(source)
    assert "train/b (corpus's train split)" in str(error.value)
    assert "train/a" not in str(error.value)
    assert "test/c" not in str(error.value)


def test_copy_without_audio_in_store_without_etags_is_rejected(make_flow, write, tmp_path):
    write("data/train/a.mp4", "the same bytes")
    write("data/test/b.mp4", "the same bytes")
    with pytest.raises(avflow.UsageError, match="is a copy"):
        make_flow().check(f"local://{tmp_path}/data")


@pytest.mark.parametrize(("train_end", "is_leak"), [(6, False), (7, True)])
def test_reencoded_excerpt_is_compared_by_time_span(make_flow, write, ffmpeg, train_end, is_leak):
    write_speech("talk.wav", 0, duration=12)
    ffmpeg("-i", "talk.wav", "-ss", 6, "-t", 3, "excerpt.m4a")
    rows = [f"a,train,talk.wav,0,{train_end}", "b,train,talk.wav,9.1,", "c,test,excerpt.m4a,0,"]
    manifest = write("m.csv", "\n".join(["id,split,audio,start,end", *rows]))
    if is_leak:
        with pytest.raises(avflow.UsageError, match="re-encoded copy"):
            make_flow().check(manifest)
    else:
        make_flow().check(manifest)


def test_shared_opening_and_stationary_tones_do_not_match(make_flow, corpus, ffmpeg):
    write_speech("opening.wav", 9)
    for split, frequency in (("train", 440), ("test", 442)):
        write_speech("talk.wav", frequency, duration=8)
        inputs = ["-i", "opening.wav", "-i", "talk.wav"]
        ffmpeg(*inputs, "-filter_complex", "concat=v=0:a=1", f"speech/{split}/talk.wav")
        ffmpeg("-f", "lavfi", "-i", f"sine={frequency}:d=3", f"speech/{split}/tone.wav")
    make_flow().check(corpus)


def test_fingerprints_are_computed_once_and_survive_gc(make_flow, corpus, cli, monkeypatch):
    make_flow().run(corpus).compute()
    decoded, searched = [], []
    compute, search = fingerprint.compute_fingerprint, fingerprint.FingerprintIndex.search
    monkeypatch.setattr(
        fingerprint, "compute_fingerprint", lambda path: decoded.append(path.name) or compute(path)
    )
    monkeypatch.setattr(
        fingerprint.FingerprintIndex, "search", lambda *args: searched.append(1) or search(*args)
    )
    make_flow().run(corpus).compute()
    assert cli("gc").code == 0
    make_flow().run(corpus).compute()
    assert not decoded
    assert not searched
    write_speech("speech/test/d.wav", 7)
    make_flow().run(corpus).compute()
    assert decoded == ["d.wav"]
    assert searched


def test_graph_that_does_not_train_computes_no_fingerprint(make_flow, corpus, monkeypatch):
    decoded = []
    monkeypatch.setattr(fingerprint, "compute_fingerprint", decoded.append)
    Path("speech/train").rename("speech/one")
    Path("speech/test").rename("speech/two")
    steps = {"seen": {"map": "enhance.unprocessed", "in": {"audio": "corpus.audio"}}}
    assert len(make_flow(steps, outputs=["seen"]).run(corpus).compute()["seen"]) == 3
    assert not decoded


def test_hashed_corpus_does_not_train_on_reencoded_copy_of_test_row(make_flow, ffmpeg):
    write_speech("a.wav", 0)
    write_speech("b.wav", 1)
    ffmpeg("-i", "a.wav", "copy.m4a")
    files = ["a.wav", "b.wav", "copy.m4a"]
    # The hash assigns the IDs 1 and 3 to train, and 0 to test.
    result = make_flow().run(pd.DataFrame({"id": [1, 3, 0], "audio": files})).compute()
    assert get_first_value(result, "seen") == ["3"]
    assert result["seen"]["id"].tolist() == ["0", "1"]


def test_long_recording_holds_out_its_end_and_says_so(make_flow):
    Path("talks").mkdir()
    wavfile.write("talks/a.wav", 8000, np.random.default_rng(0).normal(0, 0.1, 8000 * 200))
    result = make_flow().run("talks").compute()
    assert get_first_value(result, "seen") == [f"a@{start:08.2f}" for start in range(0, 160, 10)]
    assert result["seen"]["id"].tolist() == ["a@00180.00", "a@00190.00"]
    assert any("contiguous" in note for _, _, note in result.notes)


def cut_steps(columns, column="audio"):
    return {
        "clips": {"cut": "lab.cut", "in": {"audio": "corpus.audio"}, "with": {"columns": columns}},
        "seen": {"map": "lab.model", "in": {"audio": f"clips.{column}"}},
    }


@pytest.mark.parametrize("name", ["split", "Split", " SPLIT", "End"])
def test_piece_cannot_set_its_split_or_span(make_flow, corpus, name):
    with pytest.raises(avflow.AvflowError, match="a piece cannot set the column"):
        make_flow(cut_steps({name: "train"})).run(corpus).compute()


@pytest.mark.parametrize("column", ["audio", "reference"])
def test_piece_that_names_test_recording_is_rejected(make_flow, corpus, column):
    with pytest.raises(avflow.UsageError, match=r"test/c \(corpus's test split\)"):
        make_flow(cut_steps({column: "test/c.wav"}, column)).run(corpus).compute()


def test_test_recording_in_another_column_is_rejected_if_a_fit_reads_it(make_flow, corpus, write):
    rows = "id,split,audio,masker\na,train,train/a.wav,test/c.wav\nc,test,test/c.wav,train/b.wav"
    manifest = write("speech/m.csv", rows)
    make_flow().check(manifest)
    steps = {"seen": {"map": "lab.model", "in": {"audio": "corpus.masker"}}}
    with pytest.raises(avflow.UsageError, match="corpus's train split, column 'masker'"):
        make_flow(steps).check(manifest)


def noise_steps(fit_split, score_split):
    def build_inputs(split):
        return {"audio": "corpus.audio", "noise": {"all": "noise.audio", "split": split}}

    return {
        "model": {"fit": "lab.model", "split": "train", "in": build_inputs(fit_split)},
        "seen": {"apply": "model", "in": {"audio": "corpus.audio"}},
        "mixed": {"map": "lab.list_ids", "in": build_inputs(score_split)},
    }


@pytest.mark.parametrize("file_count", [2, 5])
def test_noise_without_splits_is_divided_alike_in_separate_runs(make_flow, corpus, file_count):
    for index in range(file_count):
        write_speech(f"noise/{index}.wav", 10 + index)
    steps = noise_steps("train", "test")
    scoring_steps = {"seen": steps.pop("mixed")}
    corpora = {"noise": "noise"}
    trained = get_first_value(make_flow(steps, corpora=corpora).run(corpus).compute(), "seen")
    scored = get_first_value(
        make_flow(scoring_steps, corpora=corpora).run(corpus).compute(), "seen"
    )
    assert trained
    assert scored
    assert set(trained).isdisjoint(scored)


def test_noise_is_not_divided_if_no_input_names_a_split(make_flow, corpus):
    for index in range(3):
        write_speech(f"noise/{index}.wav", 10 + index)
    result = make_flow(noise_steps(None, None), corpora={"noise": "noise"}).run(corpus).compute()
    assert get_first_value(result, "seen") == ["0", "1", "2"]


def mixing_steps(training_corpus, scoring_corpus):
    def mix(name, split):
        inputs = {"audio": "corpus.audio", "others": {"all": f"{name}.audio", "split": split}}
        return {"map": "mix.recordings", "in": inputs, "with": {"snr_db": 0}}

    return {
        "training": mix(training_corpus, "train"),
        "scoring": mix(scoring_corpus, "test"),
        "model": {"fit": "lab.model", "split": "train", "in": {"audio": "training"}},
        "seen": {"apply": "model", "in": {"audio": "scoring"}},
        "table": {"reduce": "lab.count", "split": "test", "in": {"values": "seen"}},
    }


def test_message_names_the_corpus_whose_split_is_trained_on_and_scored(make_flow, corpus):
    write_speech("noise/train/a.wav", 10)
    steps = mixing_steps("noise", "noise")
    steps["scoring"] = steps["training"]
    with pytest.raises(avflow.UsageError, match="it scores the train split of noise"):
        make_flow(steps, corpora={"noise": "noise"}).check(corpus)


def test_single_noise_file_cannot_serve_training_and_scoring(make_flow, corpus):
    write_speech("noise/a.wav", 10)
    with pytest.raises(avflow.UsageError, match="it scores all of noise, which 'model'"):
        make_flow(mixing_steps("noise", "noise"), corpora={"noise": "noise"}).check(corpus)


def test_copy_in_two_auxiliary_corpora_is_rejected_with_both_names(make_flow, corpus):
    write_speech("noise/a.wav", 10)
    write_speech("babble/b.wav", 11)
    flow = make_flow(
        mixing_steps("noise", "babble"), corpora={"noise": "noise", "babble": "babble"}
    )
    flow.check(corpus)
    shutil.copy("noise/a.wav", "babble/b.wav")
    with pytest.raises(avflow.UsageError, match=r"a \(noise\) is a copy .* b \(babble\)"):
        flow.check(corpus)


def test_fit_on_winner_of_select_is_checked(make_flow):
    def take_total(split):
        return {"reduce": "lab.total", "split": split, "in": {"x": "corpus.x"}}

    selection = {"select": "score", "over": ["source"], "split": "dev", "best": "max"}
    steps = {
        "total": {"switch": "$source", "cases": {1: take_total("train"), 2: take_total("test")}},
        "feature": {"map": "lab.first", "in": {"x": "corpus.x", "y": "total"}},
        "score": {"map": "lab.constant", "in": {"x": "corpus.x"}, "with": {"value": "$source"}},
        "best": selection | {"take": "feature"},
        "seen": {"map": "lab.memorize", "in": {"x": "best"}},
    }
    frame = pd.DataFrame({"id": list("abc"), "split": ["train", "dev", "test"], "x": [1, 2, 3]})
    with pytest.raises(avflow.UsageError, match="fits on corpus's test split"):
        make_flow(steps, sweep={"source": [1, 2]}).run(frame).compute()


def test_no_two_grid_sentences_of_one_speaker_match(shared, ffmpeg):
    paths = sorted((shared / "data/grid/s1").glob("b[bgw]*"))
    fingerprints = list(map(fingerprint.compute_fingerprint, paths))
    index = fingerprint.FingerprintIndex(fingerprints)
    for path_index, words in enumerate(fingerprints):
        assert [match.reference_index for match in index.search(words)] == [path_index]
    for path_index in range(0, len(paths), 20):
        ffmpeg("-i", paths[path_index], "-vn", "-ss", 0.2, "-b:a", "24k", f"{path_index}.opus")
        (match,) = index.search(fingerprint.compute_fingerprint(Path(f"{path_index}.opus")))
        assert match.reference_index == path_index
        assert match.offset == pytest.approx(0.2, abs=0.03)
