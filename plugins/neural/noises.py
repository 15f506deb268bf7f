"""Synthetic noises and audio augmentation, on 16 kHz samples of shape (time,)."""

from collections.abc import Sequence

import numpy as np
import scipy

from avflow import Array

from .spectra import SAMPLE_RATE

IMPACT_LENGTH = 4000


def normalize_rms(samples: Array) -> Array:
    return samples / np.float32(np.sqrt(np.mean(np.square(samples))) + 1e-8)


def sample_random_curve(rng: np.random.Generator, length: int, knot_count: int) -> Array:
    """Return a piecewise linear curve (length,) through `knot_count` standard normal values."""
    positions = np.linspace(0, knot_count - 1, length)
    knots = rng.standard_normal(knot_count)
    return np.interp(positions, np.arange(knot_count), knots).astype(np.float32)


def apply_random_eq(
    rng: np.random.Generator, samples: Array, deviation_db: float, length: int | None = None
) -> Array:
    """Apply a smooth equalizer with a random tilt, and random gains in eight octaves.

    Args:
        deviation_db: The standard deviation of the gains.
        length: If given, also resample as `resample_to_length` does, which saves two FFTs.
    """
    length = length or len(samples)
    spectrum = scipy.fft.rfft(samples)[: length // 2 + 1]
    gains_db = rng.normal(0, deviation_db, 8) + rng.normal(0, deviation_db / 3) * np.arange(8)
    knot_bins = 60 * (2.0 ** np.arange(8) - 1) * length / SAMPLE_RATE
    gains = np.interp(np.arange(len(spectrum)), knot_bins, 10 ** (gains_db / 20))
    return scipy.fft.irfft(spectrum * gains.astype(np.float32), length)


def sample_recording_index(rng: np.random.Generator, recordings: Sequence[Array]) -> int:
    """Return a random index, with a probability roughly proportional to the recording's length."""
    candidates = rng.integers(len(recordings), size=8).tolist()
    lengths = np.array([len(recordings[index]) for index in candidates])
    return candidates[rng.choice(len(candidates), p=lengths / lengths.sum())]


def sample_excerpt(
    rng: np.random.Generator, recordings: Sequence[Array], length: int, *, centered: bool = False
) -> Array:
    """Return `length` samples of a random recording, which is looped if it is short.

    Args:
        centered: Shift a short recording by only about 0.25 s, so that its speech stays in place.
    """
    samples = recordings[sample_recording_index(rng, recordings)]
    if len(samples) > length + SAMPLE_RATE:
        start = rng.integers(len(samples) - length)
        return samples[start : start + length]
    shift = int(rng.normal(0, SAMPLE_RATE / 4)) if centered else rng.integers(len(samples))
    return np.resize(np.roll(samples, shift), length)


def limit_bandwidth(rng: np.random.Generator, signals: list[Array]) -> list[Array]:
    """Low-pass filter equally long `signals` at one random cutoff: 4, 5.3 or 6.7 kHz."""
    length = len(signals[0])
    reduced_length = length * int(rng.choice([6, 8, 10])) // 12
    downsampled = [resample_to_length(signal, reduced_length) for signal in signals]
    return [resample_to_length(signal, length) for signal in downsampled]


def add_reverberation(rng: np.random.Generator, samples: Array) -> Array:
    """Convolve with a direct path and exponentially decaying noise, with a T60 of 0.15 to 0.7 s."""
    response_length = int(rng.uniform(0.15, 0.7) * SAMPLE_RATE)
    decay = np.geomspace(1, 1e-3, response_length, dtype=np.float32)
    response = rng.standard_normal(response_length, np.float32) * decay
    response *= rng.uniform(0.15, 0.9) / np.linalg.norm(response)
    response[0] = 1
    n_fft = scipy.fft.next_fast_len(len(samples) + response_length, real=True)
    spectrum = scipy.fft.rfft(samples, n_fft) * scipy.fft.rfft(response, n_fft)
    return scipy.fft.irfft(spectrum, n_fft)[: len(samples)]


def resample_to_length(samples: Array, length: int) -> Array:
    """Change the speed, and with it the pitch, to give `length` samples."""
    return scipy.fft.irfft(scipy.fft.rfft(samples)[: length // 2 + 1], length)


def synthesize_noise(rng: np.random.Generator, length: int) -> Array:
    """Return colored noise: stationary, amplitude-modulated, or with impacts or harmonic tones."""
    noise = _sample_colored_noise(rng, length, 9)
    choice = rng.random()
    if choice < 0.25:
        noise *= np.exp(0.7 * sample_random_curve(rng, length, int(rng.integers(3, 30))))
    elif choice < 0.5:
        noise *= rng.uniform(0.02, 0.6)
        for start in rng.integers(length - IMPACT_LENGTH, size=rng.integers(2, 14)):
            impact = _sample_colored_noise(rng, IMPACT_LENGTH, 12)
            decay = np.exp(-np.arange(IMPACT_LENGTH) / rng.uniform(50, 900))
            noise[start : start + IMPACT_LENGTH] += impact * decay * rng.uniform(0.5, 4)
    elif choice < 0.65:
        noise *= rng.uniform(0.03, 1)
        for _ in range(rng.integers(1, 4)):
            f0 = 50 * 2 ** rng.uniform(0, 5) * (1 + 0.003 * sample_random_curve(rng, length, 4))
            phase = (2 * np.pi * np.cumsum(f0, dtype=float) / SAMPLE_RATE).astype(np.float32)
            for harmonic in range(1, min(7, int(SAMPLE_RATE / 2 / f0.max()))):
                noise += rng.random() ** 2 * np.sin(harmonic * phase)
    return noise


def _sample_colored_noise(rng: np.random.Generator, length: int, deviation_db: float) -> Array:
    white_noise = rng.standard_normal(length, np.float32)
    return normalize_rms(apply_random_eq(rng, white_noise, deviation_db))
