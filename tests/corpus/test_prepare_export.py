"""The corpus that `prepare` writes from synthetic videos, and its export to other toolkits."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

import avflow
from avflow.corpus.load import load_corpus

SAMPLES_PER_FRAME = 640


def load_rows(source, *column_names):
    corpus = load_corpus(source, keep_whole_recordings=True)
    assert corpus.problems == []
    columns = [corpus.columns[name] for name in column_names]
    return [list(row) for row in zip(*columns, strict=True)]


@pytest.fixture
def prepared_corpus(cli, write, demo, demo_cache):
    """Run `prepare` on three videos and a corrupt file, and return its output directory."""
    for index, name in enumerate(("trainval/-ann/1", "trainval/bob/1", "test/cy/1")):
        write(f"raw/{name}.txt", f"Text:  -WORD {index}\n")
        shutil.copy(demo.with_name(f"synthetic0{index}.mkv"), f"raw/{name}.mkv")
    write("raw/test/cy/2.mp4", "not a video")
    options = [f"--cache={demo_cache}", "-j1", "--set=clips.with.least_confidence=0"]
    result = cli("run", "prepare", "--corpus=raw", "-o", "prepared", *options)
    assert result.code == 3, result.err
    return Path("prepared")


def test_prepare_writes_mouth_crops_audio_and_dropped_clips(prepared_corpus):
    assert load_rows(prepared_corpus, "id", "speaker", "split", "video", "text") == [
        ["test/cy/1", "cy", "test", "video/test/cy/1.mp4", "-WORD 2"],
        ["trainval/-ann/1", "-ann", "trainval", "video/trainval/-ann/1.mp4", "-WORD 0"],
        ["trainval/bob/1", "bob", "trainval", "video/trainval/bob/1.mp4", "-WORD 1"],
    ]
    samples = avflow.open_audio(prepared_corpus / "audio/test/cy/1.wav").samples
    assert np.allclose(samples, avflow.open_audio("raw/test/cy/1.mkv").samples, atol=1e-4)

    frames = avflow.open_video(prepared_corpus / "video/test/cy/1.mp4").frames
    assert frames.shape == (len(samples) / SAMPLES_PER_FRAME, 96, 96)
    # The dark pixels of the open mouth are centered in the crop.
    top, left = 30, 20
    is_dark = (frames[:, top:70, left:76] < 70).any(axis=0)
    row_indices, column_indices = np.nonzero(is_dark)
    assert abs(top + row_indices.mean() - 48) < 6
    assert abs(left + column_indices.mean() - 48) < 3

    (dropped_row,) = csv.DictReader((prepared_corpus / "dropped.csv").read_text().splitlines())
    assert dropped_row["source"] == "test/cy/2"
    assert "not a recording" in dropped_row["reason"]


def test_avhubert_export_has_frame_and_sample_counts(prepared_corpus, cli):
    assert cli("export", prepared_corpus, "-o", "out", "--format=avhubert").code == 0
    root_line, first_line = Path("out/train.tsv").read_text().splitlines()
    row_id, video_path, audio_path, frame_count, sample_count = first_line.split("\t")
    assert root_line == "/"
    assert row_id == "trainval/-ann/1"
    assert int(frame_count) == len(avflow.open_video(video_path))
    assert int(sample_count) == len(avflow.open_audio(audio_path))
    assert Path("out/train.wrd").read_text() == "-word 0\n"
    assert Path("out/valid.wrd").read_text() == "-word 1\n"


@pytest.mark.parametrize("toolkit", ["lhotse", "kaldi"])
def test_export_is_read_by_avflow_and_lhotse(prepared_corpus, cli, toolkit):
    assert cli("export", prepared_corpus, "-o", "out", "--format", toolkit).code == 0
    expected_rows = sorted(load_rows(prepared_corpus, "text", "speaker"))
    assert sorted(load_rows("out", "text", "speaker")) == expected_rows

    lhotse = pytest.importorskip("lhotse", reason="it needs the 'test-all' extra")
    if toolkit == "kaldi":
        recordings, supervisions, _ = lhotse.load_kaldi_data_dir("out/test", 16000)
    else:
        recordings = lhotse.load_manifest("out/recordings_test.jsonl.gz")
        supervisions = lhotse.load_manifest("out/supervisions_test.jsonl.gz")
    lhotse.validate_recordings_and_supervisions(recordings, supervisions, read_data=True)
    (cut,) = lhotse.CutSet.from_manifests(recordings, supervisions)
    assert cut.supervisions[0].text == "-WORD 2"
    assert cut.supervisions[0].speaker == "cy"
    expected_audio = avflow.open_audio(prepared_corpus / "audio/test/cy/1.wav")
    assert np.allclose(cut.load_audio()[0], expected_audio.samples)
    lhotse.CutSet([cut]).to_file("cuts.jsonl.gz")
    assert load_rows("cuts.jsonl.gz", "text") == [["-WORD 2"]]
