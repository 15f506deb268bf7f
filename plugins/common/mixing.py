"""Mix at a signal-to-noise ratio (SNR) that is measured over the whole clip."""

import numpy as np

from avflow import Array, Audio


def compute_power(samples: Array) -> float:
    return float(np.mean(np.square(samples, dtype=float)))


def mix_at_snr(audio: Audio, noise: Array, snr_db: float) -> Audio:
    """Return `audio` plus `noise`, which has its length and is scaled to `snr_db` below it."""
    power_ratio = compute_power(audio.samples) / max(compute_power(noise), 1e-20)
    gain = np.sqrt(power_ratio) * 10 ** (-snr_db / 20)
    return Audio(audio.samples + gain * noise, audio.rate, audio.start)


def sample_excerpt(recording: Audio, audio: Audio, rng: np.random.Generator) -> Array:
    """Return samples of `recording` from a random offset, at the rate and length of `audio`."""
    samples = recording.resample(audio.rate).samples
    return np.resize(np.roll(samples, -rng.integers(len(samples))), len(audio))
