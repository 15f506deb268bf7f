"""Enhance the band above a model's input, guided by the top of the band that it processed.

All arrays are (frames, bins) powers of an STFT with 25 Hz bins at 50 frames a second.
"""

import numpy as np

from avflow import Array

# A bin's stationary noise is this quantile of its smoothed power, which is 0.65 of the mean.
NOISE_QUANTILE, NOISE_QUANTILE_BIAS = 0.2, 0.65
# In this band, speech is frication some thousands of hertz wide.
SMOOTHING_FRAMES, SMOOTHING_BINS = 3, 25
# Between these ratios to the noise, a bin goes from a fluctuation of the noise to speech.
GATE_RATIOS = (1.5, 2.2)
# In a fricative, the speech's power per bin is at most this multiple of that in the guide band's
# top bins. The multiple falls with this exponent of the guide's power, as in a vowel or a pause.
GUIDE_TOP_BIN_COUNT, MAX_SPEECH_RATIO, SPEECH_RATIO_EXPONENT = 48, 40.0, 0.4
FRICATIVE_QUANTILE, MIN_FRICATIVE_FRACTION = 0.92, 0.03
# A burst is assumed to last this long, and is subtracted with this factor.
BURST_FRAME_COUNT, BURST_OVERSUBTRACTION = 11, 2.0


def smooth(power: Array, frame_count: int, bin_count: int) -> Array:
    """Return the moving average of `power` over `frame_count` frames and `bin_count` bins."""
    import cv2

    return np.maximum(cv2.blur(power.astype(float), (bin_count, frame_count)), 0)


def estimate_stationary_noise(power: Array) -> Array:
    """Return each bin's stationary noise power. Frames of digital silence are ignored."""
    frames = smooth(power, 7, 1)[power.any(axis=1)][::3]
    if not len(frames):
        return power[0]
    return np.quantile(frames, NOISE_QUANTILE, axis=0) / NOISE_QUANTILE_BIAS


def compute_retained_fraction(guide_mixture: Array, guide_speech: Array) -> Array:
    """Return (frames, 1): how much of the guide band's non-stationary power the model kept."""
    total = smooth(guide_mixture.sum(axis=1, keepdims=True), SMOOTHING_FRAMES, 1)
    speech = smooth(guide_speech.sum(axis=1, keepdims=True), SMOOTHING_FRAMES, 1)
    stationary = estimate_stationary_noise(guide_mixture).sum()
    non_stationary = np.maximum(total - stationary, 0.15 * total)
    # A model also removes some speech, which is no reason to remove it here.
    return np.minimum(2 * speech / (non_stationary + 1e-30), 1)


def compute_non_stationary_fraction(power: Array) -> Array:
    """Return the fraction of each bin's power that is not stationary noise."""
    per_bin = estimate_stationary_noise(power)
    # Hiss is measured better over many bins. A tone stands far above them.
    log_offset = 70
    log_noise = np.log(per_bin[None] + 1e-30) + log_offset
    broadband = np.exp(smooth(log_noise, 1, SMOOTHING_BINS)[0] - log_offset)
    is_tone = per_bin > 4 * broadband
    noise = np.where(is_tone, per_bin, np.maximum(broadband, per_bin / 2)) + 1e-30
    ratio = smooth(power / noise, SMOOTHING_FRAMES, SMOOTHING_BINS) + 1e-30
    narrow_ratio = smooth(power / noise, SMOOTHING_FRAMES, 1) + 1e-30
    ratio[:, is_tone] = np.minimum(ratio, narrow_ratio)[:, is_tone]
    return np.maximum(1 - 1 / ratio, 0) * np.interp(ratio, GATE_RATIOS, (0, 1))


def compute_burst_gains(power: Array, guide_speech: Array) -> Array:
    """Return gains that remove what the speech in the guide band is too faint to explain.

    This catches bursts that lie wholly above the model's input, such as keys or a hi-hat.
    """
    import cv2

    level = smooth(power, SMOOTHING_FRAMES, SMOOTHING_BINS) + 1e-30
    guide = guide_speech[:, -GUIDE_TOP_BIN_COUNT:].mean(axis=1, keepdims=True)
    guide = smooth(guide, SMOOTHING_FRAMES, 1) + 1e-30
    fricative_power = guide[guide >= np.quantile(guide, FRICATIVE_QUANTILE)].mean() / 3
    ratio = MAX_SPEECH_RATIO * np.minimum(guide / fricative_power, 1) ** SPEECH_RATIO_EXPONENT
    # A bright "s" can exceed any multiple, so only the other frames give evidence of a burst.
    is_fricative = guide > MIN_FRICATIVE_FRACTION * fricative_power
    excess = np.maximum(level - ratio * guide, 0) * ~is_fricative
    # A burst that is certain in some frames continues under the fricatives beside them.
    burst = cv2.dilate(excess, np.ones((BURST_FRAME_COUNT, 1), np.uint8))
    return np.maximum(1 - BURST_OVERSUBTRACTION * burst / level, 0)


def compute_high_band_gains(power: Array, guide_mixture: Array, guide_speech: Array) -> Array:
    """Return amplitude gains for `power`, from the model's input and output in the guide band."""
    speech_fraction = compute_non_stationary_fraction(power)
    speech_fraction *= compute_retained_fraction(guide_mixture, guide_speech)
    burst_gains = compute_burst_gains(power * speech_fraction, guide_speech)
    return np.sqrt(speech_fraction) * burst_gains
