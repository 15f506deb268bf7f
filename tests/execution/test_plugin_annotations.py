"""Plugins that use `type` aliases and imports under `TYPE_CHECKING`."""

import sys
from pathlib import Path
from textwrap import dedent
from typing import Annotated, Any, Literal

import pandas as pd
import pytest

import avflow
from avflow.plugin.annotations import expand_aliases

type Pair[T] = tuple[T, T]
type Swapped[A, B] = dict[B, Pair[A]]
type Tree = int | list[Tree]
type Count = Annotated[int, "positive"]

PLUGIN = """
    from dataclasses import dataclass
    from typing import TYPE_CHECKING, Annotated

    from annotated_types import Ge

    from avflow import Many, node

    if TYPE_CHECKING:
        from pathlib import Path

        from avflow import Labels

    type Result = Statistics
    type Batch[T] = list[T]
    type Factor = Annotated[int, Ge(1)]
    type OptionalPath = Path | None
    type Words = Labels

    @dataclass
    class Extent:
        word_count: int

    @dataclass
    class Statistics:
        extent: Extent
        words: Words

    @node
    def measure(words: Labels, *, factor: Factor = 1, table: OptionalPath = None) -> Result:
        offset = int(table.read_text()) if table else 0
        return Statistics(Extent(factor * len(words.spoken) + offset), words)

    @node(batched=True)
    def negate(value: Batch[int]) -> Batch[int]:
        return [-item for item in value]

    @node
    @dataclass
    class shift:
        total: Factor

        @classmethod
        def fit(cls, value: Many[int]) -> shift:
            return cls(sum(value))

        def __call__(self, value: int) -> int:
            return value + self.total
"""
STEPS = {
    "statistics": {
        "map": "lab.measure",
        "in": {"words": "corpus.words"},
        "with": {"factor": 2, "table": "offset.txt"},
    },
    "negated": {"map": "lab.negate", "in": {"value": "statistics:extent:word_count"}},
    "result": {"map": "lab.shift", "in": {"value": "negated"}},
}
GRAPH = {"steps": STEPS, "outputs": "result"}


@pytest.fixture
def manifest(write):
    write("a.lab", "one two three")
    write("offset.txt", "100")
    return write("manifest.csv", "id,split,words\na,train,a.lab\n")


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (Pair[int] | None, tuple[int, int] | None),
        (Pair[Pair[int]], tuple[tuple[int, int], tuple[int, int]]),
        (Pair, tuple[Any, Any]),
        (Swapped[int, str], dict[str, tuple[int, int]]),
        (Tree, int | list[Any]),
        (Annotated[Count, "even"], Annotated[int, "positive", "even"]),
        (tuple[Count, ...], tuple[Annotated[int, "positive"], ...]),
        (Literal["Tree"], Literal["Tree"]),
    ],
)
def test_expand_aliases_gives_equivalent_annotation(annotation, expected):
    assert expand_aliases(annotation) == expected


@pytest.mark.parametrize("header", ["", "from __future__ import annotations\n"])
def test_plugin_file_runs_with_aliases_and_deferred_imports(write, manifest, header):
    plugin_path = write("lab.py", header + dedent(PLUGIN))
    result = avflow.run(GRAPH, manifest, plugins=[plugin_path], jobs=1).compute()
    assert list(result["result"]["value"]) == [-212]


def test_script_nodes_run_with_aliases_and_deferred_imports(write, manifest, spawn):
    graph_source = repr(GRAPH).replace("lab.", "session.")
    script = dedent(PLUGIN) + dedent(f"""
        import avflow

        plugins = [measure, negate, shift]
        flow = avflow.load({graph_source}, plugins=plugins, jobs=1)
        flow.run("manifest.csv", out="out").compute()
    """)
    process = spawn(write("script.py", script), program=[sys.executable])
    assert process.code == 0, process.err
    assert list(pd.read_csv(Path("out", "result.csv"))["value"]) == [-212]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("statistics.with.factor=0", "must be greater than or equal to 1"),
        ("negated.in.value=statistics:words", "it takes int, but .* gives Labels"),
        ("negated.in.value=statistics:extend", "did you mean 'extent'"),
    ],
)
def test_check_applies_constraints_behind_aliases(write, manifest, setting, message):
    with pytest.raises(avflow.UsageError, match=message):
        avflow.check(GRAPH, set=[setting], plugins=[write("lab.py", PLUGIN)])


def test_unimportable_annotation_is_accepted_and_undefined_one_is_rejected(write, manifest):
    plugin = """
        import typing

        from avflow import node

        if typing.TYPE_CHECKING:
            import stubs_only.types

        @node
        def deferred(split: str) -> stubs_only.types.Text | None:
            return split

        @node
        def undefined(split: str) -> Txet:
            return split
    """
    plugins = [write("lab.py", plugin)]
    step = {"map": "lab.deferred", "in": {"split": "corpus.split"}}
    graph = {"steps": {"result": step}, "outputs": "result"}
    result = avflow.run(graph, manifest, plugins=plugins, jobs=1).compute()
    assert list(result["result"]["value"]) == ["train"]
    with pytest.raises(avflow.UsageError, match="'Txet' is not defined"):
        avflow.check(graph, set=["result.map=lab.undefined"], plugins=plugins)
