"""Third-party plugins and the conformance kit."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from avflow import Audio, Features, Labels, Many, Slot, Topology, Video, node
from avflow.testing import check_node
from avflow_plugins import hmm


def test_broken_plugin_is_reported_and_affects_no_other_graph(toy, cli, write, monkeypatch):
    write("site/bad.py", "import a_package_that_is_absent")
    for name, entry_points in (("one", "bad = bad\ntwice = json"), ("two", "twice = csv")):
        write(f"site/{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n")
        write(f"site/{name}-1.dist-info/entry_points.txt", f"[avflow]\n{entry_points}\n")
    monkeypatch.syspath_prepend(toy.directory / "site")
    assert cli(*toy.run, "-j1").code == 0
    assert "plugin 'bad' (bad) is broken" in cli(*toy.run, "--set=scaled.map=bad.f").err
    assert "'twice' is claimed by both" in cli(*toy.run, "--set=scaled.map=twice.f").err
    listing = cli("nodes")
    assert "features.dct" in listing.out
    assert "'bad'" in listing.err


def test_nodes_command_prints_inputs_parameters_and_docs(cli):
    text = cli("nodes", "nmf.exemplars").out
    for part in ("stage: separator", "audio: Audio", "per_phone: int = 200", "KL-NMF"):
        assert part in text


@node(stage="features")
def random_features(mouth: Video) -> Features:
    return Features(np.random.default_rng().random((len(mouth), 2)), mouth.rate)


@node(stage="features")
def wrong_rate(mouth: Video) -> Features:
    return Features(np.zeros((len(mouth), 2)), 100)


@node(stage="features")
def wrong_input(lips: Video) -> Features:
    return Features(np.zeros(1), 1)


@node(stage="separator")
def in_place(audio: Audio) -> Audio:
    audio.samples[:] *= 0.5
    return audio


@node(stage="unary")
def not_probabilities(features: Features) -> Features:
    return features.with_values(np.ones((len(features), 2)), ["a", "b"])


@node(stage="boundary")
@dataclass
class unstored_attribute:
    @classmethod
    def fit(cls, labels: Many[Labels]) -> unstored_attribute:
        model = cls()
        model.probability = 0.3
        return model

    def __call__(self, features: Features) -> Features:
        return features.with_values(np.full(len(features), getattr(self, "probability", 0.5)))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (random_features, "two runs differ"),
        (wrong_rate, "check its rate"),
        (wrong_input, "has no input 'lips'"),
        (in_place, "changes its input 'audio'"),
        (not_probabilities, "must sum to 1"),
        (unstored_attribute, "saved and loaded"),
        (len, "lacks the @node"),
    ],
)
def test_check_node_rejects_violation(target, message):
    with pytest.raises(AssertionError, match=message):
        check_node(target)


@pytest.mark.xdist_group("demo")
@pytest.mark.parametrize(
    ("step", "name", "graph", "settings"),
    [
        ("features", "pixels", "visemes", ["features.map=examples.pixels"]),
        ("unary", "classifier", "visemes", ["unary.fit=examples.classifier"]),
        (
            "unary",
            "classifier",
            "visemes",
            [
                "unary.fit=examples.classifier",
                "unary.with.name=ExtraTreesClassifier",
                "unary.with.options={n_estimators: 5}",
            ],
        ),
        ("lips", "fixed_box", "visemes", ["lips.map=examples.fixed_box"]),
        ("boundaries", "largest_changes", "visemes", ["boundary.fit=examples.largest_changes"]),
        ("lm", "add_one", "visemes", ["lm.fit=examples.add_one"]),
        ("decode", "smoothed", "visemes", ["decode.map=examples.smoothed"]),
        ("enhanced", "denoise", "vsep", ["atoms.fit=examples.denoise", "snr=0", "method=vsep"]),
    ],
)
def test_example_package_replaces_each_stage(cli, demo, demo_cache, step, name, graph, settings):
    pytest.importorskip("avflow_examples", reason="install ./examples")
    check_node(f"examples.{name}")
    options = [f"--set={setting}" for setting in settings]
    run = cli("run", graph, "--corpus", demo, "-o", "out", "--cache", demo_cache, "-j1", *options)
    assert run.code == 0, run.err
    assert re.search(
        rf'"step": "{step}",\s+"verb": "\w+",\s+"node": "examples.{name}"',
        Path("out/run.json").read_text(),
    )


def test_third_party_stage_is_enforced(toy, cli, write):
    plugin = """
        from avflow import Stage, hookimpl, node

        @hookimpl
        def avflow_stages():
            return {"scaler": Stage(int, {"value": int, "hint": int})}

        @node(stage="scaler")
        def triple(value: int) -> int: return 3 * value

        @node(stage="scaler")
        def return_text(value: int) -> str: return "x"

        @node(stage="scalar")
        def misspell_stage(value: int) -> int: return 1
    """
    run = [*toy.run, "-j1", "--plugin", write("lab.py", plugin)]
    assert cli(*run, "--set=scaled.map=lab.triple", "--set=scaled.in.hint=number").code == 0
    assert toy.result() == toy.total * 3 // 2
    assert "stage 'scaler' must return int" in cli(*run, "--set=scaled.map=lab.return_text").err
    assert "did you mean 'scaler'" in cli(*run, "--set=scaled.map=lab.misspell_stage").err


def test_example_word_decoder_matches_built_in():
    examples = pytest.importorskip("avflow_examples", reason="install ./examples")
    rng = np.random.default_rng(0)
    grammar = (Slot("any", ("a", "b"), repeats=True),)
    topology = Topology({"sil": 2, "a": 3, "b": 2}, rng.uniform(0.3, 0.8, 7), grammar)
    scores = Features(3 * rng.normal(size=(60, 7)), 100, names=topology.names)
    # The example decodes one sentence, with an unweighted grammar and no rejection.
    expected = hmm.decode(scores, topology, lm_weight=1, continuous=False, max_mismatch=None)
    assert examples.beam(scores, topology) == expected
