"""The separator's permutation-invariant loss, for mixtures of unit power."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import MatrixStft

LOSS_HOP_LENGTH = 256
# Removing speech costs this much more than leaving the same amount of noise.
SUPPRESSION_PENALTY = 0.4
# Errors far below these levels stop counting, so that easy examples do not dominate.
SOURCE_ERROR_FLOOR, SUM_ERROR_FLOOR = 0.008, 0.002
MIN_SPEAKER_POWER = 0.01
EMBEDDING_TEMPERATURE, EMBEDDING_WEIGHT = 0.12, 0.3


def compute_embedding_loss(embeddings: Tensor, is_active: Tensor) -> Tensor:
    """Return the cross entropy of finding each speaker again in the other half of their scene.

    Args:
        embeddings: (2 * scenes, 2, size), in the order of the reference sources.
        is_active: (2 * scenes, 2), true where a source has speech.
    """
    first, second = embeddings[0::2].flatten(0, 1), embeddings[1::2].flatten(0, 1)
    first_active, second_active = is_active[0::2].flatten(), is_active[1::2].flatten()
    logits = (first[:, None] * second).sum(dim=-1) / EMBEDDING_TEMPERATURE
    forward = F.log_softmax(logits - 100 * ~second_active, dim=1).diagonal()
    backward = F.log_softmax(logits.T - 100 * ~first_active, dim=1).diagonal()
    is_pair = first_active & second_active
    return -((forward + backward) * is_pair).sum() / (2 * is_pair.sum() + 1)


class SeparationLoss(nn.Module):
    """Waveform error plus compressed-spectrum error in dB, for the better order of the sources.

    The sum of both sources is scored too, since enhancement that keeps everyone outputs that sum.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stft = MatrixStft(LOSS_HOP_LENGTH)

    def compress_spectrum(self, waveform: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the magnitude to the power 0.3, and the real and imaginary parts at that size."""
        length = waveform.shape[-1] // LOSS_HOP_LENGTH * LOSS_HOP_LENGTH
        real, imag = self.stft(waveform[..., :length]).chunk(2, dim=-1)
        log_power = (real.square() + imag.square() + 1e-5).log()
        scale = torch.exp(-0.35 * log_power)
        return torch.exp(0.15 * log_power), real * scale, imag * scale

    def compute_spectral_error(self, estimates: Tensor, targets: Tensor) -> Tensor:
        magnitude, real, imag = self.compress_spectrum(estimates)
        target_magnitude, target_real, target_imag = self.compress_spectrum(targets)
        missing = target_magnitude - magnitude
        magnitude_error = missing.square() + SUPPRESSION_PENALTY * missing.relu().square()
        complex_error = (real - target_real).square() + (imag - target_imag).square()
        return (0.7 * magnitude_error + 0.2 * complex_error).mean(dim=(2, 3))

    def forward(self, estimates: Tensor, embeddings: Tensor, targets: Tensor) -> Tensor:
        """Return the mean loss. `estimates` and `targets` are (batch, 2, samples)."""
        straight_error = (estimates - targets).square().mean(dim=(1, 2))
        crossed_error = (estimates.flip(1) - targets).square().mean(dim=(1, 2))
        is_crossed = (crossed_error < straight_error)[:, None, None]
        estimates = torch.where(is_crossed, estimates.flip(1), estimates)
        embeddings = torch.where(is_crossed, embeddings.flip(1), embeddings)
        source_powers = targets.square().mean(dim=-1)

        estimates = torch.cat([estimates, estimates.sum(dim=1, keepdim=True)], dim=1)
        targets = torch.cat([targets, targets.sum(dim=1, keepdim=True)], dim=1)
        waveform_error = (estimates - targets).square().mean(dim=-1)
        errors = torch.stack([waveform_error, self.compute_spectral_error(estimates, targets)])
        source_loss = 5 * (errors[..., :2].sum(dim=-1) + SOURCE_ERROR_FLOOR).log10().sum(dim=0)
        sum_loss = 5 * (errors[..., 2] + SUM_ERROR_FLOOR).log10().sum(dim=0)

        # With equal weights, single-speaker examples pull the network back to using one output.
        has_two_speakers = source_powers.amin(dim=1) > 1e-4
        two_speaker_loss = source_loss + 0.1 * sum_loss
        loss = torch.where(has_two_speakers, two_speaker_loss, 0.2 * source_loss + 0.55 * sum_loss)
        embedding_loss = compute_embedding_loss(embeddings, source_powers > MIN_SPEAKER_POWER)
        return loss.mean() + EMBEDDING_WEIGHT * embedding_loss
