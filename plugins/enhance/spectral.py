"""Ephraim and Malah's log-spectral amplitude estimator (log-MMSE)."""

from typing import Annotated

import numpy as np
from annotated_types import Interval

from avflow import Array, Audio, Stft, node

from ..common.amplitude import MAX_POSTERIOR_SNR, MIN_PRIOR_SNR, compute_log_mmse_gain
from ..common.compiled import compiled

# A frame whose mean log-likelihood ratio is below this threshold updates the noise estimate.
SPEECH_THRESHOLD = 0.15
NOISE_SMOOTHING = 0.98
# The initial noise estimate is the mean of the frames up to this quantile of energy.
NOISE_QUANTILE = 0.2


@compiled(fastmath=True)
def _compute_gains(power: Array, noise_power: Array, smoothing: float) -> Array:
    """Return gains (time, bins) for `power` (time, bins), from an initial `noise_power` (bins,)."""
    gains = np.empty_like(power)
    previous_speech_power = noise_power
    min_noise_power = 1e-12 * power.mean()
    for frame, frame_power in enumerate(power):
        noise_power = np.maximum(noise_power, min_noise_power)
        posterior_snr = np.minimum(frame_power / noise_power, MAX_POSTERIOR_SNR)
        # The decision-directed estimate.
        instant_snr = np.maximum(posterior_snr - 1, 0)
        prior_snr = smoothing * previous_speech_power / noise_power + (1 - smoothing) * instant_snr
        prior_snr = np.maximum(prior_snr, MIN_PRIOR_SNR)
        log_likelihood_ratios = posterior_snr * prior_snr / (1 + prior_snr) - np.log(1 + prior_snr)
        if frame_power.any() and np.mean(log_likelihood_ratios) < SPEECH_THRESHOLD:
            noise_power = NOISE_SMOOTHING * noise_power + (1 - NOISE_SMOOTHING) * frame_power
        gains[frame] = compute_log_mmse_gain(prior_snr, posterior_snr)
        previous_speech_power = gains[frame] ** 2 * frame_power
    return gains


@node(stage="separator", context=10)
def log_mmse(audio: Audio, *, memory: Annotated[float, Interval(ge=0, lt=1)] = 0.98) -> Audio:
    """Enhance by log-MMSE on 20 ms frames.

    The noise spectrum is initialized from the 20% of frames with the lowest energy, and is updated
    during speech pauses.

    Args:
        audio: The mixture, at any sample rate.
        memory: The previous frame's weight in the decision-directed estimate of the a priori SNR.
    """
    hop_length = round(audio.rate / 100)
    stft = Stft(2 * hop_length, hop_length)
    spectrum = stft.forward(audio.samples)
    power = np.square(np.abs(spectrum), dtype=float)
    energies = power.sum(axis=1)
    if not energies.any():
        return audio
    is_nonzero = energies > 0
    max_noise_energy = np.quantile(energies[is_nonzero], NOISE_QUANTILE)
    noise_power = power[is_nonzero & (energies <= max_noise_energy)].mean(axis=0)
    gains = _compute_gains(power, noise_power, memory)
    return Audio(stft.inverse(spectrum * gains, len(audio)), audio.rate, audio.start)


@node(stage="separator", context=0)
def unprocessed(audio: Audio) -> Audio:
    """Return the mixture unchanged, as the baseline for other separators."""
    return audio
