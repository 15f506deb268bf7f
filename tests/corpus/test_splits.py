"""The splits that a corpus defines or is assigned, and their separation in a fit."""

from pathlib import Path

import pytest

from avflow import UsageError
from avflow.corpus.load import load_corpus

PLUGIN = """
from dataclasses import dataclass
from pathlib import Path
from avflow import Many, node

@node
@dataclass
class training_ids:
    ids: str
    @classmethod
    def fit(cls, x: Many[Path]) -> "training_ids": return cls(" ".join(x.column("id")))
    def __call__(self, x: Path) -> str: return self.ids
"""
GRAPH = "avflow: 1\nsteps: {s: {map: lab.training_ids, in: {x: corpus.audio}}}\noutputs: [s]"


def load_split_ids(source):
    """Return the sorted IDs of train, dev and test."""
    corpus = load_corpus(source)
    return [
        sorted(corpus.get_values("id", corpus.get_rows(split)))
        for split in ("train", "dev", "test")
    ]


@pytest.mark.parametrize(
    "split_directories",
    [
        (["train"], ["val"], ["test"]),
        (["Training"], ["valid"], ["eval"]),
        (["train"], ["eval"], ["test"]),
        (["pretrain", "trainval"], [], ["test"]),
        (["train-clean-100"], ["dev-other"], ["test-clean", "test-other"]),
        (["s1/train", "s2/train"], ["s1/dev"], ["s2/test/deeper"]),
        (["train_si284"], ["dev93"], ["eval92"]),
        (["min/tr/mix", "min/tr/s1"], ["min/cv/mix"], ["min/tt/mix"]),
        (["tr05_simu"], ["dt05_real"], ["et05_real"]),
        (["si_tr_s"], ["si_dt_05"], ["si_et_05"]),
        (["pretrain/val6AFWTris", "trainval/x-TsT_9fjq2"], [], ["test/DeV0kkAb3cD"]),
        (["tr/train", "et/train"], ["cv/dev"], ["tr/test"]),
    ],
)
@pytest.mark.parametrize("use_manifest", [False, True])
def test_directory_names_define_splits(write, split_directories, use_manifest):
    expected_ids = []
    for directories in split_directories:
        ids = [f"{directory}/{index}" for directory in directories for index in range(9)]
        expected_ids.append(sorted(ids))
    file_names = [f"{row_id}.wav" for ids in expected_ids for row_id in ids]
    for name in file_names:
        write(f"data/{name}", name)
    source = write("data/m.csv", "\n".join(["audio", *file_names])) if use_manifest else "data"
    assert load_split_ids(source) == expected_ids


@pytest.mark.parametrize(
    ("ids", "expected_message"),
    [
        (["train/a", "test/b", "intro"], "intro.wav is outside the split directories"),
        (["train/a", "extra/b"], "extra/b.wav is outside"),
        (["train/test/a"], "names two splits"),
    ],
)
def test_ambiguous_split_directories_are_rejected(write, ids, expected_message):
    for row_id in ids:
        write(f"data/{row_id}.wav", row_id)
    with pytest.raises(UsageError, match=expected_message):
        load_corpus("data")


def test_list_files_define_splits(write):
    for name in "abc":
        write(f"data/main/x/{name}.wav", name)
    write("data/train.txt", "x/a\nx/b\n")
    write("data/test.txt", "x/c NF\n")
    assert load_split_ids("data") == [["main/x/a", "main/x/b"], [], ["main/x/c"]]


def test_manifest_names_define_splits(write):
    write("data/train.csv", "id,audio\na,a.wav\n")
    write("data/test.csv", "id,audio\nb,b.wav\n")
    assert load_split_ids("data") == [["a"], [], ["b"]]
    assert load_split_ids("data/test.csv") == [[], [], ["b"]]


def test_abbreviated_splits_are_read_from_columns_and_manifest_names(write):
    write("m.csv", "id,split\na,tr\nb,cv\nc,tt\n")
    for row_id, split in zip("abc", ("tr", "cv", "tt"), strict=True):
        write(f"data/mix_{split}.csv", f"id\n{row_id}\n")
    assert load_split_ids("m.csv") == [["a"], ["b"], ["c"]]
    assert load_split_ids("data") == [["a"], ["b"], ["c"]]


@pytest.mark.parametrize("source", ["data", "data/tr"])
def test_language_directory_is_not_a_split(write, source):
    for name in ("en/a", "tr/b", "de/c"):
        write(f"data/{name}.wav", name)
    assert load_corpus(source).has_assigned_splits


@pytest.mark.parametrize("scheme", ["", "local://"])
@pytest.mark.parametrize(
    ("directory", "role"),
    [("tt", "test"), ("tt/mix", "test"), ("cv", "dev"), ("tr/mix/a", "train")],
)
def test_corpus_inside_split_directory_has_that_split(write, tmp_path, scheme, directory, role):
    for split in ("tr", "cv", "tt"):
        for index in range(12):
            write(f"data/{split}/mix/a/{index}.wav", f"{split} {index}")
    corpus = load_corpus(f"{scheme}{tmp_path}/data/{directory}")
    assert len(corpus.get_rows(role)) == len(corpus) == 12


def test_parent_named_dev_without_sibling_split_is_ignored(write):
    write("home/dev/talks/a.wav", "a")
    write("home/anna/b.txt", "b")
    assert load_corpus("home/dev/talks").has_assigned_splits


def test_assigned_splits_are_stable_when_corpus_grows(write):
    def load_splits(row_count):
        corpus = load_corpus(write("m.csv", "\n".join(["id", *map(str, range(row_count))])))
        return dict(zip(corpus.ids, corpus.columns["split"], strict=True))

    large_corpus_splits = load_splits(2000)
    assert load_splits(100).items() <= large_corpus_splits.items()
    assert list(large_corpus_splits.values()).count("train") == pytest.approx(1600, abs=60)


@pytest.fixture
def run_training_graph(cli, write):
    """Return a function that runs `GRAPH` on a manifest's text. `copy.wav` equals `a.wav`."""
    write("lab.py", PLUGIN)
    write("g.yaml", GRAPH)
    for name, content in (("a", "one"), ("copy", "one"), ("other", "two")):
        write(f"{name}.wav", content)

    def run_graph(manifest_text, *options):
        write("m.csv", manifest_text)
        arguments = ["g.yaml", "--corpus=m.csv", "--plugin=lab.py", "-j1", "-o", "out"]
        return cli("run", *arguments, *options)

    return run_graph


@pytest.mark.parametrize(
    ("test_segment", "expected_message"),
    [
        ("a.wav,0,5", "the same recording"),
        ("copy.wav,0,5", "a copy"),
        ("copy.wav,4,9", "an overlapping span"),
    ],
)
def test_segment_in_two_splits_is_rejected(run_training_graph, test_segment, expected_message):
    manifest = f"id,split,audio,start,end\na,train,a.wav,0,5\nb,test-clean,{test_segment}\n"
    result = run_training_graph(manifest)
    assert result.code == 2
    assert expected_message in result.err


@pytest.mark.parametrize("test_segment", ["a.wav,5,9", "other.wav,0,5"])
def test_disjoint_segments_in_two_splits_are_accepted(run_training_graph, test_segment):
    manifest = f"id,split,audio,start,end\na,train,a.wav,0,5\nb,test-clean,{test_segment}\n"
    assert run_training_graph(manifest).code == 0


def test_copies_are_assigned_to_one_split(run_training_graph):
    rows = [f"{index},{name}.wav" for index, name in enumerate(["copy", "a"] * 20)]
    assert run_training_graph("\n".join(["id,audio", *rows])).code == 0
    output_rows = Path("out/s.csv").read_text().splitlines()[1:]
    assert {row.split(",")[2] for row in output_rows} == {"train"}


def test_fit_on_all_splits_is_rejected_if_corpus_has_test_split(run_training_graph):
    manifest = "id,split,audio\na,train,a.wav\nb,eval,other.wav\n"
    setting = "--set=steps.all={fit: lab.training_ids, in: {x: corpus.audio}}"
    result = run_training_graph(manifest, setting)
    assert result.code == 2
    assert "fits on corpus's test split" in result.err
