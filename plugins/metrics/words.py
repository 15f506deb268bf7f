"""Metrics for recognized words."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

from rapidfuzz.distance import Levenshtein

from avflow import Labels, Ratio, node, note

from ..common.words import GRID_SENTENCE, KEYWORD_POSITIONS, Position, normalize_text


class WordAccuracy(TypedDict):
    word_errors: float
    character_errors: float
    keywords: NotRequired[float]


@node(
    stage="metric",
    better={"word_errors": "lower", "character_errors": "lower", "keywords": "higher"},
)
def word_accuracy(
    estimate: Labels, reference: Labels, *, keywords: tuple[Position, ...] | None = None
) -> WordAccuracy:
    """Compute the word and character error rates and the keyword accuracy, in percent.

    Case and Unicode form are ignored. The spaces between words count as characters.

    keywords: their positions in the sentence, from 1. By default a GRID sentence's are its
        letter and its digit, and any other sentence has none.
    """
    reference_words = normalize_text(" ".join(reference.spoken)).split()
    estimate_words = normalize_text(" ".join(estimate.spoken)).split()
    if keywords is None:
        is_grid_sentence = GRID_SENTENCE.fullmatch(" ".join(reference_words))
        keywords = KEYWORD_POSITIONS if is_grid_sentence else ()
    keyword_matches = [
        reference_words[position - 1 : position] == estimate_words[position - 1 : position]
        for position in keywords
        if position <= len(reference_words)
    ]
    if not reference_words:
        note("the scores are blank: the reference has no words. Its insertions count in the total")
    elif keywords and not keyword_matches:
        note("keywords is blank: the reference is too short to have any")
    scores = WordAccuracy(
        word_errors=_compute_error_rate(estimate_words, reference_words),
        character_errors=_compute_error_rate(" ".join(estimate_words), " ".join(reference_words)),
    )
    if keywords:
        scores["keywords"] = Ratio(100 * sum(keyword_matches), len(keyword_matches))
    return scores


def _compute_error_rate(estimate: Sequence[str], reference: Sequence[str]) -> Ratio:
    return Ratio(100 * Levenshtein.distance(reference, estimate), len(reference))
