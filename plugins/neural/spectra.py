"""The masking networks' STFT and input features."""

from typing import NamedTuple

import numpy as np

from avflow import Array, Stft

from ..common.filters import box_filter
from ..common.post_filtering import RMS_WINDOW_FRAMES

SAMPLE_RATE = 16000
STFT = Stft(640, 320)
BIN_COUNT = STFT.size // 2 + 1
# The lowest bins have most of a voice's energy, and get a complex filter that also corrects phase.
LOW_BIN_COUNT = 64
# That filter's taps, as (frame, bin) offsets.
NEIGHBOR_OFFSETS = ((0, -1), (0, 1), (-1, 0), (1, 0))
NEIGHBOR_COUNT = len(NEIGHBOR_OFFSETS)
LOCAL_FEATURE_COUNT = 1 + 3 * NEIGHBOR_COUNT


class SpectralInputs[T](NamedTuple):
    """A masking network's real-valued inputs, as arrays or tensors, in the ONNX graphs' order.

    Attributes:
        magnitude: (batch, time, BIN_COUNT).
        log_magnitude: The same, compressed.
        relative_level: The smoothed log magnitude minus its moving mean, in the same shape.
        local_features: (batch, time, LOCAL_FEATURE_COUNT, LOW_BIN_COUNT).
        neighbor_real, neighbor_imag: (batch, time, NEIGHBOR_COUNT, LOW_BIN_COUNT).
    """

    magnitude: T
    log_magnitude: T
    relative_level: T
    local_features: T
    neighbor_real: T
    neighbor_imag: T


def compute_spectral_inputs(spectrum: Array) -> SpectralInputs[Array]:
    """Compute the inputs for a complex `spectrum` (batch, time, BIN_COUNT) with a local RMS of 1.

    A neighbor's phase is relative to the center bin's, so no input depends on absolute phase.
    """
    magnitude = np.abs(spectrum)
    log_magnitude = _compress_magnitude(magnitude)
    smoothed_power = np.maximum(box_filter(np.square(magnitude), 3, 3), 0)
    level = 0.25 * np.log(smoothed_power + 4e-6)

    low_magnitude = magnitude[..., None, :LOW_BIN_COUNT]
    low_log_magnitude = log_magnitude[..., None, :LOW_BIN_COUNT]
    inverse_phase = spectrum[..., None, :LOW_BIN_COUNT].conj() / (low_magnitude + 1e-9)
    neighbors = _gather_neighbors(spectrum) * inverse_phase
    neighbor_magnitude = np.abs(neighbors)
    normalized = neighbors * (2 / (neighbor_magnitude + low_magnitude + 1e-6))
    contrast = _compress_magnitude(neighbor_magnitude) - low_log_magnitude
    local_features = [low_log_magnitude, normalized.real, normalized.imag, contrast]
    return SpectralInputs(
        magnitude=magnitude,
        log_magnitude=log_magnitude,
        relative_level=level - box_filter(level, RMS_WINDOW_FRAMES),
        local_features=np.concatenate(local_features, axis=-2),
        neighbor_real=neighbors.real.copy(),
        neighbor_imag=neighbors.imag.copy(),
    )


def _compress_magnitude(magnitude: Array) -> Array:
    return 0.5 * np.log(magnitude + 2e-3) + 0.8


def _gather_neighbors(spectrum: Array) -> Array:
    """Return (batch, time, NEIGHBOR_COUNT, LOW_BIN_COUNT), with the bins contiguous in memory."""
    frame_count = spectrum.shape[1]
    padded = np.pad(spectrum[..., : LOW_BIN_COUNT + 1], ((0, 0), (1, 1), (1, 0)))
    # From one frame to the next, a steady tone at the center of bin k advances by k half cycles.
    phase_advance = ((-1.0) ** np.arange(LOW_BIN_COUNT)).astype(np.float32)
    neighbors = []
    for frame_offset, bin_offset in NEIGHBOR_OFFSETS:
        shifted = padded[:, 1 + frame_offset :, 1 + bin_offset :][:, :frame_count, :LOW_BIN_COUNT]
        neighbors.append(shifted * phase_advance if frame_offset else shifted)
    return np.stack(neighbors, axis=-2)
