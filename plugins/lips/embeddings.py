"""A face embedding from texture, shape and brightness, which identifies a person in one video."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from avflow import Array

from ..common.poses import FaceRegion, ImagePyramid

HEAD_REGION = FaceRegion(0.2, 64, 88, 32)
HISTOGRAM_AREAS = {
    "hair": np.s_[6:20, 20:44],
    "brow and eyes": np.s_[20:34, 20:44],
    "chin": np.s_[44:58, 24:40],
    "clothes": np.s_[62:88, 8:56],
    "sides of the head": np.s_[20:58, np.r_[11:18, 46:53]],
}
CHEEK_AREA = np.s_[30:46, 24:40]
NEIGHBOR_OFFSETS = ((0, 2), (2, 0), (0, -2), (-2, 0))


def compute_face_embedding(pyramid: ImagePyramid, pose: Array) -> Array:
    """Return three concatenated unit vectors that describe the head at `pose`."""
    head = pyramid.extract(HEAD_REGION, pose).astype(np.float32)
    log_head = np.log(head + 20)
    descriptors = (
        _describe_texture(head),
        _describe_shape(log_head),
        _describe_brightness(log_head),
    )
    unit_vectors = [normalize_vector(descriptor.ravel()) for descriptor in descriptors]
    return np.concatenate(unit_vectors, dtype=np.float32)


def normalize_vector(vector: Array) -> Array:
    return vector / (np.linalg.norm(vector) + 1e-9)


def _describe_texture(head: Array) -> Array:
    """Return histograms of 4-bit local binary patterns, on a grid over the face."""
    smoothed = cv2.GaussianBlur(head, (0, 0), 0.7)
    # The area that the cells of 9x9 pixels cover.
    rows, columns = slice(12, 57), slice(16, 49)
    patterns = np.zeros(smoothed[rows, columns].shape, np.uint8)
    for bit, offset in enumerate(NEIGHBOR_OFFSETS):
        neighbors = np.roll(smoothed, offset, (0, 1))[rows, columns]
        patterns += (neighbors > 1.01 * smoothed[rows, columns]).astype(np.uint8) << bit
    cells = sliding_window_view(patterns, (9, 9))[::6, ::6].reshape(-1, 81)
    bins = cells + 16 * np.arange(len(cells))[:, None]
    return np.sqrt(np.bincount(bins.ravel(), minlength=16 * len(cells)) / 81) - 0.2


def _describe_shape(log_head: Array) -> Array:
    """Return the band-pass filtered head, symmetrized and downsampled."""
    filtered = cv2.GaussianBlur(log_head, (0, 0), 1) - cv2.GaussianBlur(log_head, (0, 0), 6)
    filtered = filtered[4:60, 10:54]
    return (filtered + filtered[:, ::-1])[::2, :22:2]


def _describe_brightness(log_head: Array) -> Array:
    """Return a soft histogram of each area's brightness, relative to the cheeks."""
    bin_centers = np.median(log_head[CHEEK_AREA]) + np.linspace(-2, 1, 13, dtype=np.float32)
    distances = [log_head[area].reshape(-1, 1) - bin_centers for area in HISTOGRAM_AREAS.values()]
    counts = np.array([np.exp(-12.5 * np.square(distance)).mean(axis=0) for distance in distances])
    histograms = np.sqrt(counts / (counts.sum(axis=1, keepdims=True) + 1e-9))
    return histograms - 0.6 * histograms.mean(axis=0) - 0.08
