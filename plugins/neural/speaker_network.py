"""The speaker embedding network: a residual TDNN with attentive statistics pooling."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .export import strip_metadata

SAMPLE_RATE = 16000
N_FFT = 512
HOP_LENGTH = 320
BAND_COUNT = 80
# The upper limit leaves room to stretch the frequency axis in training.
MIN_FREQUENCY_HZ, MAX_FREQUENCY_HZ = 50, 6700
# Relative to the mean band power. It hides the noise floor, which does not identify a speaker.
POWER_FLOOR = 1e-4
HIDDEN_SIZE = 224
POOLED_SIZE = 448
EMBEDDING_SIZE = 128
DILATIONS = (1, 2, 3, 1)


def build_mel_filters(frequency_scale: float = 1.0) -> Tensor:
    """Return filters (bins, BAND_COUNT) that first multiply each frequency by `frequency_scale`."""
    mels = np.log1p(frequency_scale * np.fft.rfftfreq(N_FFT, 1 / SAMPLE_RATE) / 700)
    min_mel, max_mel = np.log1p(np.array([MIN_FREQUENCY_HZ, MAX_FREQUENCY_HZ]) / 700)
    centers, spacing = np.linspace(min_mel, max_mel, BAND_COUNT + 2, retstep=True)
    # No filter is narrower than the bin spacing, or its output would reveal `frequency_scale`.
    widths = np.maximum(spacing, 1.25 * SAMPLE_RATE / N_FFT / 700 / np.exp(centers[1:-1]))
    filters = np.maximum(1 - np.abs(mels[:, None] - centers[1:-1]) / widths, 0)
    return torch.tensor(filters / filters.sum(axis=0) * widths * np.exp(centers[1:-1]) * 10).float()


class TdnnLayer(nn.Module):
    """A convolution over time, ReLU and batch normalization, on (batch, time, channels)."""

    def __init__(
        self, input_size: int, output_size: int, width: int, dilation: int = 1, stride: int = 1
    ) -> None:
        super().__init__()
        padding = (0, dilation * (width - 1) // 2)
        self.convolution = nn.Conv2d(
            input_size, output_size, (1, width), (1, stride), padding, (1, dilation)
        )
        self.normalization = nn.BatchNorm2d(output_size)

    def forward(self, frames: Tensor) -> Tensor:
        # As a 2-D convolution this keeps the channels last in memory, which is faster on a CPU.
        hidden = self.convolution(frames[:, None].permute(0, 3, 1, 2))
        return self.normalization(hidden.relu())[:, :, 0].mT


class SpeakerNetwork(nn.Module):
    """Maps mel band powers (batch, time, BAND_COUNT) at any level to unit-length embeddings."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = TdnnLayer(BAND_COUNT, HIDDEN_SIZE, 3, stride=2)
        self.blocks = nn.ModuleList(
            TdnnLayer(HIDDEN_SIZE, HIDDEN_SIZE, 3, dilation) for dilation in DILATIONS
        )
        self.expansion = TdnnLayer(HIDDEN_SIZE, POOLED_SIZE, 1)
        self.attention = nn.Linear(HIDDEN_SIZE, 1, bias=False)
        self.projection = nn.Sequential(
            nn.BatchNorm1d(2 * POOLED_SIZE),
            nn.Linear(2 * POOLED_SIZE, EMBEDDING_SIZE, bias=False),
            nn.BatchNorm1d(EMBEDDING_SIZE, affine=False),
        )

    def forward(self, powers: Tensor) -> Tensor:
        mean_power = powers.mean(dim=(1, 2), keepdim=True) + 1e-12
        hidden = self.stem((powers / mean_power + POWER_FLOOR).log() / 3 + 1.5)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        weights = (0.3 * self.attention(hidden)).softmax(dim=1).mT
        hidden = self.expansion(hidden)
        mean = (weights @ hidden)[:, 0]
        variance = (weights @ hidden.square())[:, 0] - mean.square()
        statistics = torch.cat([mean, variance.clamp(min=1e-3).sqrt()], dim=1)
        return functional.normalize(self.projection(statistics))


class WaveformEmbedder(nn.Module):
    """A `SpeakerNetwork` behind its front end. The input is (batch, samples) at 16 kHz."""

    def __init__(self, network: SpeakerNetwork) -> None:
        super().__init__()
        self.network = network
        filters = build_mel_filters()
        bin_count = int(filters.any(dim=1).nonzero().max()) + 1
        basis = torch.fft.rfft(torch.hann_window(N_FFT).diag())[:, :bin_count].T
        self.basis = nn.Buffer(torch.cat([basis.real, basis.imag])[:, None])
        self.filters = nn.Buffer(filters[:bin_count].repeat(2, 1))

    def forward(self, samples: Tensor) -> Tensor:
        spectrum = functional.conv1d(samples[:, None], self.basis, stride=HOP_LENGTH)
        return self.network(spectrum.square().mT @ self.filters)


def export_embedder(network: SpeakerNetwork) -> bytes:
    """Return a self-contained ONNX model of `WaveformEmbedder`, with its matrices in float16."""
    import onnx

    dynamic = torch.export.Dim.DYNAMIC
    program: Any = torch.onnx.export(
        WaveformEmbedder(network).eval(),
        (torch.randn(2, SAMPLE_RATE),),
        input_names=["samples"],
        output_names=["embeddings"],
        dynamic_shapes=({0: dynamic, 1: dynamic},),
        verbose=False,
    )
    model = strip_metadata(program.model_proto)
    for weight in model.graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT and len(weight.dims) > 1:
            name, half_name = weight.name, f"{weight.name}.float16"
            values = onnx.numpy_helper.to_array(weight).astype(np.float16)
            weight.CopyFrom(onnx.numpy_helper.from_array(values, half_name))
            cast = onnx.helper.make_node("Cast", [half_name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    return model.SerializeToString()
