"""Spectrogram patches of three frames, which are the atoms and observations of NMF."""

import numpy as np
import scipy

from avflow import Array, Stft

SAMPLE_RATE = 16000
STFT = Stft(512, 256)
FRAME_RATE = SAMPLE_RATE / STFT.hop
BIN_COUNT = STFT.size // 2 + 1
PATCH_FRAME_COUNT = 3
# A band that starts at bin `k` is (k / BAND_SCALE_BINS) ** 2 bins wide, which gives 68 bands.
# Solving on those is three times as fast as on all bins, and scores the same on the dev split.
BAND_SCALE_BINS = 32
# Frames within this distance of speech may contain speech, so they give no noise atoms.
GUARD_FRAME_COUNT = 6
MIN_NOISE_FRAMES = 8


def extract_patches(spectrum: Array) -> Array:
    """Return the magnitudes of each frame and its two neighbors, of shape (time, 3 * bins)."""
    padded = np.pad(np.abs(spectrum), ((1, 1), (0, 0)), "edge")
    frame_count = len(spectrum)
    return np.hstack([padded[lag : lag + frame_count] for lag in range(PATCH_FRAME_COUNT)])


def average_patches(patches: Array) -> Array:
    """Invert `extract_patches`: average the three patches that cover each frame."""
    previous_frames, center_frames, next_frames = np.split(patches, PATCH_FRAME_COUNT, axis=1)
    from_next_patch = np.vstack([previous_frames[1:], center_frames[-1:]])
    from_previous_patch = np.vstack([center_frames[:1], next_frames[:-1]])
    return (from_next_patch + center_frames + from_previous_patch) / PATCH_FRAME_COUNT


def pool_bands(patches: Array) -> Array:
    """Sum the bins of `patches` into bands that widen with frequency: (patches, 3 * bands)."""
    edges = [0]
    while edges[-1] < BIN_COUNT:
        band_width = max(1, int((edges[-1] / BAND_SCALE_BINS) ** 2))
        edges.append(edges[-1] + band_width)
    frame_offsets = BIN_COUNT * np.arange(PATCH_FRAME_COUNT)
    band_starts = (frame_offsets[:, None] + edges[:-1]).ravel()
    return np.add.reduceat(patches, band_starts, axis=1, dtype=np.float32)


def normalize_patches(patches: Array) -> Array:
    """Scale each row of `patches` to unit Euclidean norm."""
    norms = np.linalg.norm(patches, axis=1, keepdims=True)
    return (patches / (norms + 1e-20)).astype(np.float32)


def select_noise_atoms(patches: Array, is_pause: Array, max_atom_count: int) -> Array:
    """Return the mean of the patches in pauses, followed by evenly spaced ones among them.

    If the pauses have too few frames, the patches with the lowest magnitude are used instead.
    """
    magnitudes = patches.sum(axis=1)
    is_noise = scipy.ndimage.binary_erosion(is_pause, iterations=GUARD_FRAME_COUNT, border_value=1)
    noise_indices = np.flatnonzero(is_noise & (magnitudes > 0))
    if len(noise_indices) < MIN_NOISE_FRAMES:
        order = np.argsort(np.where(magnitudes > 0, magnitudes, np.inf))
        noise_indices = order[: max(MIN_NOISE_FRAMES, len(patches) // 10)]
    noise_patches = patches[noise_indices]
    sample_count = min(max_atom_count - 1, len(noise_patches))
    sampled_rows = np.linspace(0, len(noise_patches) - 1, sample_count).astype(int)
    atoms = np.vstack([noise_patches.mean(axis=0), noise_patches[sampled_rows]])
    return normalize_patches(atoms + 1e-12)
