"""The correlogram: the short-time autocorrelation of each auditory channel."""

import numpy as np

from avflow import Array, Audio, Features, node

from ..common.compiled import compiled
from ..common.frames import FRAME_RATE, HOP_LENGTH, normalize_level
from ..common.gammatone import ChannelCount, apply_filterbank

# The sample rate of the filterbank's firing rates, in Hz. One lag is one of its samples.
LAG_RATE = 8000
MIN_F0_HZ = 60
MAX_F0_HZ = 400
MIN_LAG = LAG_RATE // MAX_F0_HZ
MAX_LAG = LAG_RATE // MIN_F0_HZ
LAG_COUNT = MAX_LAG + 4
MAX_DURATION_SECONDS = 120.0
# The inner loop takes this many samples of every channel at once, so that it is vectorized.
UNROLL = 8


@compiled(fastmath=True)
def _remove_running_mean(firing_rates: Array, padding: int) -> tuple[Array, Array]:
    """Return the high-pass filtered signals with `padding` zeros at each end, and their energy.

    Without its running mean, the envelope of noise is uncorrelated at every lag. Row `n` of the
    energy is the sum of squares before sample `n`.
    """
    sample_count, channel_count = firing_rates.shape
    signals = np.zeros((sample_count + 2 * padding, channel_count), np.float32)
    cumulative_energy = np.zeros((len(signals) + 1, channel_count))
    means = np.zeros(channel_count, np.float32)
    for index in range(len(signals)):
        for channel in range(channel_count):
            if padding <= index < padding + sample_count:
                rate = firing_rates[index - padding, channel]
                means[channel] += np.float32(0.04) * (rate - means[channel])
                signals[index, channel] = rate - means[channel] + np.float32(1e-12)
            energy = signals[index, channel] * signals[index, channel]
            cumulative_energy[index + 1, channel] = cumulative_energy[index, channel] + energy
    return signals, cumulative_energy


@compiled(fastmath=True)
def _compute_autocorrelations(firing_rates: Array, hop_length: int) -> Array:
    """Return normalized autocorrelations (time, lags, channels), over windows of three hops."""
    frame_count = len(firing_rates) // hop_length
    channel_count = firing_rates.shape[1]
    padding = hop_length + LAG_COUNT
    signals, cumulative_energy = _remove_running_mean(firing_rates, padding)
    interleaved = signals.ravel()
    # A ring buffer with the sums of lagged products over each of the last three hops.
    hop_sums = np.zeros((3, LAG_COUNT, channel_count), np.float32)
    partial_sums = np.empty(UNROLL * channel_count, np.float32)
    correlations = np.empty((frame_count, LAG_COUNT, channel_count), np.float32)
    for hop in range(-1, frame_count + 1):
        for lag in range(LAG_COUNT):
            # Each factor is shifted by half the lag, so that all lags are centered on one time.
            hop_start = padding + hop * hop_length - lag // 2
            partial_sums[:] = 0
            for index in range(hop_start, hop_start + hop_length, UNROLL):
                lagged_index = index + lag
                early = interleaved[index * channel_count : (index + UNROLL) * channel_count]
                late = interleaved[
                    lagged_index * channel_count : (lagged_index + UNROLL) * channel_count
                ]
                for element in range(len(partial_sums)):
                    partial_sums[element] += early[element] * late[element]
            sums = hop_sums[hop % 3, lag]
            sums[:] = 0
            for offset in range(UNROLL):
                for channel in range(channel_count):
                    sums[channel] += partial_sums[offset * channel_count + channel]
            if hop <= 0:
                continue
            start, end = hop_start - 2 * hop_length, hop_start + hop_length
            for channel in range(channel_count):
                early_energy = cumulative_energy[end, channel] - cumulative_energy[start, channel]
                late_energy = (
                    cumulative_energy[end + lag, channel] - cumulative_energy[start + lag, channel]
                )
                energy_product = np.float32(early_energy) * np.float32(late_energy)
                total = (
                    hop_sums[0, lag, channel]
                    + hop_sums[1, lag, channel]
                    + hop_sums[2, lag, channel]
                )
                norm = np.sqrt(energy_product + np.float32(1e-16))
                correlations[hop - 1, lag, channel] = total / norm
    return correlations


def analyze_periodicity(audio: Audio, channel_count: int) -> tuple[Array, Array]:
    """Return the envelopes (time, channels) and the correlogram (time, lags, channels)."""
    envelopes, firing_rates = apply_filterbank(normalize_level(audio), channel_count, firing=True)
    return envelopes, _compute_autocorrelations(firing_rates, HOP_LENGTH // 2)


@node(longest=MAX_DURATION_SECONDS)
def correlogram(audio: Audio, *, channels: ChannelCount = 32) -> Features:
    """Compute normalized autocorrelations (time, lags, channels) over 30 ms windows.

    Args:
        audio: The signal. One lag is 1/8000 s, whatever its sample rate.
        channels: The number of gammatone filters.
    """
    _, correlations = analyze_periodicity(audio, channels)
    return Features(correlations, FRAME_RATE, audio.start)
