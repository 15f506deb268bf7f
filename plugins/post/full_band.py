"""Apply a 16 kHz mono enhancement to audio at its original sample rate and channel count."""

import math
from typing import Annotated

import numpy as np
from annotated_types import Gt, Interval

from avflow import Array, Audio, Features, Stft, node

from .high_band import compute_high_band_gains

MODEL_SAMPLE_RATE = 16000
FRAME_RATE = 50
MODEL_STFT = Stft(2 * MODEL_SAMPLE_RATE // FRAME_RATE, MODEL_SAMPLE_RATE // FRAME_RATE)
# The model's gains apply up to the top of this band. Within it, they guide the gains above it.
GUIDE_BAND_HZ = (4000, 7200)


@node(stage="full_band")
def transfer_gains(
    original: Features,
    mixture: Audio,
    estimate: Audio,
    is_model_input: bool = False,
    *,
    max_gain: Annotated[float, Gt(0)] = 2.0,
    min_high_band_gain: Annotated[float, Interval(ge=0, le=1)] = 0.05,
) -> Features:
    """Applies the model's time-frequency gains to every channel, and denoises the band above them.

    original: (time, channels) samples at the file's sample rate.
    mixture: the model's input, at 16 kHz.
    estimate: the model's output, at 16 kHz.
    is_model_input: whether `original` is `mixture` itself, so that `estimate` needs no conversion.
    max_gain: the limit on the amplitude gain that is transferred to a time-frequency bin.
    min_high_band_gain: the floor on the amplitude gain above 7.2 kHz. At 1, that band is kept.
    """
    if is_model_input:
        return original.with_values(estimate.samples[: len(original), None])

    sample_rate = original.rate
    hop_length = round(sample_rate / FRAME_RATE)
    stft = Stft(2 * hop_length, hop_length)
    has_high_band = sample_rate > MODEL_SAMPLE_RATE
    guide_start_bin, cutoff_bin = (round(hz * stft.size / sample_rate) for hz in GUIDE_BAND_HZ)
    if not has_high_band:
        cutoff_bin = hop_length + 1

    mixture_spectrum = _compute_aligned_spectrum(mixture, original, hop_length)[:, :cutoff_bin]
    estimate_spectrum = _compute_aligned_spectrum(estimate, original, hop_length)[:, :cutoff_bin]
    spectra = np.array([stft.forward(channel) for channel in original.values.T])
    spectra[..., :cutoff_bin] *= _compute_complex_gains(
        mixture_spectrum, estimate_spectrum, max_gain
    )
    if has_high_band:
        high_band_power = np.square(np.abs(spectra[..., cutoff_bin:])).mean(axis=0)
        # The transforms are unnormalized, so a bin's power grows with the square of their size.
        power_scale = (stft.size / MODEL_STFT.size) ** 2
        guide_mixture = power_scale * np.abs(mixture_spectrum[:, guide_start_bin:]) ** 2
        guide_speech = power_scale * np.abs(estimate_spectrum[:, guide_start_bin:]) ** 2
        gains = compute_high_band_gains(high_band_power, guide_mixture, guide_speech)
        spectra[..., cutoff_bin:] *= np.maximum(gains, min_high_band_gain)
        is_muted = ~estimate_spectrum.any(axis=1)
        spectra[:, is_muted] = 0
    channels = np.array([stft.inverse(spectrum, len(original)) for spectrum in spectra])
    return original.with_values(channels.T)


def _compute_aligned_spectrum(audio: Audio, original: Features, hop_length: int) -> Array:
    """Return the STFT of `audio`, with the frame times and bin frequencies of `original`'s."""
    # This differs from 16 kHz only if the original rate is not a multiple of the frame rate.
    sample_rate = round(MODEL_STFT.hop * original.rate / hop_length)
    length = math.ceil(len(original) / hop_length) * MODEL_STFT.hop
    samples = audio.resample(sample_rate).samples[:length]
    return MODEL_STFT.forward(np.pad(samples, (0, length - len(samples))))


def _compute_complex_gains(mixture: Array, estimate: Array, max_gain: float) -> Array:
    """Return `estimate / mixture` with a limited magnitude. It tends to 1 in silent bins."""
    power = np.square(np.abs(mixture))
    floor = 1e-10 * power.mean() + 1e-30
    gains = (estimate * mixture.conj() + floor) / (power + floor)
    return gains / np.maximum(np.abs(gains) / max_gain, 1)
