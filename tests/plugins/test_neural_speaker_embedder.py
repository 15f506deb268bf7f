"""The speaker embedding stage with other ONNX files, and the training of its network."""

import numpy as np
import pytest

from avflow import Audio, AvflowError, Features, Voices
from avflow.demo.examples import create_example
from avflow_plugins import neural, sync

onnx = pytest.importorskip("onnx", reason="it needs the 'train' extra")
torch = pytest.importorskip("torch", reason="it needs the 'train' extra")

SAMPLE_RATE = 16000
SPEECH = create_example(0)["audio"]
VOICES = Voices(SPEECH, Audio(0 * SPEECH.samples, SAMPLE_RATE), Features(np.zeros(1), 1))


def write_identity_model(path, shape):
    dimensions = ", ".join(map(str, shape))
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 18]>'
        f"identity (float[{dimensions}] x) => (float[{dimensions}] y) {{ y = Identity(x) }}"
    )
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("batch_size", [1, "batch"])
def test_user_model_gets_centered_windows_of_active_sources(tmp_path, batch_size):
    model = write_identity_model(tmp_path / "identity.onnx", (batch_size, "samples"))

    embeddings = sync.speaker_embeddings(VOICES, model=model, window_seconds=0.8)

    time = embeddings.times[4]
    window = SPEECH.slice(time - 0.4, time + 0.4).samples
    expected = np.outer([1, 0, 1], window / np.linalg.norm(window))
    np.testing.assert_allclose(embeddings.values[4], expected, atol=1e-5)


def test_model_of_filterbank_features_is_rejected(tmp_path):
    model = write_identity_model(tmp_path / "fbank.onnx", ("batch", "frames", 80))

    with pytest.raises(AvflowError, match=r"one input of shape \(batch, samples\)"):
        sync.speaker_embeddings(VOICES, model=model)


def test_exported_model_matches_network_on_training_features(tmp_path, monkeypatch):
    from avflow_plugins.neural import speaker_network, speaker_training

    networks = [speaker_network.SpeakerNetwork()]
    initial_weights = networks[0].stem.convolution.weight.clone()
    monkeypatch.setattr(speaker_training, "SpeakerNetwork", lambda: networks[0])
    monkeypatch.setattr(speaker_training, "FRAMES_PER_BATCH", 240)
    speakers = [create_example(seed)["audio"] for seed in range(3)]

    file = neural.speaker_embedder(
        speakers, speakers[:1], rng=np.random.default_rng(0), checkpoint=tmp_path, steps=2
    )

    path = tmp_path / "trained.onnx"
    path.write_bytes(file.content)
    embeddings = sync.speaker_embeddings(VOICES, model=path)
    # The training spectrogram's frames are centered, so its frame 1 starts at sample 64.
    time = embeddings.times[4]
    window = SPEECH.slice(time - 0.604, time + 0.62)
    magnitudes = speaker_training.SpectrogramCorpus([window]).magnitudes[1:60].float()
    expected = networks[0].eval()(magnitudes[None].square() @ speaker_network.build_mel_filters())
    np.testing.assert_allclose(embeddings.values[4, 0], expected[0].detach(), atol=0.003)
    assert not torch.equal(networks[0].stem.convolution.weight, initial_weights)
