"""The leak check and the assignment of splits, against brute force on generated cases."""

import math
from itertools import combinations
from pathlib import Path

import pandas as pd
from hypothesis import event, example, given, settings
from hypothesis import strategies as st

import avflow
from avflow.corpus.corpus import Corpus
from avflow.corpus.cutting import build_piece_corpus
from avflow.corpus.holdout import assign_splits, divide_auxiliary_corpus, resolve_overlaps
from avflow.corpus.overlaps import FileMatches, RowSegment, SharedAudio, find_overlaps

# Every value lists the rows that it was computed from. Rows behind a model or a statistic are in
# upper case, and rows behind a model are marked with "!".
TAINT_PLUGIN = """
from dataclasses import dataclass
from avflow import Many, Piece, node

def join(*values): return " ".join(sorted({word for value in values for word in value.split()}))

@node
def copy(x: str) -> str: return x
@node
def mix(x: str, others: Many[str]) -> str: return join(x, *others)
@node
def combine(x: str, y: str) -> str: return join(x, y)
@node
def statistic(x: Many[str]) -> str: return join(*x).upper()
@node
def score(x: Many[str]) -> str: return join(*x)
@node
def cut(x: str) -> list[Piece]: return [Piece(0, 1, {"derived": x}, x)]

@node
@dataclass
class model:
    rows: str
    @classmethod
    def fit(cls, x: Many[str]) -> "model":
        return cls(join(*("!" + word.upper().lstrip("!") for word in join(*x).split())))
    def __call__(self, x: str) -> str: return join(x, self.rows)
"""
SPLIT_NAMES = st.sampled_from(["train", "train", "dev", "test", None])
OPERATIONS = st.one_of(
    st.tuples(st.sampled_from(["statistic", "fit"]), SPLIT_NAMES),
    st.tuples(st.sampled_from(["corpus", "noise"]), SPLIT_NAMES | st.just("same")),
    st.tuples(st.just("cut"), st.sampled_from([".derived", ":value"])),
)


def build_steps(operations, score_split):
    """Return a chain of `operations` that ends in a score, so all steps reach that score."""
    steps = {"start": {"map": "taint.copy", "in": {"x": "corpus.token"}}}
    value = "start"
    for index, (kind, argument) in enumerate(operations):
        name, helper = f"step{index}", f"helper{index}"
        if kind == "statistic":
            steps[helper] = {"reduce": "taint.statistic", "split": argument, "in": {"x": value}}
            steps[name] = {"map": "taint.combine", "in": {"x": value, "y": helper}}
        elif kind == "fit":
            steps[helper] = {"fit": "taint.model", "split": argument, "in": {"x": value}}
            steps[name] = {"apply": helper, "in": {"x": value}}
        elif kind == "cut":
            steps[helper] = {"cut": "taint.cut", "in": {"x": value}}
            steps[name] = {"map": "taint.copy", "in": {"x": helper + argument}}
        else:
            others = {"all": f"{kind}.token", "split": argument}
            steps[name] = {"map": "taint.mix", "in": {"x": value, "others": others}}
        value = name
    steps["score"] = {"reduce": "taint.score", "split": score_split, "in": {"x": value}}
    return steps


@settings(max_examples=80)
@given(
    operations=st.lists(OPERATIONS, min_size=1, max_size=4),
    fit_index=st.integers(0, 4),
    score_split=st.sampled_from(["test", "test", "dev", "train"]),
    noise_has_splits=st.booleans(),
)
@example([("statistic", "test"), ("cut", ".derived")], 2, "test", True)
@example([("cut", ".derived")], 0, "train", True)
@example([("noise", "train")], 1, "test", False)
@example([("noise", "same")], 1, "test", False)
@example([("noise", None)], 1, "test", False)
def test_graph_is_rejected_exactly_if_running_it_would_leak(
    write, monkeypatch, operations, fit_index, score_split, noise_has_splits
):
    splits = ["train", "train", "dev", "dev", "test", "test"]
    corpus = pd.DataFrame({"id": list("abcdef"), "split": splits})
    corpus["token"] = "corpus-" + corpus["split"]
    noise = pd.DataFrame({"id": list("uvwxyz"), "token": [f"noise-{name}" for name in "uvwxyz"]})
    if noise_has_splits:
        noise["split"] = splits
        noise["token"] = "noise-" + noise["split"]
    noise.to_csv("noise.csv", index=False)
    operations = [*operations[:fit_index], ("fit", "train"), *operations[fit_index:]]
    graph = {"corpora": {"noise": "noise.csv"}, "outputs": ["score"]}
    graph["steps"] = build_steps(operations, score_split)
    flow = avflow.Flow(graph, plugins=[write("taint.py", TAINT_PLUGIN)], jobs=1)

    with monkeypatch.context() as patch:
        patch.setattr("avflow.graph.check.find_leaks", lambda *_: [])
        patch.setattr("avflow.flows.split_guard.find_leaks", lambda *_: [])
        result = flow.run(corpus).compute()
    words = result["score"].split()
    trained = {word[1:].lower() for word in words if word.startswith("!")}
    scored = {word for word in words if word.islower()}
    held_out = {"corpus-test"}
    loaded_noise = result.plan.corpora["noise"]
    if "split" in loaded_noise.columns:
        held_out.update(loaded_noise.get_values("token", loaded_noise.get_rows("test")))
    expected = bool(trained & (held_out | scored))

    try:
        flow.run(corpus).compute()
        is_rejected = False
    except avflow.UsageError as error:
        assert "fits on" in str(error) or "was fitted on" in str(error)
        is_rejected = True
    event(f"rejected: {is_rejected}")
    assert is_rejected == expected


# A file is (source recording, offset in it, duration, encoding). Times are whole seconds.
FILES = st.lists(
    st.tuples(st.integers(0, 1), st.integers(0, 6), st.integers(1, 8), st.integers(0, 1)),
    min_size=1,
    max_size=4,
)
# A row is (file index, start, duration or None for the rest of the file, group).
ROWS = st.lists(
    st.tuples(
        st.integers(0, 3), st.integers(0, 7), st.none() | st.integers(1, 4), st.integers(0, 2)
    ),
    min_size=2,
    max_size=12,
)


def place_rows(files, rows):
    """Return each row's (path, start, end, group), and the seconds of source that it covers."""
    placed, coverage = [], []
    for file_index, start, duration, group in rows:
        file_index %= len(files)
        source, offset, file_duration, _ = files[file_index]
        start %= file_duration
        end = min(start + duration, file_duration) if duration else math.inf
        placed.append((f"/{file_index}.wav", start, end, group))
        coverage.append({(source, offset + time) for time in range(start, min(end, file_duration))})
    return placed, coverage


def make_matcher(files):
    def match_files(references, queries):
        by_path = {path: files[int(Path(path).stem)] for path in (*references, *queries)}
        shared_audio = []
        for path, other_path in combinations(by_path, 2):
            source, offset, duration, _ = by_path[path]
            other_source, other_offset, other_duration, _ = by_path[other_path]
            shift = offset - other_offset
            start, end = max(0, -shift), min(duration, other_duration - shift)
            is_distinct = by_path[path] != by_path[other_path]
            if path in references and is_distinct and source == other_source and start < end:
                shared_audio.append(SharedAudio(path, other_path, start, end, shift))
        return FileMatches(by_path, shared_audio)

    return match_files


def make_corpus(**columns):
    columns = {name: list(map(str, values)) for name, values in columns.items()}
    return Corpus(Path("manifest.csv"), Path.cwd(), columns)


@settings(max_examples=400)
@given(FILES, ROWS)
def test_overlaps_equal_pairwise_comparison_of_source_seconds(files, rows):
    placed, coverage = place_rows(files, rows)
    segments = []
    for row, (path, start, end, group) in enumerate(placed):
        segments.append(RowSegment(start, end, path, Corpus.empty(), row, group))
    expected = set()
    for first, second in combinations(segments, 2):
        if first.group != second.group and coverage[first.row] & coverage[second.row]:
            expected.add(frozenset({first.group, second.group}))
    actual = set()
    for first, second, _ in find_overlaps(segments, make_matcher(files)):
        assert coverage[first.row] & coverage[second.row]
        actual.add(frozenset({first.group, second.group}))
    assert actual == expected


@settings(max_examples=300)
@given(FILES, ROWS, st.booleans())
def test_resolved_splits_share_no_source_second(files, rows, prefer_train):
    placed, coverage = place_rows(files, rows)
    paths, starts, ends, groups = zip(*placed, strict=True)
    before = [("train", "dev", "test")[group] for group in groups]
    ends = ["" if end == math.inf else end for end in ends]
    corpus = make_corpus(id=range(len(rows)), audio=paths, start=starts, end=ends, split=before)
    resolve_overlaps(corpus, make_matcher(files), prefer_train=prefer_train)
    after = corpus.columns["split"]
    for first, second in combinations(range(len(rows)), 2):
        if coverage[first] & coverage[second] and "unused" not in (after[first], after[second]):
            assert after[first] == after[second]
    for row, seconds in enumerate(coverage):
        if sum(bool(seconds & other) for other in coverage) == 1:
            assert after[row] == before[row]
        if before[row] == "test" and not prefer_train:
            assert after[row] == "test"


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.randoms())
def test_each_recording_runs_from_train_to_dev_to_test(segment_counts, rng):
    rows = [(file, index) for file, count in enumerate(segment_counts) for index in range(count)]
    rng.shuffle(rows)
    corpus = make_corpus(
        id=rng.sample(range(10**6), len(rows)),
        audio=[f"{file}.wav" for file, _ in rows],
        start=[5 * index for _, index in rows],
        end=[5 * index + 5 for _, index in rows],
    )
    assign_splits(corpus)
    splits = dict(zip(rows, corpus.columns["split"], strict=True))
    for file, count in enumerate(segment_counts):
        in_time_order = [splits[file, index] for index in range(count)]
        assert in_time_order == sorted(in_time_order, key=["train", "dev", "test"].index)
        assert count >= 4 or len(set(in_time_order)) == 1
    if max(segment_counts) >= 4:
        assert set(splits.values()) == {"train", "dev", "test"}
        assert "contiguous" in corpus.notes[0]


def test_recordings_of_few_segments_hold_out_ten_percent():
    rows = range(4000)
    corpus = make_corpus(id=rows, audio=[row // 4 for row in rows], start=[row % 4 for row in rows])
    assign_splits(corpus)
    assert 340 < len(corpus.get_rows("test")) < 460
    assert 340 < len(corpus.get_rows("dev")) < 460


@given(st.sets(st.integers(0, 10**6), min_size=2, max_size=12))
def test_auxiliary_corpus_has_train_and_test_rows(ids):
    corpus = make_corpus(id=sorted(ids), audio=sorted(ids))
    divide_auxiliary_corpus(corpus)
    expected = {"train", "test"} if len(ids) == 2 else {"train", "dev", "test"}
    assert set(corpus.columns["split"]) == expected


@given(st.lists(st.tuples(st.integers(-6, 9), st.none() | st.integers(-6, 12)), min_size=1))
def test_piece_is_the_intersection_with_its_parent(spans):
    parent = make_corpus(id=["a"], split=["train"], start=[10], end=[15])
    corpus = build_piece_corpus(parent, [(0, [avflow.Piece(*span) for span in spans])])
    actual = {}
    for row, index in enumerate(corpus.columns.get("piece", [])):
        actual[int(index)] = set(range(*map(int, corpus.get_span(row))))
    for index, (start, end) in enumerate(spans):
        requested = range(10 + start, 99 if end is None else 10 + end)
        assert actual.get(index) == ({*requested} & {*range(10, 15)} or None)
    assert len(corpus) + len(corpus.dropped) == len(spans)
