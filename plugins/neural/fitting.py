"""Training data sampling and weight post-processing for the trainable nodes, without PyTorch."""

from collections.abc import Sequence

import numpy as np

from avflow import Array, Audio, Seconds

from .spectra import SAMPLE_RATE

Weights = dict[str, Array]

MIN_TRAINING_SECONDS = 5
MIN_RECORDING_SECONDS = 0.5
# The audio of each collection that training keeps in memory. A larger one is sampled.
MAX_COLLECTION_SECONDS = 2 * 3600
# With less audio of one speaker, fine-tuning overfits, and only part of its update is kept.
FULL_UPDATE_SECONDS = 1800


def sample_recordings(
    rng: np.random.Generator, recordings: Sequence[Audio] | None
) -> list[tuple[int, Array]]:
    """Return the indices and 16 kHz samples of non-silent recordings, in random order."""
    if not recordings:
        return []
    selected = []
    total_seconds = 0.0
    for index in rng.permutation(len(recordings)).tolist():
        audio = recordings[index].resample(SAMPLE_RATE)
        if audio.duration >= MIN_RECORDING_SECONDS and audio.samples.any():
            selected.append((index, audio.samples))
            total_seconds += audio.duration
        if total_seconds > MAX_COLLECTION_SECONDS:
            break
    return selected


def interpolate_weights(trained: Weights, initial: Weights, duration: Seconds) -> Weights:
    """Move `trained` back towards `initial`, the more so the less audio it was fine-tuned on."""
    fraction = min(1, duration / FULL_UPDATE_SECONDS) ** 0.25
    return {
        name: fraction * weight + (1 - fraction) * initial.get(name, weight)
        for name, weight in trained.items()
    }


def convert_to_float16(weights: Weights) -> Weights:
    """Return `weights` in half precision, which halves a model file and changes no score."""
    return {name: weight.astype(np.float16) for name, weight in weights.items()}
