"""Edited scenes, and the degradation metric that is scored on them."""

import numpy as np
import pytest

from avflow import Audio
from avflow.demo.examples import create_example
from avflow_plugins import metrics, mix

RECORDINGS = [create_example(seed)["audio"] for seed in (0, 1)]
FACES = [create_example(seed)["faces"] for seed in (0, 1)]


@pytest.mark.parametrize(
    ("kind", "clip_count", "face_count"),
    [("plain", 1, 1), ("cutaway", 1, 2), ("question", 2, 1), ("turns", 2, 2), ("duet", 1, 2)],
)
def test_scene_faces_have_duration_of_audio(kind, clip_count, face_count):
    rng = np.random.default_rng(0)
    scene = mix.scene(RECORDINGS[0], FACES[0], RECORDINGS, FACES, rng=rng, kind=kind)
    face_durations = [face.mouth.duration for face in scene.faces.people]
    assert scene.speech.duration == pytest.approx(clip_count * RECORDINGS[0].duration, abs=0.05)
    assert face_durations == [scene.speech.duration] * face_count


def test_scene_rejects_others_without_a_different_recording():
    with pytest.raises(ValueError, match="differs from 'audio', got 0 of 1"):
        mix.scene(RECORDINGS[0], FACES[0], RECORDINGS[:1], FACES[:1], rng=np.random.default_rng(0))


def test_harm_counts_attenuated_half_seconds():
    speech, noise = np.random.default_rng(0).normal(size=(2, 32000))
    estimate = speech * np.repeat([1, 0.6, 0.4, 1], 8000)
    mixture = speech + 0.1 * noise
    scores = metrics.harm(Audio(estimate, 16000), Audio(speech, 16000), Audio(mixture, 16000))
    assert scores["lost"] == 0.25
    assert scores["worse"] == 1
