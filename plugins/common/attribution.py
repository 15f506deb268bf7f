"""Assign a speaker, or another label, to each item of a sequence."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from avflow import Array, Audio, Segment

SENTENCE_ENDINGS = tuple(".?!\u3002\uff1f\uff01")
MIN_TURN_PAUSE_SECONDS = 0.3
# A word's score for a speaker is the seconds of it that the speaker's track explains. Within a
# sentence, a change of speaker must explain this much more.
SPEAKER_CHANGE_PENALTY_SECONDS = 0.4
BOUNDARY_CHANGE_PENALTY_SECONDS = 0.02
# A word's audio may continue for this long after its recognized end.
WORD_PADDING_SECONDS = 0.05


def find_best_labels(scores: Array, change_penalties: Sequence[float]) -> list[int]:
    """Return the labels that maximize `scores` (items, labels), by the Viterbi algorithm.

    `change_penalties[i]` is subtracted if item `i + 1` has another label than item `i`.
    """
    if not len(scores):
        return []
    totals = scores[0]
    backpointers = []
    for item_scores, penalty in zip(scores[1:], change_penalties, strict=True):
        changed_total = totals.max() - penalty
        is_unchanged = totals >= changed_total
        backpointers.append(np.where(is_unchanged, np.arange(len(totals)), totals.argmax()))
        totals = np.maximum(totals, changed_total) + item_scores
    labels = [int(totals.argmax())]
    for previous_labels in reversed(backpointers):
        labels.append(int(previous_labels[labels[-1]]))
    return labels[::-1]


def compute_energy(audio: Audio, start: float, end: float) -> float:
    return float(np.square(audio.slice(start, end).samples).sum())


def attribute_words(words: Sequence[Segment], tracks: dict[int | None, Audio]) -> list[int | None]:
    """Return, for each word, the key of the track that holds it, or None if all are silent."""
    speakers = list(dict.fromkeys([None, *tracks]))
    scores = np.zeros((len(words), len(speakers)))
    for word_index, word in enumerate(words):
        end = word.end + WORD_PADDING_SECONDS
        energies = np.zeros(len(speakers))
        for speaker, track in tracks.items():
            energies[speakers.index(speaker)] = compute_energy(track, word.start, end)
        if not energies.any():
            energies[0] = 1
        scores[word_index] = energies / energies.sum() * (end - word.start)
    penalties = []
    for previous, word in pairwise(words):
        is_pause = word.start - previous.end >= MIN_TURN_PAUSE_SECONDS
        if is_pause or previous.label.endswith(SENTENCE_ENDINGS):
            penalties.append(BOUNDARY_CHANGE_PENALTY_SECONDS)
        else:
            penalties.append(SPEAKER_CHANGE_PENALTY_SECONDS)
    return [speakers[index] for index in find_best_labels(scores, penalties)]
