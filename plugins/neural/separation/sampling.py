"""Random excerpts, curves, equalizers and rooms, drawn on the training device."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

SAMPLE_RATE = 16000
# Every signal of a scene has this length, and all convolutions are circular.
SCENE_LENGTH = 180000
SCENE_BIN_COUNT = SCENE_LENGTH // 2 + 1
EQUALIZER_BAND_COUNT = 9
DECAY_BAND_EDGES_HZ = (0, 250, 700, 1800, 4000, 8001)
# A recording is drawn in proportion to this power of its duration.
DURATION_EXPONENT = 0.6


def normalize_rms(signals: Tensor) -> Tensor:
    return signals * (signals.square().mean(dim=-1, keepdim=True) + 1e-12).rsqrt()


def db_to_gain(decibels: Tensor) -> Tensor:
    return 10 ** (decibels / 20)


def partition_rows(count: int, weights: Sequence[float]) -> list[int]:
    """Return group sizes that add up to `count`, proportional to `weights` on average."""
    edges = np.cumsum([0, *weights]) / sum(weights) * count
    return np.diff(np.floor(edges + 0.999 * torch.rand(()).item())).astype(int).tolist()


class RecordingBank:
    """Recordings in one tensor. An excerpt wraps around at its recording's end."""

    def __init__(self, recordings: Sequence[np.ndarray], device: str) -> None:
        parts = [normalize_rms(torch.tensor(samples, device=device)) for samples in recordings]
        self.samples = torch.cat([part.half() for part in parts])
        self.lengths = torch.tensor([len(part) for part in parts], device=device)
        self.starts = self.lengths.cumsum(dim=0) - self.lengths
        self.weights = self.lengths.float() ** DURATION_EXPONENT

    def draw_indices(self, count: int) -> Tensor:
        return torch.multinomial(self.weights, count, replacement=True)

    def read_excerpts(self, indices: Tensor, length: int) -> Tensor:
        lengths = self.lengths[indices, None]
        offsets = (torch.rand_like(lengths, dtype=torch.float32) * lengths).long()
        positions = (offsets + torch.arange(length, device=lengths.device)) % lengths
        return self.samples[self.starts[indices, None] + positions].float()

    def read_spectra(self, indices: Tensor, length: int) -> Tensor:
        """Return the spectra of excerpts of `length` samples, resampled to `SCENE_LENGTH`."""
        spectra = torch.fft.rfft(self.read_excerpts(indices, length))[:, :SCENE_BIN_COUNT]
        return F.pad(spectra, (0, SCENE_BIN_COUNT - spectra.shape[1]))


class Sampler:
    """Draws one row for each of `count` signals. A scalar has the shape (count, 1)."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.frequencies = torch.linspace(0, SAMPLE_RATE / 2, SCENE_BIN_COUNT, device=device)
        self.seconds = torch.arange(SCENE_LENGTH, device=device) / SAMPLE_RATE
        self.octaves = torch.arange(EQUALIZER_BAND_COUNT, device=device)
        distances = (self.frequencies / 40 + 1).log2() - self.octaves[:, None]
        self.equalizer_basis = (1 - distances.abs()).clamp(min=0)

    def draw_uniform(self, count: int, low: float, high: float) -> Tensor:
        return torch.empty(count, 1, device=self.device).uniform_(low, high)

    def draw_mask(self, count: int, probability: float) -> Tensor:
        return self.draw_uniform(count, 0, 1) < probability

    def draw_curve(self, count: int, knot_count: int) -> Tensor:
        """Return piecewise linear signals through `knot_count` standard normal values."""
        knots = torch.randn(count, 1, knot_count, device=self.device)
        return F.interpolate(knots, SCENE_LENGTH, mode="linear", align_corners=True)[:, 0]

    def draw_segment(self, count: int, min_seconds: float, max_seconds: float) -> Tensor:
        """Return signals that are 1 in one random segment and 0 elsewhere, with 30 ms ramps."""
        center = self.draw_uniform(count, 0, SCENE_LENGTH / SAMPLE_RATE)
        half_duration = self.draw_uniform(count, min_seconds, max_seconds) / 2
        return ((half_duration - (self.seconds - center).abs()) / 0.03).clamp(0, 1)

    def draw_equalizer(self, count: int, deviation_db: float) -> Tensor:
        tilt = torch.randn(count, 1, device=self.device) * self.octaves / 3
        gains_db = torch.randn(count, EQUALIZER_BAND_COUNT, device=self.device) + tilt
        return db_to_gain(deviation_db * gains_db @ self.equalizer_basis)

    def draw_rows(self, table: Tensor, count: int) -> Tensor:
        return table[torch.randint(len(table), (count,), device=self.device)]

    def draw_early_responses(self, count: int) -> Tensor:
        """Return the spectra of a direct path with reflections in its first 25 ms."""
        responses = torch.randn(count, SAMPLE_RATE // 40, device=self.device)
        responses *= torch.rand_like(responses) < self.draw_uniform(count, 0.005, 0.08)
        responses[:, : SAMPLE_RATE // 1000] = 0
        responses = F.normalize(responses, dim=1) * self.draw_uniform(count, 0.1, 0.8)
        responses[:, 0] = 1
        return torch.fft.rfft(responses, SCENE_LENGTH)

    def draw_late_responses(self, count: int, measured: Sequence[np.ndarray]) -> Tensor:
        """Return the spectra of reverberation tails of unit energy, which start after 25 ms.

        A quarter come from the `measured` impulse responses, if there are any.
        """
        t60_seconds = self.draw_uniform(count, math.log(0.2), math.log(3.5)).exp()
        density = (0.003 + (self.seconds / self.draw_uniform(count, 0.02, 0.25)) ** 2).clamp(max=1)
        noise = torch.randn_like(density) * (torch.rand_like(density) < density) / density.sqrt()
        spectra = torch.fft.rfft(noise) * self.draw_equalizer(count, 3)
        damping = self.draw_uniform(count, 0.72, 1)
        tails = torch.zeros_like(noise)
        for band, low_hz in enumerate(DECAY_BAND_EDGES_HZ[:-1]):
            high_hz = DECAY_BAND_EDGES_HZ[band + 1]
            in_band = (self.frequencies >= low_hz) & (self.frequencies < high_hz)
            decay = torch.exp(-6.9 * self.seconds / (t60_seconds * damping ** (band - 1)))
            tails += torch.fft.irfft(spectra * in_band) * decay
        for row in range(count // 4 if measured else 0):
            response = measured[int(torch.randint(len(measured), ()))]
            response = response[np.abs(response).argmax() :][:SCENE_LENGTH]
            tails[row] = F.pad(torch.tensor(response), (0, SCENE_LENGTH - len(response)))
        tails *= self.seconds > self.draw_uniform(count, 0.025, 0.04)
        return torch.fft.rfft(F.normalize(tails, dim=1))
