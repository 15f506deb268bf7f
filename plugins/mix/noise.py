"""Mix at a signal-to-noise ratio (SNR) that is measured over the whole clip."""

from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge

from avflow import Array, Audio, Many, node

from ..common.mixing import compute_power, mix_at_snr, sample_excerpt

LATE_REVERBERATION_MS = 30
Snr = float | Literal["clean"]


def _compute_energy_centroid(samples: Array) -> int:
    energy = np.square(samples, dtype=float)
    return int(np.arange(len(samples)) @ energy / max(energy.sum(), 1e-20))


def align_masker(target: Audio, masker: Audio) -> Array:
    """Return `masker`'s samples at `target`'s rate and length, with the same energy centroid."""
    samples = np.resize(masker.resample(target.rate).samples, len(target))
    shift = _compute_energy_centroid(target.samples) - _compute_energy_centroid(samples)
    return np.roll(samples, shift)


def _mix_at_chosen_snr(
    audio: Audio, noise: Array, snr_db: Snr | list[Snr], rng: np.random.Generator
) -> Audio:
    """Mix at `snr_db`, or at a random element if it is a list."""
    chosen_snr_db = snr_db[rng.integers(len(snr_db))] if isinstance(snr_db, list) else snr_db
    if isinstance(chosen_snr_db, str):
        return audio
    return mix_at_snr(audio, noise, chosen_snr_db)


@node(stage="mixer")
def add(
    audio: Audio,
    noise: Audio,
    *,
    snr_db: Snr | list[Snr],
    rng: np.random.Generator,
) -> Audio:
    """Add a given noise or masker. From a list of SNRs, each utterance gets one at random.

    snr_db: the ratio of the speech's power to the noise's, in dB over the whole clip.
        "clean" adds nothing.
    """
    noise_samples = np.resize(noise.resample(audio.rate).samples, len(audio))
    return _mix_at_chosen_snr(audio, noise_samples, snr_db, rng)


@node(stage="mixer")
def white_noise(audio: Audio, *, snr_db: float, rng: np.random.Generator) -> Audio:
    """Add Gaussian white noise. An utterance gets the same noise at every SNR and in every run.

    snr_db: the ratio of the speech's power to the noise's, in dB over the whole clip.
    """
    return mix_at_snr(audio, rng.standard_normal(len(audio)), snr_db)


@node(stage="mixer")
def recordings(
    audio: Audio,
    others: Many[Audio],
    *,
    snr_db: Snr | list[Snr],
    rng: np.random.Generator,
    count: Annotated[int, Ge(1)] = 1,
    overlap: bool = False,
) -> Audio:
    """Add excerpts of `count` other recordings at equal power: noise, one speaker, or babble.

    overlap: align each excerpt's energy centroid with the speech's, so that they overlap fully.
    snr_db: the ratio of the speech's power to the sum's, in dB over the whole clip. From a list,
        each utterance gets one at random. "clean" adds nothing.
    count: the number of recordings.
    """
    if len(others) < count:
        raise ValueError(f"'others' must contain at least {count} recordings, got {len(others)}")
    noise = np.zeros(len(audio))
    for index in rng.choice(len(others), count, replace=False).tolist():
        if overlap:
            excerpt = align_masker(audio, others[index])
        else:
            excerpt = sample_excerpt(others[index], audio, rng)
        noise += excerpt / np.sqrt(max(compute_power(excerpt), 1e-20))
    return _mix_at_chosen_snr(audio, noise, snr_db, rng)


@node(stage="mixer")
def echo(audio: Audio, others: Many[Audio], *, snr_db: float, rng: np.random.Generator) -> Audio:
    """Add late reverberation, which starts 30 ms after the direct path.

    others: room impulse responses, of which one is chosen at random.
    snr_db: the ratio of the speech's power to the reverberation's, in dB over the whole clip.
    """
    from scipy.signal import fftconvolve

    response = others[int(rng.integers(len(others)))].resample(audio.rate).samples
    late_response = response[np.abs(response).argmax() :].copy()
    late_response[: audio.rate * LATE_REVERBERATION_MS // 1000] = 0
    reverberation = fftconvolve(audio.samples, late_response)[: len(audio)]
    return mix_at_snr(audio, reverberation, snr_db)
