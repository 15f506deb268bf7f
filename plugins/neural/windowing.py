"""Separate a recording of any length in overlapping windows, and keep its sources in one order."""

from collections.abc import Callable, Iterator

import numpy as np

from avflow import Array

from .spectra import SAMPLE_RATE

WINDOW_LENGTH = 8 * SAMPLE_RATE
OVERLAP_LENGTH = SAMPLE_RATE
SWAP_FRAME_RATE = 5
# Log odds for an order of the sources: at full agreement of the waveforms in the overlap, and
# for each unit by which it raises the similarity of the speaker embeddings.
WAVEFORM_WEIGHT, EMBEDDING_WEIGHT = 10.0, 10.0
# The cosine similarity at which two embeddings are as likely to be of one speaker as of two.
NEUTRAL_SIMILARITY = 0.45
# A source whose power is this fraction of the window's counts as half active.
HALF_ACTIVE_POWER = 0.01

# Maps a window's samples to its (2, samples) sources and their (2, size) speaker embeddings.
type WindowSeparator = Callable[[Array], tuple[Array, Array]]


def split_into_windows(
    length: int, window_length: int, overlap_length: int, hop_length: int
) -> Iterator[tuple[slice, Array]]:
    """Yield overlapping windows of about `window_length` samples, with weights that sum to 1.

    Neighbors start half of the STFT's `hop_length` apart, so that their errors partly cancel.
    """
    window_count = max(1, round((length - overlap_length) / (window_length - overlap_length)))
    step = (length - overlap_length) // window_count // hop_length * hop_length + hop_length // 2
    positions = (np.arange(overlap_length, dtype=np.float32) + 0.5) / overlap_length
    fade_in = np.sin(np.pi / 2 * positions) ** 2
    for index in range(window_count):
        is_last = index == window_count - 1
        start = index * step
        end = length if is_last else start + step + overlap_length
        weights = np.ones(end - start, np.float32)
        if index:
            weights[:overlap_length] *= fade_in
        if not is_last:
            weights[-overlap_length:] *= 1 - fade_in
        yield slice(start, end), weights


class SourceTracker:
    """Chooses the order of each window's sources that continues the earlier windows.

    Speech in the overlap decides by its waveform. After a pause, the speaker embeddings decide.
    """

    def __init__(self) -> None:
        self._previous: Array | None = None
        self._embeddings: Array = np.zeros((2, 1))

    def align(self, sources: Array, embeddings: Array, mixture: Array) -> tuple[Array, float]:
        """Return the sources in the chosen order, and the probability that it is wrong."""
        powers = np.square(sources).mean(axis=1, keepdims=True)
        mixture_power = float(np.square(mixture).mean()) + 1e-20
        activity = powers / (powers + HALF_ACTIVE_POWER * mixture_power)
        log_odds = np.inf
        if self._previous is not None:
            log_odds = WAVEFORM_WEIGHT * self._compare_overlap(self._previous, sources)
            log_odds += EMBEDDING_WEIGHT * self._compare_embeddings(embeddings, activity)
        if log_odds < 0:
            sources, embeddings, activity = sources[::-1], embeddings[::-1], activity[::-1]
        self._previous = sources
        self._embeddings = self._embeddings + 0.6 * activity * (embeddings - self._embeddings)
        return sources, float(1 / (1 + np.exp(min(abs(log_odds), 50))))

    @staticmethod
    def _compare_overlap(previous: Array, sources: Array) -> float:
        """Return from -1 for swapped sources, through 0 for silence, to 1 for the same order."""
        before = previous[0, -OVERLAP_LENGTH:] - previous[1, -OVERLAP_LENGTH:]
        after = sources[0, :OVERLAP_LENGTH] - sources[1, :OVERLAP_LENGTH]
        speech_power = max(np.square(previous).mean(), np.square(sources).mean())
        power = np.mean(before**2 + after**2) / 2
        return float(np.mean(before * after) / (power + 0.1 * speech_power + 1e-20))

    def _compare_embeddings(self, embeddings: Array, activity: Array) -> float:
        """Return how much more similar the speakers are in the same order than swapped."""
        confidence = np.linalg.norm(self._embeddings, axis=1, keepdims=True)
        similarity = (self._embeddings[:, None] * embeddings).sum(axis=2)
        scores = (similarity - NEUTRAL_SIMILARITY * confidence) * activity.T
        return float(np.trace(scores) - np.trace(scores[::-1]))


def separate_in_windows(
    separate_window: WindowSeparator, mixture: Array, hop_length: int
) -> tuple[Array, Array]:
    """Separate 16 kHz samples.

    Returns:
        The (2, samples) sources, and the probability that they swap in each frame of
        `SWAP_FRAME_RATE`.
    """
    sources = np.zeros((2, len(mixture)), np.float32)
    swaps = np.zeros(max(1, round(len(mixture) / SAMPLE_RATE * SWAP_FRAME_RATE)), np.float32)
    tracker = SourceTracker()
    for span, weights in split_into_windows(
        len(mixture), WINDOW_LENGTH, OVERLAP_LENGTH, hop_length
    ):
        if not mixture[span].any():
            continue
        aligned, swap_probability = tracker.align(*separate_window(mixture[span]), mixture[span])
        sources[:, span] += weights * aligned
        if span.start:
            overlap_center = span.start + OVERLAP_LENGTH // 2
            swaps[overlap_center * SWAP_FRAME_RATE // SAMPLE_RATE] = swap_probability
    return sources, swaps
