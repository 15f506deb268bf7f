"""Word errors as speech recognition papers count them, after Whisper's text normalizer."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Annotated, Literal, NamedTuple, TypedDict

from annotated_types import Ge
from rapidfuzz.distance import Levenshtein

from avflow import Many, Ratio, Table, node

Normalizer = Literal["english", "basic"]
ERROR_KINDS = {"replace": "substitution", "delete": "deletion", "insert": "insertion"}


class WordError(NamedTuple):
    kind: str
    reference: str
    estimate: str


class WordErrorRates(TypedDict):
    word_errors: float
    substitutions: float
    deletions: float
    insertions: float


@node(stage="metric", better="lower", requires="avflow[wer]")
def word_errors(
    estimate: str, reference: str, *, normalizer: Normalizer = "english"
) -> WordErrorRates:
    """Compute the word error rate and its three parts, in percent of the reference's words.

    normalizer: Whisper's for English, or its `basic` one, which it uses for other languages.
    """
    reference_words = _split_normalized(reference, normalizer)
    errors = _list_errors(_split_normalized(estimate, normalizer), reference_words)
    counts = Counter(error.kind for error in errors)
    word_count = len(reference_words)
    return WordErrorRates(
        word_errors=Ratio(100 * len(errors), word_count),
        substitutions=Ratio(100 * counts["substitution"], word_count),
        deletions=Ratio(100 * counts["deletion"], word_count),
        insertions=Ratio(100 * counts["insertion"], word_count),
    )


@node(requires="avflow[wer]")
def frequent_word_errors(
    estimate: Many[str],
    reference: Many[str],
    *,
    normalizer: Normalizer = "english",
    max_row_count: Annotated[int, Ge(1)] = 50,
) -> Table:
    """List the most frequent substitutions, deletions and insertions, with their counts.

    normalizer: the text normalization, as in `metrics.word_errors`.
    max_row_count: the maximum number of errors to list.
    """
    counts: Counter[WordError] = Counter()
    for estimate_text, reference_text in zip(estimate, reference, strict=True):
        estimate_words = _split_normalized(estimate_text, normalizer)
        counts.update(_list_errors(estimate_words, _split_normalized(reference_text, normalizer)))
    most_frequent = counts.most_common(max_row_count)
    return Table([{**error._asdict(), "count": count} for error, count in most_frequent])


def _list_errors(estimate_words: list[str], reference_words: list[str]) -> list[WordError]:
    errors = []
    for operation in Levenshtein.editops(reference_words, estimate_words):
        reference_word = "" if operation.tag == "insert" else reference_words[operation.src_pos]
        estimate_word = "" if operation.tag == "delete" else estimate_words[operation.dest_pos]
        errors.append(WordError(ERROR_KINDS[operation.tag], reference_word, estimate_word))
    return errors


def _split_normalized(text: str, normalizer: Normalizer) -> list[str]:
    return _load_normalizer(normalizer)(text).split()


@cache
def _load_normalizer(name: Normalizer) -> Callable[[str], str]:
    from whisper_normalizer.basic import BasicTextNormalizer
    from whisper_normalizer.english import EnglishTextNormalizer

    if name == "basic":
        return BasicTextNormalizer()
    # Without `compat`, the package adds rules that Whisper does not have.
    return EnglishTextNormalizer(compat="whisper")
