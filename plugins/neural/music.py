"""Synthetic music, which augments the recorded music in training."""

import numpy as np

from avflow import Array

from .noises import apply_random_eq, normalize_rms
from .spectra import SAMPLE_RATE

MAJOR_SCALE = np.array([0, 2, 4, 5, 7, 9, 11])
WAVETABLE_LENGTH = 1024


def synthesize_music(rng: np.random.Generator, length: int) -> Array:
    """Return `length` samples of a few instruments in one key and tempo, often with drums."""
    beat_length, key = int(SAMPLE_RATE * rng.uniform(0.3, 0.8)), rng.uniform(0, 12)
    parts = [
        _synthesize_instrument(rng, length, beat_length, key) for _ in range(rng.integers(2, 5))
    ]
    parts += [_synthesize_drum(rng, length, beat_length) for _ in range(rng.integers(0, 4))]
    return normalize_rms(
        np.sum([normalize_rms(part) * np.float32(10 ** rng.uniform(-0.7, 0)) for part in parts], 0)
    )


def _synthesize_instrument(
    rng: np.random.Generator, length: int, beat_length: int, key: float
) -> Array:
    octave = int(rng.integers(0, 4))
    step = int(beat_length * rng.choice([0.25, 0.5, 0.5, 1, 1, 2, 4]))
    note_count = 1 if octave == 0 or step < beat_length / 2 else int(rng.integers(1, 4))
    time = np.arange(min(length, int(step * rng.uniform(0.7, 2.5))), dtype=np.float32) / SAMPLE_RATE
    decay_rate = np.float32(rng.choice([0.2, 2, 5, 12]) * rng.uniform(0.7, 1.4))
    attack = np.minimum(1, np.minimum(time / rng.choice([0.003, 0.01, 0.08]), time[::-1] * 60))
    envelope = (attack * np.exp(-decay_rate * time)).astype(np.float32)
    vibrato = np.float32(rng.choice([0, 0, 0.0004]))
    warped_time = time + vibrato * np.sin(np.float32(2 * np.pi * rng.uniform(4.5, 7)) * time)
    harmonics = np.arange(1, (40, 24, 14, 7)[octave])
    amplitudes = rng.lognormal(0, 0.7, len(harmonics)) / harmonics ** rng.uniform(0.3, 2)
    phases = np.exp(2j * np.pi * rng.random(len(harmonics)))
    # A note starts bright, and its upper partials decay first.
    bright, dull = (
        np.fft.irfft(np.append(0, amplitudes * phases / harmonics**slope), WAVETABLE_LENGTH).astype(
            np.float32
        )
        for slope in (0, 1)
    )
    samples = np.zeros(length + 2 * len(time) + step, np.float32)
    for start in range(int(rng.integers(step)), length + len(time), step):
        root = int(rng.integers(7))
        for degree in range(root, root + 2 * note_count, 2) if rng.random() < 0.85 else ():
            f0 = 45 * 2 ** (octave + (key + MAJOR_SCALE[degree % 7]) / 12)
            table_indices = (warped_time * np.float32(f0 * WAVETABLE_LENGTH)).astype(np.int32) & (
                WAVETABLE_LENGTH - 1
            )
            note = dull[table_indices] + (bright - dull)[table_indices] * envelope
            samples[start : start + len(time)] += note * envelope * np.float32(rng.uniform(0.5, 1))
    return samples[len(time) :][:length]


def _synthesize_drum(rng: np.random.Generator, length: int, beat_length: int) -> Array:
    time = np.arange(4000, dtype=np.float32) / SAMPLE_RATE
    hit = normalize_rms(apply_random_eq(rng, rng.standard_normal(len(time), np.float32), 10))
    if rng.random() < 0.35:
        sweep = rng.uniform(40, 110) * time + 2 * (1 - np.exp(-40 * time))
        hit = 0.05 * hit + np.sin(2 * np.pi * sweep)
    hit = hit * np.exp(-time * rng.uniform(12, 70))
    step = int(beat_length * rng.choice([0.25, 0.5, 1, 2]))
    samples = np.zeros(length + len(time), np.float32)
    for start in range(int(rng.integers(step)), length, step):
        samples[start : start + len(time)] += hit * rng.choice([0, 0.5, 1, 1])
    return samples[:length]
