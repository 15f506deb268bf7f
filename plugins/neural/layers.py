"""Layers that the masking networks share. Activations have the shape (batch, time, channels).

Attribute names are the names of the weights in stored models and in the ONNX graphs.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .spectra import BIN_COUNT, LOCAL_FEATURE_COUNT, LOW_BIN_COUNT, NEIGHBOR_COUNT, SpectralInputs

MODEL_SIZE = 256
HIDDEN_SIZE = 448
KERNEL_SIZE = 5
# The complex filter's network runs on each low bin, with this many channels from the masker.
BIN_EMBEDDING_SIZE = 4
LOCAL_HIDDEN_SIZE = 32


def normalize(x: Tensor) -> Tensor:
    """Apply layer normalization without learned parameters."""
    return functional.layer_norm(x, x.shape[-1:])


def build_linear(input_size: int, output_size: int, gain: float = 1.0) -> nn.Linear:
    """Return a linear layer whose initial output deviation is `gain` times its input's."""
    layer = nn.Linear(input_size, output_size)
    nn.init.normal_(layer.weight, std=gain / input_size**0.5)
    nn.init.zeros_(layer.bias)
    return layer


class ResidualBlock(nn.Module):
    """A dilated depthwise convolution over time, followed by a two-layer perceptron."""

    def __init__(
        self, dilation: int, size: int = MODEL_SIZE, hidden_size: int = HIDDEN_SIZE
    ) -> None:
        super().__init__()
        self.dilation = dilation
        identity_kernel = torch.eye(KERNEL_SIZE)[KERNEL_SIZE // 2]
        self.taps = nn.Parameter(0.3 * torch.randn(size, KERNEL_SIZE) + identity_kernel)
        self.up = build_linear(size, hidden_size)
        self.down = build_linear(hidden_size, size, 0.3)

    def forward(self, x: Tensor) -> Tensor:
        # On a CPU, a sum of shifted copies trains faster than a grouped convolution.
        frame_count = x.shape[1]
        padding = self.dilation * (KERNEL_SIZE // 2)
        padded = functional.pad(x, (0, 0, padding, padding))
        taps = self.taps.T.contiguous()
        filtered = padded[:, :frame_count] * taps[0]
        for tap_index in range(1, KERNEL_SIZE):
            shifted = padded.narrow(1, tap_index * self.dilation, frame_count)
            filtered = torch.addcmul(filtered, shifted, taps[tap_index])
        return x + self.down(self.up(normalize(filtered)).relu_())


class SelfAttention(nn.Module):
    """Residual self-attention without positional encoding, to match a voice across a window."""

    def __init__(self, head_count: int = 4, head_size: int = 32) -> None:
        super().__init__()
        self.head_count = head_count
        self.head_size = head_size
        self.match = build_linear(MODEL_SIZE, 3 * head_count * head_size)
        self.out = build_linear(head_count * head_size, MODEL_SIZE, 0.1)

    def forward(self, x: Tensor) -> Tensor:
        projections = self.match(normalize(x)).unflatten(-1, (3, self.head_count, self.head_size))
        query, key, value = projections.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value)
        return x + self.out(attended.transpose(1, 2).flatten(2))


class MaskingNetwork(nn.Module):
    """A separator's encoder (`sound`) and decoder. A subclass puts its masker between them."""

    def __init__(self) -> None:
        super().__init__()
        self.sound = build_linear(BIN_COUNT, MODEL_SIZE)
        self.mask = build_linear(MODEL_SIZE, BIN_COUNT, 0.3)
        self.slope = build_linear(MODEL_SIZE, BIN_COUNT, 0.1)
        self.rise = build_linear(MODEL_SIZE, BIN_COUNT, 0.1)
        self.hints = build_linear(MODEL_SIZE, LOW_BIN_COUNT * BIN_EMBEDDING_SIZE)
        local_input_size = LOCAL_FEATURE_COUNT + BIN_EMBEDDING_SIZE + 1
        self.local = nn.ModuleDict(
            {
                "entry": build_linear(local_input_size, LOCAL_HIDDEN_SIZE),
                "mid": build_linear(LOCAL_HIDDEN_SIZE, LOCAL_HIDDEN_SIZE),
                "out": build_linear(LOCAL_HIDDEN_SIZE, 2 + 2 * NEIGHBOR_COUNT, 0.02),
            }
        )

    def decode(self, hidden: Tensor, inputs: SpectralInputs[Tensor]) -> tuple[Tensor, Tensor]:
        """Decode the masker's output (batch, time, MODEL_SIZE), relative to the mixture's phase.

        Returns:
            The estimate's real part (batch, time, BIN_COUNT), and its imaginary part
            (batch, time, LOW_BIN_COUNT).
        """
        hidden = normalize(hidden)
        # Each bin's own level restores the spectral detail that the narrow layers lose.
        logits = self.mask(hidden) + self.slope(hidden) * inputs.log_magnitude
        logits = logits + (self.rise(hidden) + 2) * inputs.relative_level
        masked = 1.05 * logits.sigmoid() * inputs.magnitude
        low_logits = logits[..., :LOW_BIN_COUNT]
        low_magnitude = inputs.magnitude[..., :LOW_BIN_COUNT]

        # Each low bin also gets a complex filter over itself and its neighbors.
        embeddings = self.hints(hidden).unflatten(-1, (LOW_BIN_COUNT, BIN_EMBEDDING_SIZE))
        local = torch.cat([inputs.local_features.mT, embeddings, 0.3 * low_logits[..., None]], -1)
        local = self.local["entry"](local).relu_()
        local = self.local["mid"](local).relu_()
        coefficients = self.local["out"](local).mT.contiguous()
        center_real, center_imag, taps_real, taps_imag = coefficients.split(
            [1, 1, NEIGHBOR_COUNT, NEIGHBOR_COUNT], -2
        )
        filtered_real = taps_real * inputs.neighbor_real - taps_imag * inputs.neighbor_imag
        filtered_imag = taps_real * inputs.neighbor_imag + taps_imag * inputs.neighbor_real
        gate = (low_logits + 2).sigmoid()
        real = gate * (center_real.squeeze(-2) * low_magnitude + filtered_real.sum(-2))
        imag = gate * (center_imag.squeeze(-2) * low_magnitude + filtered_imag.sum(-2))
        return masked + functional.pad(real, (0, BIN_COUNT - LOW_BIN_COUNT)), imag
