"""Decode utterances with Whisper, several in each 30 s window."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np

from avflow import Audio, AvflowError, Seconds

from .languages import compute_language_probabilities, group_by_language
from .segmentation import SAMPLE_RATE, Utterance, amplify_quiet_audio

WINDOW_SECONDS = 30.0
# A language that the recording is known to contain is this much more probable a priori.
KNOWN_LANGUAGE_WEIGHT = 5.0
# Fast English has six tokens a second, and other scripts need more.
MAX_TOKENS_PER_SECOND = 14
MIN_LOOP_TOKENS_PER_SECOND = 7
# Whisper's usual fallback samples tokens, which would make results irreproducible.
LOOP_FALLBACK_OPTIONS = {"repetition_penalty": 1.2, "no_repeat_ngram_size": 4}
# Whisper's own thresholds: a window that fails both has no speech.
MAX_NO_SPEECH_PROBABILITY = 0.6
MIN_MEAN_LOG_PROBABILITY = -1.0
NUMERAL_CHARACTERS = frozenset("0123456789%$")
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
UNSPACED_CHARACTER = re.compile(
    r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u9fff\uff00-\uffef]"
)
# The alignment adds any pause or skipped speech to a neighboring word. These limit its duration.
MAX_WORD_BASE_SECONDS = 0.5
MAX_SECONDS_PER_BYTE = 0.08
MAX_SECONDS_PER_DIGIT = 0.4
# An utterance's first and last words extend to its boundaries, if those are this near.
MAX_BOUNDARY_SHIFT_SECONDS = 0.5


@dataclass
class Word:
    text: str
    start: Seconds
    end: Seconds
    language: str
    has_leading_space: bool


type Transcripts = dict[Utterance, list[Word]]


class Decoder:
    """Transcribes the utterances of one recording."""

    def __init__(self, model: Any, language: str | None, *, allow_numerals: bool = True) -> None:
        """`model` is a `faster_whisper.WhisperModel`. If `language` is None, it is detected."""
        if language is not None and language not in model.supported_languages:
            codes = ", ".join(sorted(model.supported_languages))
            raise AvflowError(f"language must be one of {codes}, got {language!r}")
        self._model = model
        self._language = language if model.model.is_multilingual else "en"
        self._known_languages: set[str] = set()
        self._suppressed_ids = [-1]
        if not allow_numerals:
            for token, token_id in model.hf_tokenizer.get_vocab().items():
                if "<|" not in token and NUMERAL_CHARACTERS.intersection(token):
                    self._suppressed_ids.append(token_id)

    def transcribe(self, utterances: list[Utterance], *, is_retry: bool = False) -> Transcripts:
        """Return the words of each utterance. A retry discards low-confidence text."""
        transcripts: Transcripts = {utterance: [] for utterance in utterances}
        for window in pack_windows(utterances):
            for group, encoding, language in self._encode_by_language(window):
                words = self._decode(encoding, language, _sum_durations(group), is_retry)
                transcripts |= distribute_words(words, group)
        return transcripts

    def _encode(self, utterances: list[Utterance]) -> Any:
        from faster_whisper.audio import pad_or_trim

        samples = np.concatenate([utterance.audio.samples for utterance in utterances])
        audio = amplify_quiet_audio(Audio(samples, SAMPLE_RATE))
        return self._model.encode(pad_or_trim(self._model.feature_extractor(audio.samples)))

    def _encode_by_language(
        self, window: list[Utterance]
    ) -> list[tuple[list[Utterance], Any, str]]:
        """Return the utterances of each language in `window`, their encoding, and its code."""
        encoding = self._encode(window)
        if self._language:
            return [(window, encoding, self._language)]
        probabilities = compute_language_probabilities(self._model, encoding)
        groups = group_by_language(self._model, encoding, window, probabilities)
        if len(groups) == 1:
            return [(window, encoding, self._select_language(probabilities))]
        results = []
        for group in sorted(groups, key=_sum_durations, reverse=True):
            group_encoding = self._encode(group)
            probabilities = compute_language_probabilities(self._model, group_encoding)
            results.append((group, group_encoding, self._select_language(probabilities)))
        languages = {language for _, _, language in results}
        if len(languages) == 1:
            return [(window, encoding, languages.pop())]
        return results

    def _select_language(self, probabilities: dict[str, float]) -> str:
        scores = dict(probabilities)
        for code in self._known_languages:
            scores[code] *= KNOWN_LANGUAGE_WEIGHT
        language = max(scores, key=scores.__getitem__)
        self._known_languages.add(language)
        return language

    def _decode(
        self, encoding: Any, language: str, duration: Seconds, is_retry: bool
    ) -> list[Word]:
        """Return the words of an encoded window, with times from its start."""
        from faster_whisper.tokenizer import Tokenizer

        model = self._model
        is_multilingual = model.model.is_multilingual
        tokenizer = Tokenizer(model.hf_tokenizer, is_multilingual, "transcribe", language)
        tokens = self._generate_tokens(encoding, tokenizer, duration, is_retry)
        if not tokens:
            return []
        frame_count = round(duration * model.frames_per_second)
        # faster-whisper splits by the language, but one text can have several scripts.
        tokenizer.split_to_word_tokens = tokenizer.split_tokens_on_unicode
        (alignment,) = model.find_alignment(tokenizer, [tokens], encoding, frame_count)
        words = merge_tokens(alignment, language)
        if not any(character.isalnum() for word in words for character in word.text):
            return []
        return words

    def _generate_tokens(
        self, encoding: Any, tokenizer: Any, duration: Seconds, is_retry: bool
    ) -> list[int]:
        from faster_whisper.transcribe import get_suppressed_tokens

        prompt = self._model.get_prompt(tokenizer, [])
        # CTranslate2 generates at most half of `max_length` tokens.
        max_length = min(self._model.max_length, 2 * round(20 + MAX_TOKENS_PER_SECOND * duration))
        for options in ({}, LOOP_FALLBACK_OPTIONS):
            (result,) = self._model.model.generate(
                encoding,
                [prompt],
                beam_size=1,
                max_length=max_length,
                return_scores=True,
                return_no_speech_prob=True,
                suppress_tokens=get_suppressed_tokens(tokenizer, self._suppressed_ids),
                **options,
            )
            tokens = [token for token in result.sequences_ids[0] if token < tokenizer.eot]
            if not is_repetition_loop(tokens, duration):
                break
        is_low_confidence = result.scores[0] < MIN_MEAN_LOG_PROBABILITY
        is_silent = result.no_speech_prob > MAX_NO_SPEECH_PROBABILITY
        if (is_low_confidence and is_silent) or (is_retry and (is_low_confidence or is_silent)):
            return []
        return tokens


def _sum_durations(utterances: list[Utterance]) -> Seconds:
    return sum(utterance.audio.duration for utterance in utterances)


def pack_windows(utterances: list[Utterance]) -> list[list[Utterance]]:
    """Group consecutive utterances into as few windows as possible."""
    windows: list[list[Utterance]] = []
    for utterance in utterances:
        if windows and _sum_durations([*windows[-1], utterance]) <= WINDOW_SECONDS:
            windows[-1].append(utterance)
        else:
            windows.append([utterance])
    return windows


def is_repetition_loop(tokens: list[int], duration: Seconds) -> bool:
    """Return whether `tokens` are both too many and repetitive.

    Neither suffices: a spoken list is repetitive, and some scripts need many tokens.
    """
    trigrams = set(zip(tokens, tokens[1:], tokens[2:], strict=False))
    is_repetitive = len(trigrams) + 2 < 0.6 * len(tokens)
    return is_repetitive and len(tokens) > MIN_LOOP_TOKENS_PER_SECOND * duration


def merge_tokens(alignment: list[dict[str, Any]], language: str) -> list[Word]:
    """Merge timed tokens into words. In a script without spaces, each token is a word."""
    words: list[Word] = []
    has_leading_space = True
    for token in alignment:
        text = token["word"].replace("\N{REPLACEMENT CHARACTER}", "")
        has_leading_space |= text[:1].isspace()
        text = text.strip()
        if not text:
            continue
        start, end = float(token["start"]), float(token["end"])
        if not words or _starts_word(words[-1].text, text, has_leading_space):
            words.append(Word(text, start, end, language, has_leading_space))
        else:
            words[-1].text += " " * has_leading_space + text
            # Punctuation is aligned with the pause that follows the word.
            if any(map(str.isalnum, text)):
                words[-1].end = end
        has_leading_space = False
    return words


def _starts_word(previous_text: str, text: str, has_leading_space: bool) -> bool:
    if has_leading_space:
        # French puts a space before these.
        return text not in tuple("?!:;\N{RIGHT-POINTING DOUBLE ANGLE QUOTATION MARK}")
    is_opening_punctuation = unicodedata.category(text[0]) in ("Ps", "Pi")
    if not (text[0].isalnum() or is_opening_punctuation):
        return False
    if not any(map(str.isalnum, previous_text)):
        return False
    return bool(UNSPACED_CHARACTER.search(previous_text[-1] + text[0]))


def distribute_words(words: list[Word], utterances: list[Utterance]) -> Transcripts:
    """Move each word from its window's timeline into the utterance that it overlaps most."""
    offsets = np.cumsum([0, *(utterance.audio.duration for utterance in utterances[:-1])])
    shifts = np.array([utterance.audio.start for utterance in utterances]) - offsets
    starts = np.array([utterance.start for utterance in utterances]) - shifts
    ends = np.array([utterance.end for utterance in utterances]) - shifts
    transcripts: Transcripts = {utterance: [] for utterance in utterances}
    index = 0
    for word in words:
        digit_count = sum(character.isdigit() for character in word.text)
        max_duration = MAX_WORD_BASE_SECONDS + MAX_SECONDS_PER_BYTE * len(word.text.encode())
        max_duration += MAX_SECONDS_PER_DIGIT * digit_count
        if word is words[-1] and len(words) > 1:
            word.end = min(word.end, word.start + max_duration)
        else:
            word.start = max(word.start, word.end - max_duration)
        overlaps = np.minimum(ends, word.end) - np.maximum(starts, word.start)
        index = max(index, int(overlaps.argmax()))
        times = np.clip([word.start, word.end], starts[index], ends[index]) + shifts[index]
        word.start, word.end = times.tolist()
        transcripts[utterances[index]].append(word)
    for utterance, utterance_words in transcripts.items():
        if not utterance_words:
            continue
        if utterance_words[0].start - utterance.start < MAX_BOUNDARY_SHIFT_SECONDS:
            utterance_words[0].start = utterance.start
        if utterance.end - utterance_words[-1].end < MAX_BOUNDARY_SHIFT_SECONDS:
            utterance_words[-1].end = utterance.end
    return transcripts
