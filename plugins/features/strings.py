"""String-kernel feature maps: n-gram counts of each point's vector-quantized descriptors."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Interval

from avflow import Array, Features, Labels, Many, Video, node

from .histograms import HOG_SIZE, compute_descriptors

MAX_TRAINING_FRAMES = 10_000
NGRAM_ORDERS = (1, 2)


def compute_ngram_map(symbols: Array, alphabet_size: int, order: int, window: int) -> Array:
    """Count the n-grams in a window at each frame, and scale the counts to unit norm.

    Args:
        symbols: (time,): integers below `alphabet_size`. Both ends are repeated as padding.
        alphabet_size: The number of distinct symbols.
        order: The length of an n-gram.
        window: The window's length in frames. At frame `t` it starts at `t - (window - 1) // 2`.

    Returns:
        (time, alphabet_size ** order).
    """
    padded = np.pad(symbols, ((window - 1) // 2, window // 2), "edge")
    ngram_count = len(padded) - order + 1
    ngram_ids = sum(padded[lag : lag + ngram_count] * alphabet_size**lag for lag in range(order))
    one_hot = np.zeros((ngram_count + 1, alphabet_size**order), np.float32)
    one_hot[np.arange(1, ngram_count + 1), ngram_ids] = 1
    prefix_counts = one_hot.cumsum(axis=0)
    counts = prefix_counts[window - order + 1 :] - prefix_counts[: len(symbols)]
    return counts / np.linalg.norm(counts, axis=1, keepdims=True)


def _split_streams(descriptors: Array) -> list[Array]:
    """Split `descriptors` (time, points, 162) into each point's HOG and HOF, each (time, size)."""
    streams = []
    for point_descriptors in descriptors.swapaxes(0, 1):
        streams += np.split(point_descriptors, [HOG_SIZE], axis=1)
    return streams


def _compute_kernel_maps(descriptors: Array, codebooks: list[Array], window: int) -> list[Array]:
    """Return an n-gram map for each stream and each of `NGRAM_ORDERS`."""
    kernel_maps = []
    for stream, codebook in zip(_split_streams(descriptors), codebooks, strict=True):
        # Squared distances, without the term that is the same for every codeword.
        distances = np.square(codebook).sum(axis=1) - 2 * stream @ codebook.T
        symbols = distances.argmin(axis=1)
        for order in NGRAM_ORDERS:
            kernel_maps.append(compute_ngram_map(symbols, len(codebook), order, window))
    return kernel_maps


@node(stage="features", context=2)
@dataclass(frozen=True)
class string_kernel:
    """Compute a feature map whose dot products are a weighted sum of string kernels."""

    codebooks: list[Array]
    """The codewords (letters, size) of each stream."""
    weights: Array
    """(kernels,): weights that sum to 1."""
    window: int

    @classmethod
    def fit(
        cls,
        mouth: Many[Video],
        points: Many[Features],
        labels: Many[Labels],
        *,
        rng: np.random.Generator,
        letters: Annotated[int, Interval(ge=2, le=32)] = 8,
        window: Annotated[int, Ge(2)] = 3,
    ) -> string_kernel:
        """Learn k-means codebooks, and weight each kernel by its alignment with the labels.

        Args:
            mouth: Each utterance's grayscale mouth crops.
            points: Each utterance's tracked points (time, points, 2), in pixels.
            labels: Each utterance's reference labels.
            letters: The size of each codebook.
            window: The length of a string, in frames. The paper's attributes have 2.
        """
        from sklearn.cluster import KMeans

        clip_descriptors = []
        frame_labels: list[str] = []
        for index in rng.permutation(len(mouth)).tolist():
            video = mouth[index]
            clip_descriptors.append(compute_descriptors(video, points[index]))
            frame_labels.extend(labels[index].at(video.times))
            if len(frame_labels) > MAX_TRAINING_FRAMES:
                break
        seed = int(rng.integers(2**31))
        codebooks = [
            KMeans(letters, n_init=1, random_state=seed).fit(stream).cluster_centers_
            for stream in _split_streams(np.concatenate(clip_descriptors))
        ]

        one_hot = (np.array(frame_labels)[:, None] == np.unique(frame_labels)).astype(np.float32)
        maps_by_clip = [_compute_kernel_maps(clip, codebooks, window) for clip in clip_descriptors]
        maps_by_kernel = zip(*maps_by_clip, strict=True)
        alignments = np.array(
            [_measure_kernel_alignment(np.concatenate(maps), one_hot) for maps in maps_by_kernel]
        )
        return cls(codebooks, alignments / (alignments.sum() + 1e-12), window)

    def __call__(self, mouth: Video, points: Features) -> Features:
        descriptors = compute_descriptors(mouth, points)
        kernel_maps = _compute_kernel_maps(descriptors, self.codebooks, self.window)
        weighted_maps = [
            np.sqrt(weight) * kernel_map
            for weight, kernel_map in zip(self.weights, kernel_maps, strict=True)
        ]
        return Features(np.hstack(weighted_maps).astype(np.float16), mouth.rate, mouth.start)


def _measure_kernel_alignment(kernel_map: Array, one_hot_labels: Array) -> float:
    """Return the centered kernel-target alignment, up to a factor that depends on the labels."""
    centered = kernel_map - kernel_map.mean(axis=0)
    inner_product = np.square(centered.T @ one_hot_labels).sum()
    return float(inner_product / (np.linalg.norm(centered.T @ centered) + 1e-9))
