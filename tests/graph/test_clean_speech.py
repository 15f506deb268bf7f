"""Graphs that expect clean speech, on a corpus of noisy and clean pairs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile

import avflow
from avflow import Audio, Many, node

CLEAN_LEVEL, NOISY_LEVEL = 0.125, 0.5


@node
def level(audio: Audio) -> float:
    return float(audio.samples.std())


@node(stage="separator")
@dataclass
class mean_level:
    training_level: float

    @classmethod
    def fit(cls, audio: Many[Audio]) -> mean_level:
        return cls(float(np.mean([level(item) for item in audio])))

    def __call__(self, audio: Audio) -> Audio:
        return audio


MIXER_STEPS = {
    "noisy": {"map": "mix.white_noise", "in": {"audio": "corpus.audio"}, "with": {"snr_db": 80}},
    "level": {"map": level, "in": {"audio": "noisy"}},
}


@pytest.fixture(autouse=True)
def write_pairs():
    samples = np.random.default_rng(0).choice(np.float32([-1, 1]), 8000)
    for kind, amplitude in (("clean", CLEAN_LEVEL), ("noisy", NOISY_LEVEL)):
        directory = Path(f"pairs/{kind}_trainset_wav")
        directory.mkdir(parents=True)
        wavfile.write(directory / "p226_001.wav", 16000, amplitude * samples)


def compute_output(steps, output):
    graph = {"avflow": 2, "steps": steps, "outputs": [output]}
    ((_, value),) = avflow.run(graph, "pairs", jobs=1).compute().entries(output)
    return value


def test_mixer_adds_noise_to_clean_reference():
    assert compute_output(MIXER_STEPS, "level") == pytest.approx(CLEAN_LEVEL, rel=0.01)


def test_separator_is_trained_on_clean_reference():
    steps = {"model": {"fit": mean_level, "split": "train", "in": {"audio": "corpus.audio"}}}
    assert compute_output(steps, "model").training_level == pytest.approx(CLEAN_LEVEL, rel=0.01)


def test_graph_without_mixer_reads_mixture():
    steps = {"level": {"map": level, "in": {"audio": "corpus.audio"}}}
    assert compute_output(steps, "level") == pytest.approx(NOISY_LEVEL, rel=0.01)


def test_graph_that_reads_reference_keeps_mixture():
    steps = MIXER_STEPS | {"reference": {"map": level, "in": {"audio": "corpus.target"}}}
    assert compute_output(steps, "level") == pytest.approx(NOISY_LEVEL, rel=0.01)
