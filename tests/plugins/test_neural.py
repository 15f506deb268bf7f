"""The masking networks: their ONNX graphs, their training loop and their windowing."""

import sys
from pathlib import Path

import numpy as np
import pytest

import avflow
from avflow.demo.examples import create_example
from avflow_plugins import neural
from avflow_plugins.common.models import find_fitted_value
from avflow_plugins.neural import rooms
from avflow_plugins.neural.runtime import OnnxNetwork


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="training needs the 'train' extra")


@pytest.mark.parametrize("graph_name", ["voice", "lip_guided", "lip_reader"])
def test_shipped_onnx_graph_matches_pytorch_network(torch, graph_name):
    from avflow_plugins.neural.export import build_masking_networks

    network, inputs = build_masking_networks()[graph_name]
    inputs = [tensor[:, :117].contiguous() for tensor in inputs]  # not the exported length
    weights = {name: weight.detach().numpy() for name, weight in network.named_parameters()}
    expected = network(*inputs)
    if not isinstance(expected, tuple):
        expected = (expected,)
    outputs = OnnxNetwork(graph_name, weights)(*(tensor.numpy() for tensor in inputs))
    for output, tensor in zip(outputs, expected, strict=True):
        assert np.allclose(output, tensor.detach().numpy(), atol=2e-3)


def test_muon_matches_pytorch_muon(torch):
    from concurrent.futures import ThreadPoolExecutor

    from avflow_plugins.neural.muon import Muon

    torch.manual_seed(0)
    weight, expected = (torch.zeros(48, 32, requires_grad=True) for _ in range(2))
    optimizer = Muon([weight], ThreadPoolExecutor(1))
    optimizer.param_groups[0]["lr"] = 0.01
    options = {"momentum": 0.9, "ns_steps": 4, "adjust_lr_fn": "match_rms_adamw"}
    reference_optimizer = torch.optim.Muon([expected], 0.01, 0.03, **options)
    for _ in range(3):
        weight.grad = expected.grad = torch.randn(48, 32)
        optimizer.step()
        reference_optimizer.step()
    assert (weight - expected).norm() < 0.05 * expected.norm()


def test_training_is_independent_of_interruption_and_thread_count(torch, monkeypatch):
    from avflow_plugins.neural import training

    def fit(directory, thread_count, interrupted_call=None):
        """Return the weights after 5 steps of 2 batches, and the number of batches computed."""
        calls = []

        def compute_loss(network, rng):
            calls.append(1)
            if len(calls) == interrupted_call:
                raise KeyboardInterrupt
            return network(torch.tensor(rng.standard_normal((4, 40), "f4"))).square().mean()

        Path(directory).mkdir(exist_ok=True)
        rng = np.random.default_rng(0)
        train = training.create_trainer(
            lambda: torch.nn.Linear(40, 40), {}, rng, Path(directory), 2, thread_count
        )
        return train("phase", compute_loss, 5, 0.1), len(calls)

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", -1)
    expected, _ = fit("uninterrupted", 2)
    with pytest.raises(KeyboardInterrupt):
        fit("interrupted", 1, interrupted_call=7)
    resumed, call_count = fit("interrupted", 1)
    assert call_count == 4
    np.testing.assert_equal(resumed, expected)


@pytest.mark.parametrize(
    ("personal", "min_fraction", "max_fraction"), [(True, 0.2, 0.35), (False, 0.99, 1.01)]
)
def test_only_personal_fit_on_little_speech_shrinks_weight_update(
    torch, monkeypatch, personal, min_fraction, max_fraction
):
    initial = find_fitted_value(avflow.GENERAL_MODEL, neural.denoiser).weights
    trained = {name: weight.astype("f4") + 1 for name, weight in initial.items()}
    monkeypatch.setattr("avflow_plugins.neural.training.train_network", lambda *_, **__: trained)
    recordings = [create_example(seed)["audio"] for seed in range(4)]
    options = {"rng": np.random.default_rng(0), "checkpoint": Path(), "personal": personal}
    fitted = neural.denoiser.fit(recordings, start=avflow.GENERAL_MODEL, **options)
    update = np.mean(fitted.weights["mask.weight"] - initial["mask.weight"], dtype=float)
    assert min_fraction < update < max_fraction


TIMES = np.arange(30 * 16000) / 16000
LOW_TONE, HIGH_TONE = (np.sin(2 * np.pi * hz * TIMES, dtype="f4") for hz in (200, 1000))
TONE_MIXTURE = avflow.Audio(LOW_TONE + HIGH_TONE, 16000)


@pytest.fixture
def permuting_splitter():
    """A splitter whose network returns either tone, at random in each window."""
    rng = np.random.default_rng(0)

    class PermutingNetwork:
        def estimate_samples(self, samples):
            spectrum = np.fft.rfft(samples)
            is_low = np.fft.rfftfreq(len(samples), 1 / 16000) < 600
            return np.fft.irfft(spectrum * (is_low == rng.integers(2)), len(samples)).astype("f4")

    splitter = neural.splitter({})
    vars(splitter)["_runtime"] = PermutingNetwork()
    return splitter


def test_splitter_keeps_source_order_across_windows(permuting_splitter):
    first = permuting_splitter(TONE_MIXTURE).first.samples
    assert min(np.std(first - LOW_TONE), np.std(first - HIGH_TONE)) < 0.02


@pytest.mark.parametrize("tone", [LOW_TONE, HIGH_TONE], ids=["low", "high"])
def test_splitter_returns_enrolled_source_first(permuting_splitter, tone):
    voices = permuting_splitter(TONE_MIXTURE, example=avflow.Audio(tone[:16000], 16000))
    assert np.std(voices.first.samples - tone) < 0.02


def test_late_reverberation_is_delayed_and_decays():
    response = rooms.sample_late_response(np.random.default_rng(0))
    early, late = np.array_split(response[rooms.EARLY_LENGTH :] ** 2, 2)
    assert not response[: rooms.EARLY_LENGTH].any()
    assert early.sum() > 5 * late.sum()


def test_enhancer_fits_on_one_untranscribed_video_and_runs_without_torch(torch, cli, spawn, demo):
    from avflow.demo import corpus, voice

    rng = np.random.default_rng(0)
    corpus.write_clip(Path("me/long.mkv"), rng, voice.generate_sentence(rng, 35)[1])
    process = cli(
        "fit", "enhancer", "--corpus=me", "-o", "me.model", "--set=training_steps=1", "-j1"
    )
    assert process.code == 0, process.err
    script = "import sys; sys.modules['torch'] = None; from avflow.cli import main; main()"
    arguments = [
        "enhance",
        demo.with_name("synthetic00.mkv"),
        "--model=me.model",
        "-o",
        "x.mkv",
        "-j1",
    ]
    assert spawn(*arguments, program=[sys.executable, "-c", script]).code == 0
