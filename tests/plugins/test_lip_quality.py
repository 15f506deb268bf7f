"""The nodes and parameters with which `sweep_lip_quality` degrades the lips and mixes talkers."""

import numpy as np
import pytest

from avflow import Audio, Features, Labels, Many, Segment, Video
from avflow_plugins import features, frontend, hmm, mix
from avflow_plugins.common.training import limit_utterances


def test_downscale_averages_blocks_and_keeps_timeline():
    frames = np.random.default_rng(0).integers(256, size=(5, 48, 64), dtype=np.uint8)
    result = features.downscale(Video(frames, 25, start=2), width=4)
    expected_frames = frames.reshape(5, 3, 16, 4, 16).mean(axis=(2, 4))
    assert np.allclose(result.frames, expected_frames, atol=0.5)
    assert (result.rate, result.start) == (25, 2)


@pytest.mark.parametrize("width", [None, 64, 100])
def test_downscale_never_enlarges_crops(width):
    mouth = Video(np.zeros((2, 48, 64), np.uint8), 25)
    assert features.downscale(mouth, width=width).size == (64, 48)


def test_utterance_subsets_are_nested_and_span_the_corpus():
    values = Many.of(range(100))
    small, large = (set(limit_utterances(values, count)) for count in (10, 30))
    assert (len(small), len(large)) == (10, 30)
    assert small < large
    assert max(small) - min(small) > 50
    assert list(limit_utterances(values, 500)) == list(values)


def test_projection_and_scorer_train_on_same_subset():
    rng = np.random.default_rng(0)
    # Utterance `index` has features around `index`, and a state of its own.
    utterances = [Features(index + rng.normal(0, 0.01, (50, 3)), 100) for index in range(20)]
    labels = [Labels([Segment(f"{index}/0", 0, 0.5)]) for index in range(20)]
    inputs = Many.of(utterances), Many.of(labels)

    scorer = hmm.network.fit(*inputs, rng=rng, steps=1, max_utterances=4)
    projection = frontend.discriminants.fit(*inputs, rng=rng, keep=2, max_utterances=4).projection

    indices = [int(name.removesuffix("/0")) for name in scorer.names]
    assert len(indices) == 4
    assert np.allclose(scorer.mean, np.mean(indices), atol=0.01)
    assert np.allclose(projection.mean, np.mean(indices), atol=0.01)


def test_recordings_mixer_draws_each_snr_of_a_list():
    rng = np.random.default_rng(0)
    speech, masker = (Audio(rng.normal(size=800), 16000) for _ in range(2))
    snrs_db = set()
    for _ in range(20):
        mixture = mix.recordings(speech, Many.of([masker]), snr_db=[0, -9], rng=rng)
        noise = mixture.samples - speech.samples
        snrs_db.add(round(20 * np.log10(np.linalg.norm(speech.samples) / np.linalg.norm(noise))))
    assert snrs_db == {0, -9}
