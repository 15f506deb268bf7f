"""Training examples and the loss of the speaker embedding network.

Augmentation works on precomputed spectrograms, so that it costs little beside the network.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from avflow import Audio

from .speaker_network import (
    BAND_COUNT,
    EMBEDDING_SIZE,
    HOP_LENGTH,
    N_FFT,
    SAMPLE_RATE,
    SpeakerNetwork,
    build_mel_filters,
)

# As in speed perturbation, a speaker at each of these scales is a class of its own.
FREQUENCY_SCALES = (0.86, 0.93, 1.0, 1.075, 1.16)
MIN_CROP_FRAMES, MAX_CROP_FRAMES = 32, 112
FRAMES_PER_BATCH = 3200
# A speaker's probability grows with this power of their duration.
DURATION_EXPONENT = 0.4
MARGIN, LOGIT_SCALE = 0.18, 30


class SpectrogramCorpus:
    """The magnitude spectrograms of several recordings, concatenated, in float16."""

    def __init__(self, recordings: Iterable[Audio]) -> None:
        spectrograms = [_compute_magnitudes(audio) for audio in recordings]
        self.frame_counts = np.array([len(spectrogram) for spectrogram in spectrograms])
        self.offsets = self.frame_counts.cumsum() - self.frame_counts
        self.magnitudes = torch.cat(spectrograms)

    def sample_crops(
        self, rng: np.random.Generator, filters: Tensor, frame_count: int
    ) -> tuple[Tensor, Tensor]:
        """Draw a crop for each of `filters` (batch, bins, bands).

        Returns:
            Band powers (batch, frame_count, bands), each with a mean of 1, and recording indices.
        """
        weights = self.frame_counts**DURATION_EXPONENT
        indices = rng.choice(len(weights), len(filters), p=weights / weights.sum())
        lengths = self.frame_counts[indices, None]
        frame_indices = (rng.integers(lengths) + np.arange(frame_count)) % lengths
        magnitudes = self.magnitudes[torch.tensor(self.offsets[indices, None] + frame_indices)]
        powers = magnitudes.float().square() @ filters + 1e-12
        return powers / powers.mean(dim=(1, 2), keepdim=True), torch.tensor(indices)


def _compute_magnitudes(audio: Audio) -> Tensor:
    samples = torch.tensor(audio.resample(SAMPLE_RATE).samples)
    samples = samples / (samples.square().mean().sqrt() + 1e-9)
    window = torch.hann_window(N_FFT)
    spectrum = torch.stft(samples, N_FFT, HOP_LENGTH, window=window, return_complex=True)
    return spectrum.abs().T.half().contiguous()


class SpeakerClassifier(nn.Module):
    """A `SpeakerNetwork`, and the class centers that only its training needs."""

    def __init__(self, speaker_count: int) -> None:
        super().__init__()
        self.network = SpeakerNetwork()
        shape = (len(FREQUENCY_SCALES), speaker_count, EMBEDDING_SIZE)
        self.centers = nn.Parameter(0.1 * torch.randn(shape))

    def forward(self, powers: Tensor, classes: Tensor) -> Tensor:
        """Return the additive-margin softmax loss."""
        cosines = self.network(powers) @ functional.normalize(self.centers.flatten(0, 1)).T
        margins = MARGIN * functional.one_hot(classes, cosines.shape[1])
        return functional.cross_entropy(LOGIT_SCALE * (cosines - margins), classes)


class ExampleSampler:
    """Draws batches of one speaker each, as recorded or as a separator would output them."""

    def __init__(self, speakers: Iterable[Audio], backgrounds: Iterable[Audio]) -> None:
        self.speakers = SpectrogramCorpus(speakers)
        self.backgrounds = SpectrogramCorpus(backgrounds)
        self.filters = torch.stack([build_mel_filters(scale) for scale in FREQUENCY_SCALES])

    def sample_batch(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Return band powers (batch, time, BAND_COUNT), and their classes (batch,)."""
        frame_count = 8 * int(rng.integers(MIN_CROP_FRAMES // 8, MAX_CROP_FRAMES // 8 + 1))
        batch_size = FRAMES_PER_BATCH // frame_count
        scale_indices = torch.tensor(rng.integers(len(FREQUENCY_SCALES), size=batch_size))
        filters = self.filters[scale_indices]
        speech, speaker_indices = self.speakers.sample_crops(rng, filters, frame_count)
        background, _ = self.backgrounds.sample_crops(rng, filters, frame_count)

        def sample_uniform(low: float, high: float, probability: float = 1) -> Tensor:
            values = rng.uniform(low, high, batch_size) * (rng.random(batch_size) < probability)
            return torch.tensor(values).float()[:, None, None]

        def sample_gains(min_db: float, max_db: float, probability: float) -> Tensor:
            return sample_uniform(1, 1, probability) * 10 ** (sample_uniform(min_db, max_db) / 10)

        interference = sample_gains(-25, -3, 0.7) * background
        interference += sample_gains(-22, -5, 0.25) * speech.roll(1, dims=0)
        interference += sample_gains(-18, 0, 0.3) * _reverberate(speech, sample_uniform(0.2, 1))
        # An exponent of 0 leaves the mixture, 1 restores the speech, and more suppresses it.
        mixture = speech + interference
        powers = mixture * (speech / mixture) ** sample_uniform(0.2, 1.7, 0.6)
        powers = powers * _sample_channel_responses(rng, batch_size)
        return powers, scale_indices * len(self.speakers.frame_counts) + speaker_indices


def _reverberate(powers: Tensor, t60_seconds: Tensor) -> Tensor:
    """Return the late reverberation of `powers` (batch, time, bands), at about their level."""
    frame_indices = torch.arange(powers.shape[1])
    lags = frame_indices[:, None] - frame_indices
    decay = torch.exp(-13.8 * HOP_LENGTH / SAMPLE_RATE / t60_seconds)
    return ((1 - decay) * decay ** (lags - 1).clamp(0, 40) * (lags > 0) * (lags < 40)) @ powers


def _sample_channel_responses(rng: np.random.Generator, batch_size: int) -> Tensor:
    """Return power gains (batch_size, 1, BAND_COUNT) of equalizers and band-pass filters."""
    bands = np.arange(BAND_COUNT)
    orders = np.arange(1, 7)[:, None]
    coefficients = rng.normal(size=(batch_size, 6)) * rng.uniform(0, 4, (batch_size, 1))
    gains_db = coefficients @ (np.cos(np.pi * orders * bands / BAND_COUNT) / orders**0.7)
    is_low_pass, is_high_pass = rng.random((2, batch_size, 1)) < 0.1
    gains_db -= is_low_pass * 8 * (bands - rng.uniform(56, 78, (batch_size, 1))).clip(0, 8)
    gains_db -= is_high_pass * 4 * (rng.uniform(2, 10, (batch_size, 1)) - bands).clip(0)
    return torch.tensor(10 ** (gains_db / 10)).float()[:, None]
