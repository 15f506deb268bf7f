"""Simulated room impulse responses: sparse early reflections, and a decaying noise tail."""

from itertools import pairwise

import numpy as np
import scipy

from avflow import Array

from .noises import apply_random_eq
from .spectra import SAMPLE_RATE

# Reflections within 25 ms color the speech. Later ones are perceived as reverberation.
EARLY_LENGTH = SAMPLE_RATE * 25 // 1000
BAND_EDGES_HZ = (0, 250, 700, 1800, 4000, SAMPLE_RATE // 2 + 1)


def sample_late_response(rng: np.random.Generator) -> Array:
    """Return a response from `EARLY` on, with unit energy."""
    t60_seconds = np.exp(rng.uniform(np.log(0.25), np.log(3.0)))
    length = scipy.fft.next_fast_len(int(min(t60_seconds, 1.6) * SAMPLE_RATE), real=True)
    time = np.arange(length, dtype=np.float32) / SAMPLE_RATE
    noise = rng.standard_normal(length, np.float32)
    # Reflections arrive one by one at first, and then ever more densely.
    density = np.minimum(1, 0.003 + (time / rng.uniform(0.02, 0.25)) ** 2)
    noise *= (rng.random(length) < density) / np.sqrt(density)
    spectrum, frequencies = scipy.fft.rfft(noise), np.linspace(0, SAMPLE_RATE / 2, length // 2 + 1)
    response, damping = np.zeros(length, np.float32), rng.uniform(0.72, 1)
    for band, (low, high) in enumerate(pairwise(BAND_EDGES_HZ)):
        band_t60_seconds = t60_seconds * damping ** (band - 1) * rng.uniform(0.85, 1.15)
        band_noise = scipy.fft.irfft(
            spectrum * ((frequencies >= low) & (frequencies < high)), length
        )
        response += band_noise * np.exp(np.float32(-6.9 / band_t60_seconds) * time)
    response = apply_random_eq(rng, response, 3)
    response[: int(EARLY_LENGTH * rng.uniform(1, 1.6))] = 0
    return response / np.linalg.norm(response)


def sample_early_response(rng: np.random.Generator) -> Array:
    """Return the direct path and its first reflections."""
    response = np.zeros(EARLY_LENGTH, np.float32)
    delays = rng.integers(16, EARLY_LENGTH, rng.integers(2, 30))
    response[delays] = rng.standard_normal(len(delays))
    response *= rng.uniform(0.1, 0.7) / np.linalg.norm(response)
    response[0] = 1
    return response


def convolve(samples: Array, response: Array) -> Array:
    size = scipy.fft.next_fast_len(len(samples) + len(response), real=True)
    return scipy.fft.irfft(scipy.fft.rfft(samples, size) * scipy.fft.rfft(response, size), size)[
        : len(samples)
    ]
