"""`LightningModule`s as trainable nodes."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from avflow import Audio, AvflowError, Many, Video

lightning = pytest.importorskip("lightning", reason="needs the lightning extra")
pytestmark = pytest.mark.xdist_group("torch")

import torch  # noqa: E402

from avflow_plugins.training import (  # noqa: E402
    LightningAVSeparator,
    LightningNode,
    LightningSeparator,
)
from avflow_plugins.training.mixtures import MixtureDataset, MixtureOptions  # noqa: E402

METRIC = """

from avflow import Audio

@node(stage="metric")
def evaluate(estimate: Audio, reference: Audio) -> dict[str, float]:
    return {"answer": 1.0}
"""


class Constant(lightning.LightningModule):
    """Each step moves `value` by 1 toward the target."""

    def __init__(self):
        super().__init__()
        self.value = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch, batch_index):
        return (self.value - batch).abs().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


class LoggingConstant(Constant):
    def validation_step(self, batch, batch_index):
        self.log("val_loss", (self.value - 1).abs())


class Gain(lightning.LightningModule):
    """Records its batches, and raises `KeyboardInterrupt` at the start of `interrupted_epoch`."""

    batches = None
    interrupted_epoch = None

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.rand(()))

    def forward(self, mixture, mouth=None):
        return self.gain * torch.nn.functional.dropout(mixture, 0.1, self.training)

    def training_step(self, batch, batch_index):
        if self.current_epoch == self.interrupted_epoch:
            raise KeyboardInterrupt
        self.batches.append((self.training, batch))
        return torch.nn.functional.mse_loss(self(*batch[:-1]), batch[-1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


@pytest.fixture(autouse=True)
def batches(monkeypatch):
    monkeypatch.setattr(Gain, "batches", [])
    return Gain.batches


def get_supplied_arguments(checkpoint="checkpoint"):
    return {"rng": np.random.default_rng(0), "checkpoint": Path(checkpoint), "device": "cpu"}


def train_constant(module=Constant, validation=(3.0,)):
    node_class = type("constant", (LightningNode,), {"module": module})
    return node_class.train(
        [100.0], list(validation), early_stopping_epochs=2, **get_supplied_arguments()
    )


def create_speech(count=2):
    samples = np.random.default_rng(count).normal(size=(count, 1600))
    return Many.of([Audio(row, 16000) for row in samples], id=list("abcd")[:count])


def fit_gain(checkpoint="checkpoint"):
    node_class = type("gain", (LightningSeparator,), {"module": Gain})
    speech = create_speech(3), create_speech(1), create_speech(4)
    options = {"max_epochs": 3, "segment_seconds": 0.1, "batch_size": 2}
    return node_class.fit(*speech, **options, **get_supplied_arguments(checkpoint))


def test_training_stops_early_and_keeps_best_epoch():
    model = train_constant()
    assert [row["val_loss"] for row in model.history.rows] == [2, 1, 0, 1, 2]
    assert [row["train_loss"] for row in model.history.rows] == [100, 99, 98, 97, 96]
    assert model.load_module().value.item() == 3
    assert train_constant().history == model.history  # It resumes after the last epoch.


def test_logged_validation_loss_selects_best_epoch():
    assert train_constant(LoggingConstant).load_module().value.item() == 1


@pytest.mark.parametrize(("validation", "message"), [((), "dev split"), ((np.nan,), "diverged")])
def test_unusable_validation_data_is_rejected(validation, message):
    with pytest.raises(AvflowError, match=message):
        train_constant(validation=validation)


def test_training_mixtures_change_each_epoch_and_validation_mixtures_do_not(batches):
    fit_gain()
    mixtures = {True: [], False: []}
    for is_training, (batch_mixtures, _) in batches:
        mixtures[is_training] += [mixture.numpy().tobytes() for mixture in batch_mixtures]
    assert (len(mixtures[True]), len(set(mixtures[True]))) == (9, 9)
    assert (len(mixtures[False]), len(set(mixtures[False]))) == (3, 1)


def test_interrupted_training_resumes_to_identical_model(batches, monkeypatch):
    expected = fit_gain("uninterrupted")
    monkeypatch.setattr(Gain, "interrupted_epoch", 2)
    with pytest.raises(KeyboardInterrupt):
        fit_gain()
    monkeypatch.setattr(Gain, "interrupted_epoch", None)
    batches.clear()
    resumed = fit_gain()
    assert len(batches) == 3
    assert (resumed.weights, resumed.history) == (expected.weights, expected.history)


def test_mixture_has_requested_snr():
    options = MixtureOptions(16000, 0.1, (7, 7))
    rng = np.random.default_rng(0)
    mixture, target = MixtureDataset(create_speech(1), None, [create_speech(2)], options, rng)[0]
    assert 10 * np.log10(np.sum(target**2) / np.sum((mixture - target) ** 2)) == pytest.approx(7)


def test_audio_visual_batches_have_mouth_frames_of_their_segment(batches):
    # Each sample and each frame holds its own time, in units of 20 ms.
    audio = Audio(50 + np.arange(32000) / 320, 16000, start=1)
    mouth = Video(np.arange(200, dtype=np.uint8).reshape(-1, 1, 1), 50)
    speech = Many.of([create_speech(1)[0], audio], id=["a", "b"])
    mouths = Many.of([mouth], id=["b"])
    node_class = type("gain", (LightningAVSeparator,), {"module": Gain})
    options = {"max_epochs": 2, "segment_seconds": 0.4, **get_supplied_arguments()}
    model = node_class.fit(speech, mouths, speech, mouths, [audio], **options)
    assert len(batches) == 4
    for _, (_, frames, target) in batches:
        np.testing.assert_allclose(255 * frames[0, :, 0, 0], target[0, 320::640], atol=1.001)
    estimate = model(audio.resample(8000), mouth, device="cpu")
    assert (len(estimate), estimate.rate, estimate.start) == (16000, 8000, 1)


def test_manual_example_trains_once_and_reports_loss_curve(root, cli, demo):
    page = (root / "docs" / "lightning.md").read_text("utf-8")
    code, command = re.findall(r"```(?:python|sh)\n(.*?)```", page, re.DOTALL)[:2]
    shutil.copytree(demo.parent, "avflow-demo/corpus")
    arguments = shlex.split(command.replace("\\\n", ""))[1:]
    arguments += ["-j1", "--set=model.with.segment_seconds=0.25", "--set=model.with.batch_size=4"]
    Path("lab.py").write_text(code)
    result = cli(*arguments)
    assert result.code == 0, result.err
    table = pd.read_csv("out/table.csv").set_index("system")
    assert table.si_sdr["trained"] > table.si_sdr["unprocessed"] + 2
    assert "val_loss" in Path("out/model loss.svg").read_text()

    for answer in (1, 2):
        Path("lab.py").write_text(code + METRIC.replace("1.0", f"{answer}.0"))
        result = cli(*arguments, "--set=score.map=lab.evaluate")
        assert "Computed 8 results" in result.err  # Three scores and a mean, for two systems.
        assert set(pd.read_csv("out/table.csv").answer) == {answer}
    assert "model loss" in Path("out/report.html").read_text()

    result = cli("fit", *[argument.replace("out", "lab.model") for argument in arguments[1:]])
    assert result.code == 0, result.err
    recording = Path("avflow-demo/corpus", pd.read_csv(demo).video.iloc[-1])
    options = ["--model=lab.model", "--plugin=lab.py", "-j1"]
    result = cli("enhance", recording, "-o", "clean.wav", *options)
    assert result.code == 0, result.err
