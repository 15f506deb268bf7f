"""A model is never given features that differ from those that it was fitted on."""

from pathlib import Path

import pytest

PLUGIN = """
from dataclasses import dataclass
import numpy as np
from avflow import Audio, Features, Many, node

@node(stage="front_end")
def embed(audio: Audio, *, layer: int = 2) -> Features: ...

@node
def without_stage(audio: Audio, *, layer: int = 2) -> Features: ...

@node
def scale(features: Features, *, gain: float = 1) -> Features: ...

@node
def augment(features: Features, *, rng: np.random.Generator, gain: float = 0) -> Features: ...

@node
@dataclass
class learned:
    size: int

    @classmethod
    def fit(cls, audio: Many[Audio], *, layer: int = 2) -> learned: ...
    def __call__(self, audio: Audio) -> Features: ...

@node
@dataclass
class model:
    size: int

    @classmethod
    def fit(cls, features: Many[Features], targets: Many[Features] | None = None) -> model: ...
    def __call__(self, features: Features) -> float: ...
"""
GRAPH = """
avflow: 2
params: {front_end: lab.embed, transform: lab.scale}
steps:
  a: {map: $front_end, in: {audio: corpus.audio}}
  b: {map: $front_end, in: {audio: corpus.audio}}
  a2: {map: $transform, in: {features: a}}
  b2: {map: $transform, in: {features: b}}
  other: {map: lab.embed, in: {audio: corpus.audio}, with: {layer: 9}}
  model: {fit: lab.model, split: train, in: {features: a2}}
  score: {apply: model, in: {features: b2}}
outputs: [{step: score, split: test}]
"""
FORMAT1 = Path(__file__).parents[1] / "inference" / "format1"


@pytest.fixture
def check(cli, write):
    command = ["check", write("g.yaml", GRAPH), "--plugin", write("lab.py", PLUGIN)]
    return lambda settings: cli(*command, *(f"--set={setting}" for setting in settings))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["a.with.layer=1"], "layer=1 (step 'a'), but gets them with layer=2 (step 'b')"),
        (["sweep.layer=[2,3]", "b.with.layer=$layer"], "layer=3"),
        (["front_end=lab.without_stage", "b.with.layer=1"], "layer=1"),
        (["front_end=lab.learned", "b.with.layer=1"], "layer=1"),
        (["b2.with.gain=2"], "gain=2"),
        (["transform=lab.augment", "b.with.layer=1"], "layer=1"),
        (["model.in.targets=other", "b.with.layer=9"], "layer=9"),
        (["b.map=frontend.mfcc"], "gets those of frontend.mfcc"),
    ],
)
def test_check_rejects_different_features(check, settings, message):
    result = check(settings)
    assert result.code == 2
    assert message in result.err


@pytest.mark.parametrize(
    "settings",
    [
        ["a.with.layer=2"],
        ["sweep.layer=[2,3]", "a.with.layer=$layer", "b.with.layer=$layer"],
        ["front_end=lab.learned"],
        ["transform=lab.augment", "a2.with.gain=0.1"],
        ["model.in.targets=other"],
    ],
)
def test_check_accepts_equal_features(check, settings):
    result = check(settings)
    assert result.code == 0, result.err


@pytest.mark.parametrize(
    ("setting", "message"),
    [("mfcc.with.keep=4", "keep=8"), ("mfcc.map=frontend.ratemap", "those of frontend.ratemap")],
)
def test_recognize_rejects_override_of_saved_front_end(cli, demo, setting, message):
    clip = demo.with_name("synthetic21.mkv")
    result = cli("recognize", clip, "--model", FORMAT1 / "small.model", "--set", setting)
    assert result.code == 2
    assert message in result.err
