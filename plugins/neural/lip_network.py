"""The lip-guided separator, the lip reader that predicts its envelopes, and their losses."""

import numpy as np
import torch
from torch import Tensor, nn

from avflow import Array, Features

from ..common.mouths import LIP_FRAME_RATE
from .layers import MODEL_SIZE, MaskingNetwork, ResidualBlock, build_linear, normalize
from .lip_envelopes import EXAMPLE_FRAMES, compute_envelopes
from .lip_inputs import (
    APPEARANCE_START,
    ENVELOPE_BAND_COUNT,
    LIP_INPUT_SIZE,
    MOTION_SIZE,
    MouthFeatures,
)
from .lip_mixer import LipMixer
from .spectra import SAMPLE_RATE, STFT, SpectralInputs
from .training import LossFunction
from .voice_network import compute_enhancement_loss

LIP_SIZE = 64
READER_SIZE = 24
# The target's speaker embedding is averaged over this many frames on either side.
EMBEDDING_RADIUS_FRAMES = 100
READER_BATCH_SIZE = 32
SEPARATOR_BATCH_SIZE = 12


def _build_stack(
    input_size: int, size: int, hidden_size: int, dilations: tuple[int, ...], output_size: int
) -> nn.ModuleDict:
    blocks = {
        str(index): ResidualBlock(dilation, size, hidden_size)
        for index, dilation in enumerate(dilations)
    }
    entry = build_linear(input_size, size)
    return nn.ModuleDict({"entry": entry, **blocks, "out": build_linear(size, output_size, 0.3)})


class LipReader(nn.Module):
    """Predicts envelopes (batch, time, ENVELOPE_BAND_COUNT) from (batch, time, MOTION_SIZE)."""

    def __init__(self) -> None:
        super().__init__()
        self.reader = _build_stack(
            MOTION_SIZE, READER_SIZE, 2 * READER_SIZE, (1, 2), ENVELOPE_BAND_COUNT
        )

    def forward(self, motion: Tensor) -> Tensor:
        hidden = motion
        for layer in self.reader.values():
            hidden = layer(hidden)
        return hidden


class LipGuidedNetwork(MaskingNetwork):
    """A masking network that is conditioned on the lip inputs in every frame."""

    def __init__(self) -> None:
        super().__init__()
        self.lips = _build_stack(LIP_INPUT_SIZE, LIP_SIZE, LIP_SIZE, (1, 2, 4), MODEL_SIZE)
        # A model that was trained without appearance must ignore it.
        nn.init.zeros_(self.get_parameter("lips.entry.weight")[:, APPEARANCE_START:])
        self.early = nn.ModuleList(ResidualBlock(dilation) for dilation in (1, 2, 4))
        self.voice = nn.ModuleDict(
            {
                "entry": build_linear(MODEL_SIZE, LIP_SIZE),
                "gate": build_linear(LIP_SIZE, LIP_SIZE),
                "out": build_linear(3 * LIP_SIZE, MODEL_SIZE, 0.5),
            }
        )
        self.late = nn.ModuleList(ResidualBlock(dilation) for dilation in (1, 8, 2, 4, 1))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Take the `SpectralInputs` and then the lip inputs, and return the result of `decode`."""
        spectral_inputs, visual = SpectralInputs(*inputs[:-1]), inputs[-1]
        *lip_layers, lip_projection = self.lips.values()
        for layer in lip_layers:
            visual = layer(visual)
        hidden = self.sound(spectral_inputs.log_magnitude) + lip_projection(visual)
        for layer in self.early:
            hidden = layer(hidden)

        # The audio that coincides with lip movement, averaged over seconds, identifies the target.
        audio = self.voice["entry"](normalize(hidden))
        gated = audio * self.voice["gate"](normalize(visual))
        embedding = normalize(_compute_moving_mean(gated))
        hidden = hidden + self.voice["out"](torch.cat([gated, embedding, embedding * audio], -1))
        for layer in self.late:
            hidden = layer(hidden)
        return self.decode(hidden, spectral_inputs)


def _compute_moving_mean(x: Tensor) -> Tensor:
    indices = torch.arange(x.shape[1])
    first = (indices - EMBEDDING_RADIUS_FRAMES).clamp(min=0)
    last = (indices + EMBEDDING_RADIUS_FRAMES).minimum(indices[-1])
    sums = x.cumsum(1)
    return (sums[:, last] - sums[:, first]) / ((last - first)[:, None] + 1e-6)


def create_reader_loss(recordings: list[Array], mouths: list[MouthFeatures]) -> LossFunction:
    """Return the mean squared envelope error on random, augmented excerpts of the recordings."""
    clip_frames = []
    for samples, mouth in zip(recordings, mouths, strict=True):
        envelopes = compute_envelopes(samples)
        frame_count = min(len(envelopes), len(mouth.visibility))
        columns = (mouth.visibility, envelopes, mouth.motion)
        clip_frames.append(np.column_stack([values[:frame_count] for values in columns]))
    frames = np.concatenate(clip_frames, dtype=np.float32)

    def compute_loss(network: nn.Module, rng: np.random.Generator) -> Tensor:
        # Random speeds and gains stand for other speakers' faces.
        speeds = rng.uniform(0.8, 1.2, (READER_BATCH_SIZE, 1))
        starts = rng.integers(len(frames), size=(READER_BATCH_SIZE, 1))
        indices = (starts + np.arange(EXAMPLE_FRAMES) * speeds).round().astype(int)
        batch = frames.take(indices, axis=0, mode="wrap")
        visibility, envelopes, motion = np.split(batch, [1, 1 + ENVELOPE_BAND_COUNT], axis=-1)
        example_gains = rng.lognormal(0.1, 0.3, (READER_BATCH_SIZE, 1, 1))
        feature_gains = rng.normal(1, 0.5, (READER_BATCH_SIZE, 1, MOTION_SIZE))
        inputs = motion * (example_gains * feature_gains) + rng.normal(0, 0.15, motion.shape)
        errors = network(torch.tensor(inputs, dtype=torch.float32)) - torch.tensor(envelopes)
        return (errors.square() * torch.tensor(visibility)).mean()

    return compute_loss


def create_separator_loss(mixer: LipMixer) -> LossFunction:
    """Return the separator's loss on random batches from `mixer`."""

    def compute_loss(network: nn.Module, rng: np.random.Generator) -> Tensor:
        mixtures, targets, lip_inputs = mixer.sample_batch(rng, SEPARATOR_BATCH_SIZE)
        times = np.arange(mixtures.shape[1]) * STFT.hop / SAMPLE_RATE
        aligned = [Features(example, LIP_FRAME_RATE).at(times) for example in lip_inputs]
        lips = np.array(aligned, np.float32)
        return compute_enhancement_loss(
            network, mixtures, targets, lips, weights=(10, 3), floor=0.01
        )

    return compute_loss
