"""Decode again the speech that Whisper skipped, and remove words that it recognized twice."""

from dataclasses import replace
from itertools import combinations

from avflow import Seconds

from ..common.attribution import compute_energy
from .decoding import Decoder, Transcripts, Word
from .segmentation import Utterance

# Within an utterance, a shorter interval without words is a hesitation or an alignment error.
MIN_GAP_SECONDS = 1.5
# The same before its first word and after its last, where there is no hesitation.
MIN_EDGE_GAP_SECONDS = 0.8
MAX_RETRY_COUNT = 3
# A retry costs a whole window. Less speech than this is usually a breath or a click.
MIN_RETRY_SECONDS = 0.4
# Words within this time of a gap may be the gap's own, misaligned.
GAP_CONTEXT_SECONDS = 1.5
MAX_DUPLICATE_OFFSET_SECONDS = 0.3
# An utterance with more than this fraction of another track's words is that track's leakage.
MAX_DUPLICATE_FRACTION = 0.5


def transcribe_streams(decoder: Decoder, streams: list[list[Utterance]]) -> Transcripts:
    """Return the words of each utterance, in time order. Gaps are decoded again on their own."""
    transcripts: Transcripts = {}
    for stream in streams:
        transcripts |= decoder.transcribe(stream)
    stream_by_utterance = {utterance: stream for stream in streams for utterance in stream}
    pending = list(transcripts)
    for _ in range(MAX_RETRY_COUNT):
        parents = {
            gap: utterance
            for utterance in pending
            for gap in find_gaps(utterance, transcripts[utterance])
        }
        if sum(gap.end - gap.start for gap in parents) < MIN_RETRY_SECONDS:
            break
        pending = []
        for gap, words in decoder.transcribe(list(parents), is_retry=True).items():
            parent = parents[gap]
            known_words = [
                word for utterance in stream_by_utterance[parent] for word in transcripts[utterance]
            ]
            if words and not _repeats_context(words, gap, known_words):
                transcripts[parent] = sorted(transcripts[parent] + words, key=lambda w: w.start)
                if parent not in pending:
                    pending.append(parent)
    return transcripts


def find_gaps(utterance: Utterance, words: list[Word]) -> list[Utterance]:
    """Return the parts of `utterance` that have no words."""
    if not words:
        return [utterance]
    starts = [utterance.start, *(word.end for word in words)]
    ends = [*(word.start for word in words), utterance.end]
    gaps = []
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        is_edge = index in (0, len(words))
        if end - start >= (MIN_EDGE_GAP_SECONDS if is_edge else MIN_GAP_SECONDS):
            audio = utterance.audio.slice(start, end)
            gaps.append(replace(utterance, audio=audio, start=start, end=end))
    return gaps


def _normalize_word(word: Word) -> str:
    return "".join(filter(str.isalnum, word.text.casefold()))


def _repeats_context(words: list[Word], gap: Utterance, known_words: list[Word]) -> bool:
    start, end = gap.start - GAP_CONTEXT_SECONDS, gap.end + GAP_CONTEXT_SECONDS
    context = {_normalize_word(word) for word in known_words if start < word.end < end}
    return all(_normalize_word(word) in context for word in words)


def remove_leakage(transcripts: Transcripts) -> Transcripts:
    """Remove the words that one speaker's track got from another's, at the same time."""
    results = dict(transcripts)
    separated = [utterance for utterance in transcripts if utterance.is_separated]
    for pair in combinations(separated, 2):
        start = max(utterance.start for utterance in pair)
        end = min(utterance.end for utterance in pair)
        if start >= end or not all(utterance in results for utterance in pair):
            continue
        weaker, stronger = sorted(pair, key=lambda item: compute_energy(item.audio, start, end))
        words = results[weaker]
        duplicate_count = sum(_has_duplicate(word, results[stronger]) for word in words)
        shared_words = [word for word in words if start <= _get_midpoint(word) <= end]
        if duplicate_count > MAX_DUPLICATE_FRACTION * len(shared_words):
            del results[weaker]
            for part_start, part_end in ((weaker.start, start), (end, weaker.end)):
                part_words = [word for word in words if part_start < _get_midpoint(word) < part_end]
                if part_words:
                    results[replace(weaker, start=part_start, end=part_end)] = part_words
    return results


def _get_midpoint(word: Word) -> Seconds:
    return (word.start + word.end) / 2


def _has_duplicate(word: Word, others: list[Word]) -> bool:
    return any(
        abs(other.end - word.end) <= MAX_DUPLICATE_OFFSET_SECONDS
        and _normalize_word(other) == _normalize_word(word)
        for other in others
    )
