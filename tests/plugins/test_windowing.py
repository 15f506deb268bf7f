"""Windowed separation, with a stand-in network that splits by frequency in a random order."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avflow_plugins.neural import windowing

SAMPLE_RATE = 16000
TIME = np.arange(60 * SAMPLE_RATE) / SAMPLE_RATE
LOW, HIGH = (np.sin(2 * np.pi * frequency * TIME).astype("f4") for frequency in (200, 1000))


def split_by_frequency(mixture):
    is_low = np.fft.rfftfreq(len(mixture), 1 / SAMPLE_RATE) < 600
    low = np.fft.irfft(np.fft.rfft(mixture) * is_low, len(mixture))
    return np.array([low, mixture - low], "f4")


def separate(mixture, embeddings):
    rng = np.random.default_rng(0)

    def separate_window(window):
        order = rng.permutation(2)
        return split_by_frequency(window)[order], embeddings[order]

    return windowing.separate_in_windows(separate_window, mixture, 320)


def compute_error(sources, references):
    return min(np.std(sources - references), np.std(sources[::-1] - references))


def silence_overlaps(samples):
    """Return `samples` with a pause around every overlap of two windows."""
    gate = np.ones(len(samples))
    windows = windowing.split_into_windows(
        len(samples), windowing.WINDOW_LENGTH, windowing.OVERLAP_LENGTH, 320
    )
    for span, _ in list(windows)[1:]:
        gate[span.start - 4000 : span.start + windowing.OVERLAP_LENGTH + 4000] = 0
    return samples * gate.astype("f4")


@given(st.integers(1, 60 * SAMPLE_RATE), st.sampled_from([(80000, 32000), (128000, 16000)]))
def test_window_weights_sum_to_one(length, lengths):
    total = np.zeros(length)
    for span, weights in windowing.split_into_windows(length, *lengths, 320):
        total[span] += weights
    assert np.allclose(total, 1, atol=1e-5)


def test_overlap_keeps_source_order_without_embeddings():
    sources, swaps = separate(LOW + HIGH, np.zeros((2, 2)))
    assert compute_error(sources, np.array([LOW, HIGH])) < 0.02
    assert swaps.max() < 0.01


def test_embeddings_keep_source_order_through_pauses():
    references = np.array([silence_overlaps(LOW), silence_overlaps(HIGH)])
    sources, swaps = separate(references.sum(axis=0), np.eye(2))
    assert compute_error(sources, references) < 0.02
    assert swaps.max() < 0.01


def test_order_after_pause_is_reported_as_unknown_without_embeddings():
    _, swaps = separate(silence_overlaps(LOW + HIGH), np.zeros((2, 2)))
    assert swaps.max() == pytest.approx(0.5, abs=0.02)


def test_speaker_returns_to_same_source_after_long_absence():
    is_absent = (TIME > 10) & (TIME < 45)
    references = np.array([LOW * ~is_absent, HIGH * ((TIME > 12) & (TIME < 30))])
    sources, _ = separate(references.sum(axis=0), np.eye(2))
    assert compute_error(sources, references) < 0.02
