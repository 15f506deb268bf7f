"""Seeds, batched nodes, per-process models, session nodes and `cut` steps."""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import avflow

FRAME = pd.DataFrame({"id": list("abcdefg"), "n": range(7), "split": ["train"] * 5 + ["test"] * 2})
LAB = """
import os, random
from dataclasses import dataclass
from pathlib import Path
import numpy as np
from avflow import Many, Piece, node, note, per_process

def log(text):
    with open("calls.log", "a") as file:
        print(text, file=file)

@node
def draw(n: int) -> float:
    return random.random() + np.random.rand()

@per_process
def load(path):
    log("load")
    return int(path.read_text())

@node(batched=True)
def scale(n: list[int], *, factor: Path, device: str, fault: str = "") -> list[str]:
    log(len(n))
    if 3 in n and fault:
        {"raise": lambda: 1 / 0, "crash": os.abort, "note": lambda: note("odd")}[fault]()
    return [f"{value * load(factor)} on {device}" for value in n]

@node
def cut_pieces(n: int) -> list[Piece]:
    return [Piece(k, k + 1, {"k": k}, 10 * n + k, "odd" * (k == 1)) for k in range(n % 4)]

@node
def add(value: int, k: int, n: int) -> int:
    log("add")
    return value + k + n

@node
@dataclass
class mean:
    value: float
    @classmethod
    def fit(cls, n: Many[int]): return cls(np.mean(list(n)))
    def __call__(self, n: int) -> float: return n - self.value

@node
@dataclass
class holds_lock:
    lock: os.DirEntry
    @classmethod
    def fit(cls, n: Many[int]): log("fit")
    def __call__(self, n: int) -> int: return n
"""


@pytest.fixture
def lab(write, toy):
    plugins = [write("lab.py", LAB), *toy.plugins]

    def run(steps, settings=(), jobs=1, **entries):
        graph = {"steps": steps, "outputs": [*steps][-1], **entries}
        return avflow.run(graph, FRAME, settings, plugins=plugins, jobs=jobs).compute()

    return run


def test_seed_reaches_global_generators_and_sweeps_only_random_steps(lab, toy, monkeypatch):
    steps = {
        "twice": {"map": "maths.scale", "in": {"value": "corpus.n"}},
        "drawn": {"map": "lab.draw", "in": {"n": "twice"}},
    }
    table = lab(steps, {"seed": [0, 1]})["drawn"]
    assert table["value"].nunique() == 14
    assert toy.calls() == {"scale": 7}
    monkeypatch.setenv("AVFLOW_CACHE", "another")
    repeated = lab(steps, seed=1, jobs=2)["drawn"]
    assert repeated["value"].tolist() == table[table.seed == 1]["value"].tolist()


def build_batched_steps(fault=""):
    parameters = {"factor": "factor.txt", "fault": fault}
    step = {"map": "lab.scale", "in": {"n": "corpus.n"}, "with": parameters, "batch": 3}
    return {"out": step | {"resources": {"TPU": 1}}}


def test_batched_node_gets_lists_and_reloads_model_only_after_edit(lab, toy, write):
    for factor in (2, 30):
        write("factor.txt", str(factor))
        assert lab(build_batched_steps())["out"]["value"].tolist() == [
            f"{n * factor} on cpu" for n in range(7)
        ]
        assert toy.calls() == Counter({"3": 2, "1": 1, "load": 1})


@pytest.mark.parametrize(("fault", "jobs"), [("raise", 1), ("crash", None), ("note", 1)])
def test_fault_in_batched_node_affects_only_its_item(lab, write, fault, jobs):
    write("factor.txt", "2")
    result = lab(build_batched_steps(fault), jobs=jobs)
    reported_items = [item for _, item, _ in result.notes] + [
        failure.item for failure in result.failures
    ]
    assert reported_items == ["d"]
    assert len(result["out"]) == 6 + (fault == "note")


def test_unbatchable_or_unstorable_node_is_rejected_before_work(lab, toy):
    with pytest.raises(avflow.UsageError, match="batched=True"):
        lab({"out": {"map": "lab.draw", "in": {"n": "corpus.n"}, "batch": 4}})
    with pytest.raises(avflow.UsageError, match="its field 'lock': a DirEntry cannot be stored"):
        lab({"out": {"map": "lab.holds_lock", "in": {"n": "corpus.n"}}})
    assert toy.calls() == {}


CUT = {
    "clips": {"cut": "lab.cut_pieces", "in": {"n": "corpus.n"}},
    "sum": {"map": "lab.add", "in": {"value": "clips:value", "k": "clips.k", "n": "clips.n"}},
}


def test_cut_yields_pieces_within_split_of_their_utterance(lab, toy):
    result = lab(CUT, outputs=[], manifest={"total": "sum"})
    result.save("out")
    rows = pd.read_csv("out/manifest.csv")
    assert rows[["id", "split", "total"]].values.tolist() == [
        ["b/0001", "train", 11],
        ["c/0001", "train", 22],
        ["d/0001", "train", 33],
        ["d/0003", "train", 37],
        ["f/0001", "test", 55],
        ["g/0001", "test", 66],
    ]
    dropped = pd.read_csv("out/dropped.csv")
    assert [*dropped.source] == [*"acdeg"]
    assert [*dropped.reason].count("odd") == 3
    assert toy.calls() == {"add": 6}
    centered = lab(CUT | {"centered": {"map": "lab.mean", "in": {"n": "sum"}}})["centered"]
    assert centered["value"].tolist()[-1] == 66 - (11 + 22 + 33 + 37) / 4
    assert toy.calls() == {}


def test_fit_on_pieces_of_test_data_is_rejected(lab):
    with pytest.raises(avflow.UsageError, match="fits on corpus's test split"):
        lab(CUT | {"model": {"fit": "lab.mean", "in": {"n": "sum"}}})


NOTEBOOK = """
import avflow, pandas as pd
from pathlib import Path
frame = pd.DataFrame({"id": ["a", "b"], "n": [1, 2]})

def helper(n):
    return FACTOR * n + int(Path("offset.txt").read_text())

@avflow.node
def scaled(n: int) -> int:
    return 12 // helper(n) * helper(n) // 12 * helper(n)

def run(**options):
    graph = {"steps": {"out": {"map": scaled, "in": {"n": "corpus.n"}}}, "outputs": ["out"]}
    result = avflow.run(graph, frame, **options).compute()
    print(result["out"]["value"].tolist(), result.computed.total())

for FACTOR, offset, jobs in [(2, 0, 2), (2, 0, 1), (3, 0, 1), (3, -2, 2), (3, -2, 1), (3, 0, 1)]:
    Path("offset.txt").write_text(str(offset))
    run(jobs=jobs)
try:
    FACTOR = 0
    run(debug=True)
except ZeroDivisionError as error:
    print(*error.__notes__)
"""


def test_session_node_reruns_after_its_globals_or_files_change(spawn):
    run = spawn("-c", NOTEBOOK, program=[sys.executable])
    expected = ["[2, 4] 2", "[2, 4] 0", "[3, 6] 2", "[1, 4] 2", "[1, 4] 0", "[3, 6] 0"]
    assert run.out.splitlines() == [*expected, "in the step out, for a"], run.err


def test_hub_model_is_keyed_by_resolved_revision(write, monkeypatch):
    plugin = """
        from avflow import Pretrained, node
        @node
        def named(n: int, *, model: Pretrained) -> str: return model.source
    """
    step = {"map": "lab.named", "in": {"n": "corpus.n"}, "with": {"model": "owner/name"}}
    graph, plugins = {"steps": {"out": step}, "outputs": "out"}, [write("lab.py", plugin)]
    for revision, computed in (("a", 7), ("a", 0), ("b", 7)):
        snapshot = Path("snapshots", 40 * revision)
        monkeypatch.setattr(avflow.Pretrained, "_download_snapshot", lambda *_, path=snapshot: path)
        result = avflow.run(graph, FRAME, plugins=plugins, jobs=1).compute()
        assert {*result["out"]["value"]} == {f"owner/name@{40 * revision}"}
        assert result.computed.total() == computed


def test_dataframe_values_are_read_as_manifest_text():
    from avflow.corpus.load import load_corpus

    frame = pd.DataFrame({"Age": [3, np.nan], "text": [" hi", None]}, pd.Index([7, 8], name="id"))
    columns = load_corpus(frame).columns
    assert [columns[name] for name in ("id", "age", "text")] == [["7", "8"], ["3", ""], ["hi", ""]]
