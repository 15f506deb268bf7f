"""Group timed words into subtitle cues, and set each cue's display time."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ..types.signals import Seconds
from .cue_lines import (
    DEFAULT_MAX_LINE_LENGTH,
    SENTENCE_BREAK_COST,
    break_lines,
    compute_break_cost,
    join_words,
)

# It has `text`, `start` and `end` in seconds, `person` (a speaker's number, or None), and
# optionally `language` and the speaker's `name`.
type TimedWord = dict[str, Any]

# 0.8 and 7 s, with a margin for rounding to milliseconds.
MIN_DURATION_SECONDS = 0.802
MAX_DURATION_SECONDS = 6.998
# To reach the minimum duration, a cue's boundary may move this far from its speech.
MAX_SHIFT_SECONDS = 0.25
MAX_PAUSE_SECONDS = 1.0

# The costs that `_split_turn` minimizes, on the scale of `compute_break_cost`.
CUE_COST = 1.0
UNUSED_CAPACITY_COST = 1.0
INNER_SENTENCE_END_COST = 2.0
PAUSE_COST_PER_SECOND = 3.0
SHORT_CUE_COST = 8.0


@dataclass
class Cue:
    start: Seconds
    end: Seconds
    person: int | None
    """The speaker's number, if the cue names them."""
    words: list[TimedWord]
    lines: list[str]
    """The displayed lines. The first starts with the speaker's name."""

    @property
    def text(self) -> str:
        return join_words([word["text"] for word in self.words])

    @property
    def speaker_name(self) -> str | None:
        return _format_speaker_name(self.words[0])

    @property
    def language(self) -> str | None:
        return Counter(word.get("language") for word in self.words).most_common(1)[0][0]


def _format_speaker_name(word: TimedWord) -> str | None:
    if not word["person"]:
        return None
    return word.get("name") or f"Person {word['person']}"


def group_cues(
    words: Sequence[TimedWord], max_line_length: int = DEFAULT_MAX_LINE_LENGTH
) -> list[Cue]:
    """Group `words`, which are in order of their starts, into cues in the same order.

    Cues name their speakers if there are several. Those of simultaneous speakers overlap.
    """
    if not _has_several_speakers(words):
        words = [word | {"person": None} for word in words]
    words = [part for word in words for part in _split_long_word(word, max_line_length)]
    cues = [cue for turn in _find_turns(words) for cue in _split_turn(turn, max_line_length)]
    cues.sort(key=lambda cue: cue.start)
    for index, cue in enumerate(cues):
        if cue.end - cue.start < MIN_DURATION_SECONDS:
            _extend_cue(cue, cues[index - 1 : index], cues[index + 1 : index + 2])
    for cue in cues:
        cue.start, cue.end = round(cue.start, 3), round(cue.end, 3)
    return sorted(cues, key=lambda cue: cue.start)


def _has_several_speakers(words: Sequence[TimedWord]) -> bool:
    """An unidentified speaker counts only if they speak at the same time as another."""
    if len({word["person"] for word in words} - {None}) > 1:
        return True
    return any(
        word["person"] != following["person"] and following["start"] < word["end"] - 0.01
        for word, following in pairwise(words)
    )


def _split_long_word(word: TimedWord, max_line_length: int) -> Iterator[TimedWord]:
    """Yield `word` in parts that fit a line, and that share its duration."""
    text = " ".join(word["text"].split())
    part_count = math.ceil(len(text) / max_line_length)
    part_duration = (word["end"] - word["start"]) / max(part_count, 1)
    for index in range(part_count):
        part = word | {"text": text[index * max_line_length : (index + 1) * max_line_length]}
        if part_count > 1:
            part["start"] = round(word["start"] + index * part_duration, 3)
            part["end"] = round(word["start"] + (index + 1) * part_duration, 3)
        yield part


def _find_turns(words: Sequence[TimedWord]) -> list[list[TimedWord]]:
    """Return the runs of one speaker's words. A long pause, or a reply within one, ends a run."""
    starts = [word["start"] for word in words]
    turns: list[list[TimedWord]] = []
    last_indices: dict[int | None, int] = {}
    current_turns: dict[int | None, list[TimedWord]] = defaultdict(list)
    for index, word in enumerate(words):
        person = word["person"]
        if person not in last_indices:
            starts_turn = True
        else:
            last_index = last_indices[person]
            pause = word["start"] - words[last_index]["end"]
            first_reply_index = bisect_left(starts, words[last_index]["end"], last_index + 1, index)
            # Another speaker who was already speaking is overlapping, and not replying.
            has_reply = any(
                current_turns[other["person"]][0] is other
                for other in words[first_reply_index:index]
                if other["end"] <= word["start"]
            )
            starts_turn = pause > MAX_PAUSE_SECONDS or has_reply
        if starts_turn:
            current_turns[person] = []
            turns.append(current_turns[person])
        current_turns[person].append(word)
        last_indices[person] = index
    return turns


def _split_turn(words: list[TimedWord], max_line_length: int) -> list[Cue]:
    """Split a turn into the cues with the lowest total cost, by dynamic programming."""
    person = words[0]["person"]
    name = _format_speaker_name(words[0])
    texts = [word["text"] for word in words]
    # The costs of breaking, and of not breaking, after each word.
    break_costs, join_costs = [], []
    for word, following in pairwise(words):
        cost = compute_break_cost(word["text"], following["text"])
        join_cost = PAUSE_COST_PER_SECOND * max(0, following["start"] - word["end"])
        if cost == SENTENCE_BREAK_COST or word.get("language") != following.get("language"):
            join_cost += INNER_SENTENCE_END_COST
        break_costs.append(cost)
        join_costs.append(join_cost)
    break_costs.append(0)

    # For the first `end` words: the lowest cost, and the first word of the last cue.
    best: list[tuple[float, int]] = [(0, 0)]
    for end in range(1, len(words) + 1):
        candidates: list[tuple[float, int]] = []
        for first in reversed(range(end)):
            duration = words[end - 1]["end"] - words[first]["start"]
            lines = break_lines(texts[first:end], name, max_line_length)
            if lines is None or (duration > MAX_DURATION_SECONDS and candidates):
                break
            unused_capacity = 1 - sum(map(len, lines)) / (2 * max_line_length)
            cost = best[first][0] + CUE_COST + UNUSED_CAPACITY_COST * unused_capacity**2
            cost += break_costs[end - 1] + sum(join_costs[first : end - 1])
            if duration < MIN_DURATION_SECONDS:
                cost += SHORT_CUE_COST
            candidates.append((cost, first))
        best.append(min(candidates))

    cues = []
    end = len(words)
    while end:
        first = best[end][1]
        start_time = words[first]["start"]
        end_time = min(words[end - 1]["end"], start_time + MAX_DURATION_SECONDS)
        lines = break_lines(texts[first:end], name, max_line_length) or []
        cues.append(Cue(start_time, end_time, person, words[first:end], lines))
        end = first
    return cues[::-1]


def _extend_cue(cue: Cue, previous_cues: list[Cue], next_cues: list[Cue]) -> None:
    """Extend `cue` to the minimum duration: into pauses, then into the adjacent cues' time.

    If neither suffices, it overlaps the next cue. Each list has the adjacent cue, if there is one.
    """
    previous = next((other for other in previous_cues if other.end <= cue.start), None)
    following = next((other for other in next_cues if other.start >= cue.end), None)
    earliest_start = max(0, cue.words[0]["start"] - MAX_SHIFT_SECONDS)
    free_start = max(earliest_start, previous.end) if previous else earliest_start
    free_end = following.start if following else math.inf

    def extend_to(start: Seconds, end: Seconds) -> None:
        cue.end = max(cue.end, min(end, cue.start + MIN_DURATION_SECONDS))
        cue.start = min(cue.start, max(start, cue.end - MIN_DURATION_SECONDS))

    extend_to(free_start, min(free_end, cue.end + MAX_SHIFT_SECONDS))
    extend_to(free_start, free_end)
    if following:
        latest_start = min(
            following.start + MAX_SHIFT_SECONDS, following.end - MIN_DURATION_SECONDS
        )
        extend_to(free_start, latest_start)
        following.start = max(following.start, cue.end)
    if previous:
        earliest_end = previous.words[-1]["end"] - MAX_SHIFT_SECONDS
        extend_to(max(earliest_start, earliest_end, previous.start + MIN_DURATION_SECONDS), cue.end)
        previous.end = min(previous.end, cue.start)
    extend_to(cue.start, math.inf)
