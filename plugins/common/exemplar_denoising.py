"""Speaker-independent denoising, with phone exemplars that are adapted to the recording.

It attenuates only stationary noise, since without a recognizer nothing else can be told from the
target speaker. All constants were chosen on the dev split of the footage.
"""

import math
from functools import cache
from pathlib import Path

import numpy as np

from avflow import Array

from .amplitude import MIN_PRIOR_SNR, compute_log_mmse_gain
from .compiled import compiled
from .filters import box_filter, compute_moving_mean
from .nmf_solver import solve_activations
from .patches import (
    FRAME_RATE,
    average_patches,
    extract_patches,
    normalize_patches,
    pool_bands,
    select_noise_atoms,
)

# (atoms, 3 * bins), from recipes/phone_exemplars.py.
DICTIONARY_PATH = Path(__file__).with_name("phone_exemplars.npy")
# The noise is estimated, and the dictionary adapted, in chunks of at most this duration.
MAX_CHUNK_SECONDS = 12
SPARSITY = 1.0
ITERATION_COUNT = 15
NOISE_ATOM_COUNT = 8
# The weight of an atom's prior in the adaptation, relative to the mean total activation.
RELEVANCE_FACTOR = 2.0

SMOOTHING_FRAMES, SMOOTHING_BINS, SPREAD_SMOOTHING_BINS = 7, 9, 17
# The noise power is the mean below this quantile of the smoothed power, times the bias factor.
NOISE_QUANTILE, NOISE_BIAS_FACTOR = 0.2, 1.3
# The ratio of these quantiles of the smoothed power is the spread. It is 0.6 dB for white noise.
SPREAD_QUANTILES = (0.03, 0.15)
MIN_SPREAD_FRAMES = 20
# The attenuation is limited by the product of two ramps from 0 to 1: of each bin's spread, and of
# the power of all stationary noise relative to the mixture's.
MAX_ATTENUATION_DB = 30.0
SPREAD_RAMP_DB, STATIONARITY_EXPONENT = (5.0, 1.5), 3
NOISE_LEVEL_RAMP_DB = (-24.0, -12.0)

PRIOR_SMOOTHING = 0.9
# The exponent of the exemplars' SNR in the a priori SNR. The decision-directed one has the rest.
EXEMPLAR_WEIGHT = 0.3
GAIN_EXPONENT = 1.4


def apply_ramp(values: Array | float, ramp: tuple[float, float]) -> Array:
    """Map `ramp[0]` to 0 and `ramp[1]` to 1, linearly, and clip the result to that range."""
    return np.clip((values - ramp[0]) / (ramp[1] - ramp[0]), 0, 1)


@cache
def load_dictionary() -> Array:
    """Return the speaker-independent atoms (atoms, 3 * bins)."""
    return np.load(DICTIONARY_PATH).astype(np.float32)


def compute_denoising_gains(spectrum: Array) -> Array:
    """Return amplitude gains (time, bins), at most 1, for a `spectrum` from `patches.STFT`."""
    gains = np.ones(spectrum.shape, np.float32)
    # Digital silence says nothing about the noise.
    is_nonzero = spectrum.any(axis=1)
    if is_nonzero.sum() <= 2 * MIN_SPREAD_FRAMES:
        return gains
    magnitudes = np.abs(spectrum[is_nonzero])
    chunk_count = math.ceil(len(magnitudes) / (MAX_CHUNK_SECONDS * FRAME_RATE))
    chunk_gains = []
    chunk_limits_db = []
    for chunk in np.array_split(magnitudes, chunk_count):
        chunk = chunk / chunk.max()
        power = np.square(chunk, dtype=float) + 1e-20
        noise_power, limits_db = _estimate_noise(power)
        exemplar_snr = np.square(estimate_speech(chunk)) / noise_power
        chunk_gains.append(_compute_log_mmse_gains(power / noise_power, exemplar_snr))
        chunk_limits_db.append(np.broadcast_to(limits_db, chunk.shape))
    smoothed_limits_db = compute_moving_mean(np.vstack(chunk_limits_db), round(FRAME_RATE))
    min_gains = 10 ** (-smoothed_limits_db / 20)
    gains[is_nonzero] = np.maximum(np.vstack(chunk_gains) ** GAIN_EXPONENT, min_gains)
    return gains


def _estimate_noise(power: Array) -> tuple[Array, Array]:
    """Return the noise power (bins,) and the maximum attenuation (bins,) in dB."""
    smoothed = np.maximum(box_filter(power[None], SMOOTHING_FRAMES, SMOOTHING_BINS)[0], 1e-20)
    low_quantile, high_quantile = SPREAD_QUANTILES
    high_quantile = max(high_quantile, MIN_SPREAD_FRAMES / len(power))
    low, high, threshold = np.quantile(smoothed, [low_quantile, high_quantile, NOISE_QUANTILE], 0)
    noise_power = NOISE_BIAS_FACTOR * power.mean(axis=0, where=smoothed <= threshold)

    spreads_db = compute_moving_mean(10 * np.log10(high / low), SPREAD_SMOOTHING_BINS)
    stationarity = apply_ramp(spreads_db, SPREAD_RAMP_DB) ** STATIONARITY_EXPONENT
    noise_level_db = 10 * np.log10(stationarity @ noise_power / power.mean(axis=0).sum() + 1e-20)
    audibility = apply_ramp(noise_level_db, NOISE_LEVEL_RAMP_DB)
    return noise_power, MAX_ATTENUATION_DB * audibility * stationarity


def estimate_speech(magnitudes: Array) -> Array:
    """Return the speech magnitudes (time, bins) in the mixture's `magnitudes`, by sparse KL-NMF."""
    patches = extract_patches(magnitudes)
    observations = pool_bands(patches)
    noise_atoms = select_noise_atoms(patches, np.zeros(len(patches), bool), NOISE_ATOM_COUNT)
    speech_atoms = load_dictionary()
    penalties = np.repeat([SPARSITY, 0], [len(speech_atoms), len(noise_atoms)])

    def solve_with(atoms: Array) -> list[Array]:
        dictionary = pool_bands(np.vstack([atoms, noise_atoms]))
        activations = solve_activations(observations, dictionary, penalties, ITERATION_COUNT)
        return np.split(activations, [len(atoms)], axis=1)

    speech_activations, noise_activations = solve_with(speech_atoms)
    noise_patches = noise_activations @ noise_atoms
    speech_atoms = _adapt_atoms(speech_atoms, speech_activations, patches, noise_patches)
    speech_activations, _ = solve_with(speech_atoms)
    return average_patches(speech_activations @ speech_atoms)


def _adapt_atoms(atoms: Array, activations: Array, patches: Array, noise_patches: Array) -> Array:
    """Apply one MAP update of KL-NMF to `atoms`.

    An atom that is often active moves toward its frames. The prior of every atom is itself after
    one equalizer, which accounts for the microphone and the speaker's mean spectrum.
    """
    speech_patches = activations @ atoms
    ratios = patches / (speech_patches + noise_patches + 1e-12)
    equalizer = (speech_patches * ratios).sum(axis=0) / (speech_patches.sum(axis=0) + 1e-12)
    prior_weight = RELEVANCE_FACTOR * activations.sum(axis=0).mean()
    return normalize_patches(atoms * (activations.T @ ratios + prior_weight * equalizer))


@compiled(fastmath=True)
def _compute_log_mmse_gains(posterior_snr: Array, exemplar_snr: Array) -> Array:
    """Return the gains (time, bins), given the mixture's and the exemplars' power over noise."""
    gains = np.empty_like(posterior_snr)
    previous_snr = np.ones(posterior_snr.shape[1])
    for frame, frame_snr in enumerate(posterior_snr):
        instant_snr = np.maximum(frame_snr - 1, 0)
        directed_snr = PRIOR_SMOOTHING * previous_snr + (1 - PRIOR_SMOOTHING) * instant_snr
        prior_snr = directed_snr ** (1 - EXEMPLAR_WEIGHT) * exemplar_snr[frame] ** EXEMPLAR_WEIGHT
        prior_snr = np.maximum(prior_snr, MIN_PRIOR_SNR)
        gains[frame] = np.minimum(compute_log_mmse_gain(prior_snr, frame_snr), 1)
        previous_snr = gains[frame] ** 2 * frame_snr
    return gains
