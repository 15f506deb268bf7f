"""The gammatone filterbank."""

from typing import Annotated

import numpy as np
from annotated_types import Interval

from avflow import Array

from .compiled import compiled
from .frames import HOP_LENGTH, SAMPLE_RATE

MIN_FREQUENCY_HZ = 50.0
MAX_FREQUENCY_HZ = 7500.0
FILTER_ORDER = 4
SMOOTHING_SECONDS = 0.008
# Above this frequency, auditory nerve firing follows a channel's envelope instead of its waveform.
PHASE_LOCKING_LIMIT_HZ = 1000.0
# Glasberg and Moore's equivalent rectangular bandwidth is 24.7 * (1 + ERB_SLOPE * frequency) Hz.
ERB_SLOPE = 0.00437
ChannelCount = Annotated[int, Interval(ge=4, le=64)]


def compute_center_frequencies(channel_count: int) -> Array:
    """Return frequencies in Hz that are equally spaced on the ERB-rate scale."""
    lowest, highest = 1 + ERB_SLOPE * MIN_FREQUENCY_HZ, 1 + ERB_SLOPE * MAX_FREQUENCY_HZ
    return (np.geomspace(lowest, highest, channel_count) - 1) / ERB_SLOPE


def compute_bandwidths(frequencies_hz: Array) -> Array:
    """Return the bandwidth parameter, in Hz, of a gammatone filter at each center frequency."""
    return 1.019 * 24.7 * (1 + ERB_SLOPE * frequencies_hz)


@compiled(fastmath=True)
def _run_filters(
    samples: Array, poles: Array, gains: Array, locked_count: int, hop_length: int, firing: bool
) -> tuple[Array, Array]:
    """Run a cascade of complex one-pole filters. The direct form is unstable at low frequencies."""
    channel_count = len(poles)
    cos, sin = poles.real.astype(np.float32), poles.imag.astype(np.float32)
    # Row 0 is the input, and each later row is the output of one stage.
    real = np.zeros((FILTER_ORDER + 1, channel_count), np.float32)
    imag = np.zeros((FILTER_ORDER + 1, channel_count), np.float32)
    magnitudes = np.zeros(channel_count, np.float32)
    smoothed = np.zeros(channel_count, np.float32)
    envelopes = np.empty((len(samples) // hop_length, channel_count), np.float32)
    firing_rates = np.empty((len(samples) // 2 * firing, channel_count), np.float32)
    smoothing_factor = np.float32(-np.expm1(-1 / (SMOOTHING_SECONDS * SAMPLE_RATE)))
    for index in range(len(samples)):
        # The offset prevents denormal numbers, which are slow, in digital silence.
        sample = samples[index] + np.float32(1e-9)
        for channel in range(channel_count):
            real[0, channel] = sample * gains[channel]
        for stage in range(1, FILTER_ORDER + 1):
            x, y = real[stage], imag[stage]
            input_x, input_y = real[stage - 1], imag[stage - 1]
            for channel in range(channel_count):
                x[channel], y[channel] = (
                    cos[channel] * x[channel] - sin[channel] * y[channel] + input_x[channel],
                    sin[channel] * x[channel] + cos[channel] * y[channel] + input_y[channel],
                )
        for channel in range(channel_count):
            output_x, output_y = real[FILTER_ORDER, channel], imag[FILTER_ORDER, channel]
            magnitudes[channel] = np.sqrt(output_x * output_x + output_y * output_y)
            smoothed[channel] += smoothing_factor * (magnitudes[channel] - smoothed[channel])
        if index % hop_length == hop_length - 1:
            envelopes[index // hop_length] = smoothed
        if firing and index % 2:
            for channel in range(channel_count):
                rectified = max(real[FILTER_ORDER, channel], np.float32(0))
                is_locked = channel < locked_count
                firing_rates[index // 2, channel] = rectified if is_locked else magnitudes[channel]
    return envelopes, firing_rates


def apply_filterbank(
    samples: Array, channel_count: int, *, firing: bool = False
) -> tuple[Array, Array]:
    """Filter `samples` at 16 kHz into `channel_count` channels.

    Returns:
        The smoothed envelopes (frames, channels) at the end of each 10 ms frame, and the simulated
        firing rates (samples / 2, channels) at 8 kHz. Those have no rows unless `firing` is true.
    """
    frequencies_hz = compute_center_frequencies(channel_count)
    bandwidths_hz = compute_bandwidths(frequencies_hz)
    poles = np.exp(2 * np.pi * (1j * frequencies_hz - bandwidths_hz) / SAMPLE_RATE)
    gains = (2 * (1 - np.abs(poles)) ** FILTER_ORDER).astype(np.float32)
    locked_count = int(np.sum(frequencies_hz < PHASE_LOCKING_LIMIT_HZ))
    return _run_filters(samples, poles, gains, locked_count, HOP_LENGTH, firing)
