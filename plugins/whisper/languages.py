"""Detect the language of each utterance in one of Whisper's windows."""

from itertools import pairwise
from typing import Any

import numpy as np

from avflow import Array

from ..common.attribution import find_best_labels
from .segmentation import Utterance

ENCODER_FRAME_RATE = 50
# Shorter utterances take the language of their neighbors.
MIN_DETECTION_SECONDS = 1.0
# An utterance's scores are log probabilities, weighted by its duration in seconds.
LANGUAGE_CHANGE_PENALTY = 4.0
SPEAKER_CHANGE_PENALTY = 2.0
PAUSE_DISCOUNT_PER_SECOND = 2.0
MIN_PROBABILITY = 0.02


def compute_language_probabilities(model: Any, encoding: Any) -> dict[str, float]:
    """Return the probability of each language code, given the encoder's output."""
    (results,) = model.model.detect_language(encoding)
    return {token[2:-2]: probability for token, probability in results}


def group_by_language(
    model: Any, encoding: Any, utterances: list[Utterance], window_probabilities: dict[str, float]
) -> list[list[Utterance]]:
    """Group the utterances of an encoded window by their most probable language.

    The decoder attends to one utterance's frames of `encoding` at a time, which costs a tenth of
    encoding it again. This is less accurate, so the caller must confirm each group's language.
    """
    import ctranslate2

    if len(utterances) == 1:
        return [utterances]
    frames = np.array(encoding.to_device(ctranslate2.Device.cpu))
    codes = list(window_probabilities)
    scores = np.zeros((len(utterances), len(codes)))
    offsets = np.cumsum([0, *(utterance.audio.duration for utterance in utterances)])
    boundaries = np.round(offsets * ENCODER_FRAME_RATE).astype(int)
    for index, utterance in enumerate(utterances):
        duration = utterance.end - utterance.start
        if duration < MIN_DETECTION_SECONDS:
            continue
        excerpt = np.ascontiguousarray(frames[:, boundaries[index] : boundaries[index + 1]])
        storage = ctranslate2.StorageView.from_array(excerpt)
        probabilities = compute_language_probabilities(model, storage)
        scores[index] = duration * _compute_scores([probabilities[code] for code in codes])
    # The window's own language wins a tie.
    scores += 0.1 * _compute_scores(list(window_probabilities.values()))

    penalties = []
    for previous, utterance in pairwise(utterances):
        pause_discount = PAUSE_DISCOUNT_PER_SECOND * (utterance.start - previous.end)
        penalty = max(SPEAKER_CHANGE_PENALTY, LANGUAGE_CHANGE_PENALTY - pause_discount)
        if previous.speaker != utterance.speaker:
            penalty = SPEAKER_CHANGE_PENALTY
        penalties.append(penalty)
    groups: dict[int, list[Utterance]] = {}
    for utterance, label in zip(utterances, find_best_labels(scores, penalties), strict=True):
        groups.setdefault(label, []).append(utterance)
    return list(groups.values())


def _compute_scores(probabilities: list[float]) -> Array:
    return np.log(np.array(probabilities) + MIN_PROBABILITY)
