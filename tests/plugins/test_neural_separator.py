"""The separator's network, mixer, loss and trainer, on synthetic speech."""

import sys
from pathlib import Path

import numpy as np
import pytest

import avflow
from avflow.demo.examples import create_example
from avflow_plugins import metrics, post
from avflow_plugins.neural.onnx_separator import OnnxSeparator

torch = pytest.importorskip("torch", reason="training needs the 'train' extra")

from avflow_plugins.neural.separation import layers, loss, mixer, optimizer, training  # noqa: E402
from avflow_plugins.neural.separation.network import SeparatorNetwork  # noqa: E402
from avflow_plugins.neural.separator_fitting import GRAPH_PATH  # noqa: E402

SPEECH = [create_example(seed)["audio"] for seed in range(4)]
DATA = mixer.TrainingData([audio.samples for audio in SPEECH])


def build_small_network():
    torch.manual_seed(0)
    return SeparatorNetwork(width=32, mixture_block_count=1, source_block_count=1)


def test_stft_magnitude_matches_torch_stft():
    waveform = torch.randn(3200, generator=torch.Generator().manual_seed(0))
    window = torch.sin(torch.pi * (torch.arange(640) + 0.5) / 640)
    expected = torch.stft(waveform, 640, 320, 640, window, pad_mode="constant", return_complex=True)
    magnitude = torch.hypot(*layers.MatrixStft(320)(waveform).chunk(2, dim=-1)) * 320**0.5
    torch.testing.assert_close(magnitude[:, 1:], expected.abs().T[:, 1:320], atol=1e-3, rtol=0)


def test_stft_inverse_restores_speech():
    stft, waveform = layers.MatrixStft(320), torch.tensor(SPEECH[0].samples[:32000])
    assert (stft.invert(stft(waveform)) - waveform).norm() < 0.02 * waveform.norm()


def test_shipped_graph_matches_pytorch_on_speech_and_silence():
    torch.manual_seed(0)
    network = SeparatorNetwork()
    weights = {name: value.detach().numpy() for name, value in network.named_parameters()}
    exported = OnnxSeparator(GRAPH_PATH.read_bytes(), weights)
    speech = SPEECH[0].samples[8000:]
    for mixture in (speech[:960], np.pad(speech[: 27 * 320], (3200, 0)), np.zeros(960, "f4")):
        expected_sources, expected_embeddings = network(torch.tensor(mixture)[None])
        sources, embeddings = exported.separate_window(mixture)
        np.testing.assert_allclose(sources, expected_sources[0].detach(), atol=2e-4)
        np.testing.assert_allclose(embeddings, expected_embeddings[0].detach(), atol=2e-3)


def test_optimizer_matches_torch_muon():
    torch.manual_seed(0)
    layer = torch.nn.Linear(32, 48)
    torch.nn.init.zeros_(layer.weight)
    expected = torch.zeros(48, 32, requires_grad=True)
    reference = torch.optim.Muon([expected], 0.01, 0.05, adjust_lr_fn="match_rms_adamw")
    batched = optimizer.Optimizer(torch.nn.Sequential(layer))
    batched.learning_rate.fill_(0.01)
    for _ in range(3):
        expected.grad = 0.01 * torch.randn(48, 32)
        layer.weight.grad = expected.grad.clone()
        batched.step()
        reference.step()
    assert (layer.weight - expected).norm() < 0.05 * expected.norm()


def test_balanced_scenes_hold_two_speakers_and_little_noise():
    torch.manual_seed(0)
    data = mixer.TrainingData(DATA.speech * 50)
    mixtures, sources = mixer.Mixer(data, "cpu", room_count=4).draw_scenes(4, balanced_fraction=1)
    assert sources.square().mean(dim=-1).amin(dim=1).median() > 0.2
    assert (mixtures - sources.sum(dim=1)).square().mean() < 0.005


def test_rumble_is_in_mixtures_and_not_in_targets():
    time = np.arange(200_000) / 16000
    rumble = np.sin(2 * np.pi * 15 * time).astype("f4")
    speech = [np.resize(audio.samples, len(time)) + 0.1 * rumble for audio in SPEECH]
    torch.manual_seed(0)
    scene_mixer = mixer.Mixer(mixer.TrainingData(speech, noise=[rumble]), "cpu", room_count=4)
    mixtures, sources = scene_mixer.draw_scenes(8, balanced_fraction=0)
    is_low = torch.fft.rfftfreq(mixtures.shape[-1], 1 / 16000) < 28

    def compute_low_fraction(signals):
        power = torch.fft.rfft(signals).abs().square()
        return power[..., is_low].sum() / power.sum()

    assert compute_low_fraction(mixtures) > 0.03
    assert compute_low_fraction(sources) < 0.002


def compute_loss(estimates, targets):
    return loss.SeparationLoss()(estimates, torch.zeros(2, 2, 4), targets).item()


def test_loss_ignores_source_order():
    targets, noise = torch.randn(2, 2, 2, 4096, generator=torch.Generator().manual_seed(0))
    estimates = targets + 0.3 * noise
    expected = compute_loss(estimates, targets)
    assert compute_loss(estimates.flip(1), targets) == pytest.approx(expected)
    assert compute_loss(estimates.flip(0), targets) > expected + 5


def test_removing_speech_costs_more_than_same_excess():
    targets = torch.randn(2, 2, 4096, generator=torch.Generator().manual_seed(0))
    # These gains change the compressed magnitude by the same amount in both directions.
    too_quiet, too_loud = (
        loss.SeparationLoss().compute_spectral_error(targets * gain ** (1 / 0.3), targets).mean()
        for gain in (0.8, 1.2)
    )
    assert too_quiet > 1.2 * too_loud


def test_embedding_loss_matches_cross_entropy():
    torch.manual_seed(0)
    embeddings = torch.nn.functional.normalize(torch.randn(6, 2, 8), dim=-1)
    first, second = embeddings[0::2].flatten(0, 1), embeddings[1::2].flatten(0, 1)
    logits = first @ second.T / loss.EMBEDDING_TEMPERATURE
    total = sum(
        torch.nn.functional.cross_entropy(x, torch.arange(6), reduction="sum")
        for x in (logits, logits.T)
    )
    actual = loss.compute_embedding_loss(embeddings, torch.ones(6, 2, dtype=torch.bool))
    assert actual.item() == pytest.approx(total.item() / 13)


def test_training_resumes_to_same_weights_after_interruption(monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_SECONDS", -1)
    monkeypatch.setattr(training, "STEPS_PER_DRAW", 1)
    schedule = training.Schedule(3, 1, 0.01, curriculum_step_count=0, seed=0)

    def train(checkpoint_path, max_step_count):
        trainer = training.Trainer(build_small_network(), 1, "cpu")
        budget = iter(range(max_step_count))

        def step_function():
            next(budget)
            trainer.compute_step()

        trainer.step_function = step_function
        trainer.train(DATA, schedule, checkpoint_path)
        return trainer.network.state_dict()

    expected = train(Path("whole.pt"), 3)
    with pytest.raises(StopIteration):
        train(Path("interrupted.pt"), 2)
    torch.testing.assert_close(train(Path("interrupted.pt"), 1), expected, atol=0, rtol=0)
    assert not torch.equal(expected["split.weight"], build_small_network().split.weight)


def test_fitted_model_enhances_without_pytorch(cli, spawn, demo):
    settings = ["--set=training_steps=1", "--set=separator.with.scenes_per_step=1"]
    fit = cli("fit", "general_separator", "--corpus", demo, *settings, "-o", "new.model", "-j1")
    assert fit.code == 0, fit.err

    clip = demo.with_name("synthetic00.mkv")
    program = "import sys; sys.modules['torch'] = None; from avflow.cli import main; main()"
    arguments = ["enhance", clip, "--model=new.model", "-o", "clean.wav", "--no-video", "-j1"]
    assert spawn(*arguments, program=[sys.executable, "-c", program]).code == 0
    mixture = avflow.open_audio(clip)
    separator = avflow.load_model("new.model").fitted["separator"][()]
    expected = post.polish(separator(mixture).speech, mixture)
    output = avflow.open_audio("clean.wav")
    assert metrics.si_sdr(output, expected) > 40
    assert metrics.si_sdr(output, mixture) < 20
