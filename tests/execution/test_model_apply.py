"""`Model.apply` evaluates a model as the commands do."""

import numpy as np
import pandas as pd
import pytest

import avflow

PLUGIN = """
    import random
    from pathlib import Path

    import numpy as np

    from avflow import Audio, Labels, Video, node, note

    @node
    def draw_words(audio: Audio, *, rng: np.random.Generator) -> Labels:
        return Labels([(str(rng.integers(10**9)), 0, 1), (str(random.random()), 1, 2)])

    @node(context=1)
    def measure_chunks(audio: Audio) -> Audio:
        return Audio(np.full(len(audio), audio.duration), audio.rate, audio.start)

    @node(longest=1)
    def accept_short(audio: Audio) -> Audio:
        return audio

    @node
    def scale_in_place(audio: Audio) -> Audio:
        note("the audio was scaled")
        audio.samples[:] *= float(Path("gain.txt").read_text())
        return audio

    @node
    def require_video(video: Video) -> Audio:
        raise NotImplementedError
"""
OUTER_PLUGIN = """
    from pathlib import Path

    import numpy as np

    from avflow import Audio, load_model, node

    @node
    def apply_model(value: int, *, model: Path) -> float:
        loaded = load_model(model, ["lab.py"])
        return float(loaded.apply("enhance", Audio(np.full(10, value), 10)).samples[0])
"""


@pytest.fixture
def fit_model(write, demo):
    plugins = [write("lab.py", PLUGIN)]

    def fit(node_name, result_name="enhance", stream="audio"):
        graph = {
            "steps": {"result": {"map": f"lab.{node_name}", "in": {stream: f"corpus.{stream}"}}},
            "serve": {"in": {f"corpus.{stream}": stream}, result_name: "result"},
        }
        return avflow.fit(graph, demo, plugins=plugins, jobs=1).compute()

    return fit


def test_apply_draws_same_random_numbers_as_command(fit_model, demo):
    model = fit_model("draw_words", "recognize")
    clip = demo.with_name("synthetic00.mkv")
    (processed,) = avflow.recognize(clip, model, jobs=1)
    assert model.apply("recognize", avflow.open_audio(clip)).spoken == processed.labels.spoken


def test_apply_passes_long_input_in_chunks(fit_model):
    durations = fit_model("measure_chunks").apply("enhance", avflow.Audio(np.zeros(2000), 10))
    assert len(durations) == 2000
    assert durations.samples.max() < 90


def test_apply_enforces_length_limit(fit_model):
    with pytest.raises(avflow.AvflowError, match="accepts 1 s"):
        fit_model("accept_short").apply("enhance", avflow.Audio(np.zeros(20), 10))


def test_apply_warns_of_notes_and_leaves_input_unchanged(fit_model, write):
    write("gain.txt", "3")
    audio = avflow.Audio(np.ones(10), 10)
    with pytest.warns(UserWarning, match="the audio was scaled"):
        scaled = fit_model("scale_in_place").apply("enhance", audio)
    assert scaled.samples.tolist() == [3] * 10
    assert audio.samples.tolist() == [1] * 10


def test_apply_names_absent_required_stream(fit_model):
    model = fit_model("require_video", stream="video")
    with pytest.raises(avflow.UsageError, match="input 'video', got None"):
        model.apply("enhance", avflow.Audio(np.ones(10), 10))


def test_node_that_applies_model_depends_on_what_the_model_reads(fit_model, write):
    fit_model("scale_in_place").save("scale.model")
    step = {"map": "outer.apply_model", "in": {"value": "corpus.value"}}
    graph = {"steps": {"result": step | {"with": {"model": "scale.model"}}}, "outputs": "result"}
    corpus = pd.DataFrame({"id": ["a"], "value": [2]})
    flow = avflow.load(graph, plugins=[write("outer.py", OUTER_PLUGIN)], jobs=1)
    for gain, computed_count in [(3, 1), (3, 0), (5, 1)]:
        write("gain.txt", str(gain))
        result = flow.run(corpus).compute()
        assert result["result"]["value"].tolist() == [2 * gain]
        assert result.computed.total() == computed_count
    assert result.notes == [("result", "a", "the audio was scaled")]


def test_apply_opens_no_onnx_session_on_a_second_call(monkeypatch):
    model = avflow.load_model(avflow.GENERAL_MODEL)
    audio = avflow.Audio(np.random.default_rng(0).uniform(-0.1, 0.1, 8000), 16000)
    stages = {"face_tracker": avflow.Faces([])}
    expected = model.apply("enhance", audio, stages=stages)
    monkeypatch.delattr("onnxruntime.InferenceSession")
    assert np.array_equal(model.apply("enhance", audio, stages=stages).samples, expected.samples)
