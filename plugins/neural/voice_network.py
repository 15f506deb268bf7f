"""The audio-only masking network of the denoiser and the splitter, and its two losses."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from avflow import Array

from ..common.post_filtering import compute_local_rms
from . import spectra
from .layers import MaskingNetwork, ResidualBlock, SelfAttention

ComplexPair = tuple[Tensor, Tensor]


class VoiceNetwork(MaskingNetwork):
    """Trained either to keep all speech, or to keep one of two speakers."""

    def __init__(self) -> None:
        super().__init__()
        self.early = nn.ModuleList(ResidualBlock(dilation) for dilation in (1, 2, 4))
        self.late = nn.ModuleList(ResidualBlock(dilation) for dilation in (1, 8, 2, 4, 1))
        self.attention = nn.ModuleList([SelfAttention(), SelfAttention()])

    def forward(self, *inputs: Tensor) -> ComplexPair:
        """Map `SpectralInputs` to the estimate's real part, and its low bins' imaginary part."""
        features, late = spectra.SpectralInputs(*inputs), list(self.late)
        hidden = self.sound(features.log_magnitude)
        for layer in (*self.early, self.attention[0], *late[:2], self.attention[1], *late[2:]):
            hidden = layer(hidden)
        return self.decode(hidden, features)


def run_network(
    network: nn.Module, mixture: Array, *targets: Array, lips: Array | None = None
) -> list[ComplexPair]:
    """Return the estimate, then each target, at unit level and relative to the mixture's phase."""
    level = compute_local_rms(mixture)
    inputs = [*spectra.compute_spectral_inputs(mixture / level), *([] if lips is None else [lips])]
    real, imag = network(*map(torch.from_numpy, inputs))
    rotation = mixture.conj() / (np.abs(mixture) * level + 1e-12)
    rotated_targets = (target * rotation for target in targets)
    return [
        (real, functional.pad(imag, (0, spectra.BIN_COUNT - spectra.LOW_BIN_COUNT))),
        *(
            (torch.from_numpy(z.real.copy()), torch.from_numpy(z.imag.copy()))
            for z in rotated_targets
        ),
    ]


def compute_squared_error(estimate: ComplexPair, targets: ComplexPair) -> Tensor:
    """Return each example's mean squared error of the complex spectrum."""
    return ((estimate[0] - targets[0]).square() + (estimate[1] - targets[1]).square()).mean(
        dim=(1, 2)
    )


def compute_compressed_error(estimate: ComplexPair, targets: ComplexPair) -> Tensor:
    """Return each example's mean squared error of the magnitudes to the power 0.3."""
    a, b = ((0.15 * (x.square() + y.square() + 1e-8).log()).exp() for x, y in (estimate, targets))
    return (a - b).square().mean(dim=(1, 2))


def compute_enhancement_loss(
    network: nn.Module,
    mixture: Array,
    speech: Array,
    lips: Array | None = None,
    *,
    weights: tuple[float, float] = (6, 4),
    floor: float = 0.008,
) -> Tensor:
    """Return the loss in dB, for (batch, frames, bins) spectra.

    `weights` are those of the compressed and of the squared error.
    """
    estimate, targets = run_network(network, mixture, speech, lips=lips)
    compressed_error, squared_error = (
        compute_compressed_error(estimate, targets) + floor,
        compute_squared_error(estimate, targets) + 0.003,
    )
    return (weights[0] * compressed_error.log10() + weights[1] * squared_error.log10()).mean()


def compute_separation_loss(
    network: nn.Module, mixture: Array, first: Array, second: Array
) -> Tensor:
    """Return the permutation-invariant loss in dB. The residual is the second source."""
    noise = (mixture - first - second) / 2
    estimate, *sources = run_network(network, mixture, first + noise, second + noise)
    errors = [compute_squared_error(estimate, source) for source in sources]
    # The floor keeps easy examples from outweighing those with two equally loud speakers.
    return 10 * (torch.minimum(*errors) + 0.015).log10().mean()
