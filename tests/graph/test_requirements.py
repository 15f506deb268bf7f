"""Graphs whose nodes need a package or an extra that is not installed."""

import importlib.metadata
from pathlib import Path

import pytest

import avflow
from avflow.demo.settings import DEMO_SETTINGS
from avflow.plugin.registry import Registry

PLUGIN = """
    from pathlib import Path
    from typing import Annotated

    from avflow import Requires, node

    @node
    def count(text: str) -> int:
        Path("called").touch()
        return len(text)

    @node(requires="labkit[all]")
    def double(value: int) -> int:
        return 2 * value

    @node(requires="labkit[typo]")
    def triple(value: int) -> int:
        return 3 * value

    @node
    def add(
        value: int,
        other: Annotated[int, Requires("labkit-gpu")] | None = None,
        *,
        fast: Annotated[bool, Requires("labkit[gpu]")] = False,
    ) -> int:
        return value + (other or 0)
"""
LABKIT_METADATA = """
    Name: labkit
    Version: 1
    Provides-Extra: gpu
    Provides-Extra: all
    Requires-Dist: labkit-gpu>=1; extra == "gpu"
    Requires-Dist: labkit-other-platform; extra == "gpu" and sys_platform == "none"
    Requires-Dist: labkit[gpu]; extra == "all"
"""
GRAPH = """
    avflow: 2
    steps:
      length: {map: lab.count, in: {text: corpus.text}}
      result: {map: lab.double, in: {value: length}}
    outputs: [result]
"""


@pytest.fixture
def run_graph(cli, write, monkeypatch, tmp_path):
    write("site/labkit-1.dist-info/METADATA", LABKIT_METADATA)
    monkeypatch.syspath_prepend(tmp_path / "site")
    graph_path = write("graph.yaml", GRAPH)
    options = ["--plugin", write("lab.py", PLUGIN), "--corpus", write("m.csv", "id,text\na,abc\n")]
    return lambda command, *arguments: cli(command, graph_path, *arguments, *options)


@pytest.fixture
def hide_optional_distributions(monkeypatch):
    get_distribution = importlib.metadata.distribution

    def get_base_distribution(name):
        if name in ("pocketsphinx", "torch", "transformers", "huggingface-hub", "pesq", "onnx"):
            raise importlib.metadata.PackageNotFoundError(name)
        return get_distribution(name)

    monkeypatch.setattr(importlib.metadata, "distribution", get_base_distribution)


@pytest.mark.parametrize("command", [["check"], ["run", "-o", "out"]])
def test_missing_extra_is_rejected_before_any_node_runs(run_graph, command):
    result = run_graph(*command)
    assert result.code == 2
    assert "graph.yaml:4" in result.err
    assert "result: lab.double requires labkit[all] (not installed: labkit-gpu)" in result.err
    assert not Path("called").exists()


def test_graph_runs_after_extra_is_installed(run_graph, write):
    assert run_graph("check").code == 2
    write("site/labkit_gpu-1.dist-info/METADATA", "Name: labkit-gpu\nVersion: 1\n")
    importlib.metadata.MetadataPathFinder.invalidate_caches()
    assert run_graph("run", "-o", "out", "-j1").code == 0


def test_unknown_extra_is_rejected(run_graph):
    assert "has the extra 'typo'" in run_graph("check", "--set=result.map=lab.triple").err


def test_unused_step_is_rejected_only_when_it_is_computed(run_graph):
    assert run_graph("check", "--set=outputs=[length]").code == 0
    result = run_graph("show", "result", "--id=a", "--set=outputs=[length]")
    assert result.code == 2
    assert "requires labkit[all]" in result.err


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("result.with.fast=true", "lab.add with fast=True requires labkit[gpu]"),
        ("result.in.other=length", "lab.add with the input 'other' requires labkit-gpu"),
    ],
)
def test_argument_requirement_applies_only_when_argument_is_used(run_graph, setting, message):
    assert run_graph("check", "--set=result.map=lab.add").code == 0
    assert message in run_graph("check", "--set=result.map=lab.add", f"--set={setting}").err


@pytest.mark.usefixtures("hide_optional_distributions")
@pytest.mark.parametrize(
    ("graph", "settings", "message"),
    [
        ("visemes", [], r"align.sphinx requires avflow\[align\]"),
        ("vsep", [], r"lm.bigram with dictionary=0.1 requires avflow\[align\]"),
        ("vsep", ["score.map=metrics.pesq"], r"metrics.pesq requires avflow\[pesq\]"),
        ("transcribe", [], r"whisper.conversation requires avflow\[whisper\]"),
        ("prepare", ["manifest.text=heard"], r"whisper.text requires avflow\[whisper\]"),
        ("separate", ["faces.map=lips.yunet"], r"lips.yunet with .* requires avflow\[hub\]"),
    ],
)
def test_base_install_rejects_built_in_graph_and_names_extra(graph, settings, message):
    with pytest.raises(avflow.UsageError, match=message):
        avflow.check(graph, set=settings)


@pytest.mark.usefixtures("hide_optional_distributions")
@pytest.mark.parametrize(
    ("graph", "settings"), [("vsep", DEMO_SETTINGS), ("prepare", []), ("separate", [])]
)
def test_base_install_accepts_graph_that_needs_no_extra(graph, settings):
    avflow.check(graph, set=settings)


def test_built_in_nodes_require_only_declared_extras():
    requirements = set()
    for node in Registry().list_nodes(print):
        requirements.add(node.options.requires)
        for argument in (
            node.call_signature.inputs | node.fit_signature.inputs | node.parameters
        ).values():
            requirements.update(argument.requirements)
    extras = importlib.metadata.metadata("avflow").get_all("Provides-Extra")
    assert "avflow[align]" in requirements
    assert requirements - {None} <= {f"avflow[{extra}]" for extra in extras}
