"""Layers for tensors of shape (batch, frames, bands, channels)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

HEAD_SIZE = 32


def normalize(hidden: Tensor) -> Tensor:
    return F.layer_norm(hidden, hidden.shape[-1:])


def build_linear(input_size: int, output_size: int, gain: float = 1.0) -> nn.Linear:
    layer = nn.Linear(input_size, output_size, bias=False)
    nn.init.normal_(layer.weight, std=gain / input_size**0.5)
    return layer


class MatrixStft(nn.Module):
    """A sine-window STFT at 50% overlap, without the Nyquist bin.

    It is a matrix product, which ONNX and `torch.compile` both support.
    """

    basis: Tensor

    def __init__(self, hop_length: int) -> None:
        super().__init__()
        self.hop_length = hop_length
        index = torch.arange(2 * hop_length, dtype=torch.float64)
        window = torch.sin(torch.pi * (index + 0.5) / (2 * hop_length))
        # The phase refers to the window's center, so a tone has one phase over its main lobe.
        angle = torch.pi * torch.outer(index - hop_length, index[:hop_length]) / hop_length
        basis = torch.cat([angle.cos(), -angle.sin()], dim=1) * window[:, None] / hop_length**0.5
        basis[:, 0] /= 2**0.5
        self.register_buffer("basis", basis.float(), persistent=False)

    def forward(self, waveform: Tensor) -> Tensor:
        """Map (..., samples) to (..., frames, real then imaginary bins).

        The sample count must be a multiple of `hop_length`.
        """
        padded = F.pad(waveform, (self.hop_length, self.hop_length))
        hops = padded.unflatten(-1, (-1, self.hop_length))
        return torch.cat([hops[..., :-1, :], hops[..., 1:, :]], dim=-1) @ self.basis

    def invert(self, spectrum: Tensor) -> Tensor:
        first_half, second_half = (spectrum @ self.basis.T).chunk(2, dim=-1)
        return (second_half[..., :-1, :] + first_half[..., 1:, :]).flatten(-2)


class BandLinear(nn.Module):
    """A linear layer with separate weights for each band."""

    def __init__(self, band_count: int, input_size: int, output_size: int, gain: float) -> None:
        super().__init__()
        kernel = torch.randn(band_count, input_size, output_size) * gain / input_size**0.5
        self.kernel = nn.Parameter(kernel)
        self.bias = nn.Parameter(torch.zeros(band_count, output_size))

    def forward(self, hidden: Tensor) -> Tensor:
        by_band = hidden.flatten(0, 1).transpose(0, 1) @ self.kernel
        return by_band.transpose(0, 1).unflatten(0, hidden.shape[:2]) + self.bias


class FeedForward(nn.Module):
    """A residual gated feed-forward layer, after a depthwise convolution over frames."""

    def __init__(self, width: int, kernel_size: int) -> None:
        super().__init__()
        hidden_size = width * 3 // 2
        identity = torch.eye(kernel_size)[kernel_size // 2, :, None]
        self.taps = nn.Parameter(identity + 0.25 * torch.randn(kernel_size, width))
        self.gate = build_linear(width, hidden_size)
        self.gate_bias = nn.Parameter(torch.zeros(hidden_size))
        self.value = build_linear(width, hidden_size)
        self.output = build_linear(hidden_size, width, gain=0.3)

    def forward(self, hidden: Tensor) -> Tensor:
        context = len(self.taps) // 2
        padded = F.pad(hidden, (0, 0, 0, 0, context, context))
        filtered = padded.narrow(1, 0, hidden.shape[1]) * self.taps[0]
        for offset in range(1, len(self.taps)):
            filtered = filtered + padded.narrow(1, offset, hidden.shape[1]) * self.taps[offset]
        filtered = normalize(filtered)
        gate = F.silu(self.gate(filtered) + self.gate_bias)
        return hidden + self.output(gate * self.value(filtered))


class Attention(nn.Module):
    """Residual self-attention along the third axis, with no positional encoding."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.projection = build_linear(width, 3 * width)
        self.output = build_linear(width, width, gain=0.3)

    def forward(self, hidden: Tensor) -> Tensor:
        projected = self.projection(normalize(hidden)).flatten(0, 1)
        heads = projected.unflatten(-1, (-1, HEAD_SIZE)).transpose(1, 2)
        attended = F.scaled_dot_product_attention(*heads.chunk(3, dim=1))
        return hidden + self.output(attended.transpose(1, 2).reshape(hidden.shape))


class DualPathBlock(nn.Module):
    """Mixes neighboring frames, then all bands, then all frames."""

    def __init__(self, width: int, band_count: int) -> None:
        super().__init__()
        self.band_embedding = nn.Parameter(0.1 * torch.randn(band_count, width))
        self.first_feed_forward = FeedForward(width, kernel_size=5)
        self.band_attention = Attention(width)
        self.second_feed_forward = FeedForward(width, kernel_size=3)
        self.time_attention = Attention(width)

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = self.first_feed_forward(hidden + self.band_embedding)
        hidden = self.second_feed_forward(self.band_attention(hidden))
        return self.time_attention(hidden.transpose(1, 2)).transpose(1, 2).contiguous()
