"""The layouts of public corpora and of other toolkits."""

import gzip
import json
from pathlib import Path

import pytest

from avflow import UsageError
from avflow.corpus.label_files import read_labels
from avflow.corpus.load import load_corpus

LRS_TIMED_TRANSCRIPT = (
    "Text:  HELLO THERE\nConf:  4\n\nWORD START END ASDSCORE\nHELLO 0.1 0.5 7\nTHERE 0.6 1.0 7\n"
)


def load_rows(source, *column_names):
    corpus = load_corpus(source, keep_whole_recordings=True)
    assert corpus.problems == []
    columns = [corpus.columns[name] for name in column_names]
    return [list(row) for row in zip(*columns, strict=True)]


def write_gzipped_json(path, entry):
    Path(path).write_bytes(gzip.compress(json.dumps(entry).encode()))


def test_directory_reader_warns_of_unknown_files_and_ignores_foreign_run_json(write):
    write("data/a.wav", "a")
    write("data/b.xyz", "b")
    write("data/old/c.wav", "c")
    write("data/old/run.json", '{"tool": "mine"}')
    corpus = load_corpus("data")
    assert corpus.ids == ["a", "old/c"]
    assert "b.xyz" in corpus.notes[0]


def test_grid_reader_matches_misnumbered_alignment_directories_by_file_names(write):
    for speaker, label_directory, stems in (("s5", "s6", ["aa", "ab"]), ("s6", "s5", ["ba", "bb"])):
        for stem in stems:
            write(f"grid/{speaker}/{stem}.mpg", "x")
            write(f"grid/alignments/{label_directory}/{stem}.align", "0 100 sil")
    assert load_rows("grid", "speaker", "alignment") == [
        ["s5", "alignments/s6/aa.align"],
        ["s5", "alignments/s6/ab.align"],
        ["s6", "alignments/s5/ba.align"],
        ["s6", "alignments/s5/bb.align"],
    ]


def test_lrs3_has_splits_speakers_text_and_word_times(write):
    transcripts = {
        "pretrain/-a/1": LRS_TIMED_TRANSCRIPT,
        "trainval/b/1": "Text:  YES\r\nConf: 3",
        "test/c/1": "Text: NO",
    }
    for name, text in transcripts.items():
        write(f"lrs3/{name}.mp4", name)
        write(f"lrs3/{name}.txt", text)
    assert load_rows("lrs3", "id", "split", "speaker", "text", "alignment") == [
        ["pretrain/-a/1", "pretrain", "-a", "HELLO THERE", "pretrain/-a/1.txt"],
        ["test/c/1", "test", "c", "NO", ""],
        ["trainval/b/1", "trainval", "b", "YES", ""],
    ]
    assert read_labels("lrs3/pretrain/-a/1.txt").segments[-1] == ("THERE", 0.6, 1.0)


def test_lrs2_splits_come_from_pretrain_directory_and_lists(write):
    for name in ("pretrain/55/1", "main/55/1", "main/66/1", "main/77/1"):
        write(f"lrs2/mvlrs_v1/{name}.mp4", name)
        write(f"lrs2/mvlrs_v1/{name}.txt", "Text:  A")
    lists = {"pretrain": "55/1", "train": "55/1", "val": "66/1", "test": "77/1 NF"}
    for split, line in lists.items():
        write(f"lrs2/{split}.txt", line)
    assert load_rows("lrs2", "split") == [["train"], ["dev"], ["test"], ["pretrain"]]


@pytest.mark.parametrize("scheme", ["", "local://"])
@pytest.mark.parametrize(
    ("directory", "expected"),
    [
        ("lrs2/mvlrs_v1", ["train", "dev", "test", "pretrain"]),
        ("lrs2/mvlrs_v1/main", ["train", "dev", "test"]),
        ("lrs2/mvlrs_v1/pretrain", ["pretrain"]),
    ],
)
def test_lrs2_lists_are_found_in_parent_directories(write, tmp_path, scheme, directory, expected):
    for name in ("main/55/1", "main/66/1", "main/77/1", "pretrain/77/1"):
        write(f"lrs2/mvlrs_v1/{name}.mp4", name)
    lists = {"pretrain": "77/1", "train": "55/1", "val": "66/1", "test": "77/1 NF"}
    for split, line in lists.items():
        write(f"lrs2/{split}.txt", line)
    corpus = load_corpus(f"{scheme}{tmp_path}/{directory}", keep_whole_recordings=True)
    assert corpus.columns["split"] == expected


def test_unrelated_list_in_parent_directory_is_ignored(write):
    write("work/data/a.wav", "a")
    write("work/test.txt", "some notes")
    Path("train.txt").write_bytes(b"\xff\x00\xfe")
    assert load_corpus("work/data").has_assigned_splits


@pytest.mark.parametrize("directory", ["vox2/dev", "vox2/dev/mp4", "vox2/dev/mp4/id00012"])
def test_voxceleb_video_id_is_not_a_split(write, directory):
    for video_id in ("val6AFWTris", "test-abcdef"):
        write(f"vox2/dev/mp4/id00012/{video_id}/1.mp4", video_id)
    assert load_rows(directory, "split") == [["train"], ["train"]]


def test_voxceleb_dev_is_train_and_audio_only_copies_are_skipped(write):
    for name in ("dev/mp4/id00012/x/1.mp4", "dev/aac/id00012/x/1.m4a", "test/mp4/id00017/y/1.mp4"):
        write(f"vox2/{name}", name)
    assert load_rows("vox2", "speaker", "split") == [["id00012", "train"], ["id00017", "test"]]


def test_kaldi_conversion_command_is_replaced_by_its_input(write):
    write("data/test/wav.scp", "r1 ffmpeg -i 'my talk.mp4' -ar 16000 -f wav - |\n")
    write("data/test/segments", "u1 r1 0.5 2\nu2 r1 2 -1\n")
    write("data/test/text", "u1 hello  there\nu2\n")
    write("data/test/utt2spk", "u1 ann\nu2 bob\n")
    video_path = str(write("my talk.mp4", "x"))
    assert load_rows("data", "video", "start", "end", "text", "speaker", "split") == [
        [video_path, "0.5", "2", "hello  there", "ann", "test"],
        [video_path, "2", "", "", "bob", "test"],
    ]


def test_other_kaldi_command_is_rejected_and_not_run(write):
    write("data/test/wav.scp", "r1 touch created.wav |\n")
    with pytest.raises(UsageError, match="commands are not run"):
        load_corpus("data")
    assert list(Path().rglob("created.wav")) == []


@pytest.mark.parametrize("manifest_kind", ["recordings", "supervisions"])
def test_lhotse_supervisions_are_read_given_either_manifest(write, manifest_kind):
    write("a.wav", "")
    recording = {"id": "r", "sources": [{"type": "file", "channels": [0], "source": "a.wav"}]}
    supervision = {
        "id": "007",
        "recording_id": "r",
        "start": 1.5,
        "duration": 2,
        "text": "hi",
        "speaker": "p",
    }
    write_gzipped_json("x_recordings_all.jsonl.gz", recording)
    write_gzipped_json("x_supervisions_all.jsonl.gz", supervision)
    corpus = load_corpus(f"x_{manifest_kind}_all.jsonl.gz")
    assert corpus.ids == ["007"]
    assert corpus.get_span(0) == (1.5, 3.5)
    assert corpus.columns["text"] == ["hi"]
    assert Path(corpus.resolve_paths("audio")[0]).samefile("a.wav")


def test_lhotse_manifests_keep_their_splits_and_channels(write):
    write("data/a.wav", "")
    recording = {"id": "r", "sources": [{"type": "file", "channels": [0, 1], "source": "a.wav"}]}
    for split, channel in (("train", 0), ("test", 1)):
        supervision = {"id": split, "recording_id": "r", "start": 0, "duration": 1}
        write_gzipped_json(f"data/x_recordings_{split}.jsonl.gz", recording)
        write_gzipped_json(
            f"data/x_supervisions_{split}.jsonl.gz", supervision | {"channel": channel}
        )
    assert load_rows("data/x_supervisions_test.jsonl.gz", "id", "split") == [["test", "test"]]
    assert load_rows("data", "id", "split") == [["test", "test"], ["train", "train"]]
    corpus = load_corpus("data")
    assert [corpus.get_channel(row) for row in (0, 1)] == ["1", "0"]


def test_lhotse_cut_shifts_supervisions_to_timeline_of_recording(write):
    write("r.mp4", "x")
    cut = {
        "id": "c",
        "type": "MonoCut",
        "start": 10,
        "duration": 4,
        "recording": {"id": "r", "sources": [{"type": "file", "channels": [0], "source": "r.mp4"}]},
        "supervisions": [
            {"id": "a", "start": 0.5, "duration": 1, "channel": 0, "text": "a"},
            {"id": "b", "start": 2, "duration": 1, "channel": 0, "text": "b"},
        ],
    }
    write("cuts_dev.jsonl", json.dumps(cut))
    assert load_rows("cuts_dev.jsonl", "id", "start", "end", "text", "split") == [
        ["c/a", "10.5", "11.5", "a", "dev"],
        ["c/b", "12.0", "13.0", "b", "dev"],
    ]
