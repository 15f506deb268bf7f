"""Read time labels: GRID's .align, HTK's .lab and .rec, CTM, Praat's TextGrid and LRS's .txt."""

import math
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import dropwhile, islice, pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from ..cache.files import Signature, is_settled, to_signature
from ..support.errors import UsageError, raise_usage_errors
from ..support.text import read_text
from ..types.labels import Labels, Segment
from ..types.signals import Seconds
from .textgrid import parse_interval_tiers

TICKS_PER_SECOND = {".align": 25_000, ".lab": 10_000_000, ".rec": 10_000_000}
LABEL_SUFFIXES = frozenset({*TICKS_PER_SECOND, ".ctm", ".textgrid"})
# Rounding makes adjacent segments overlap slightly.
MAX_OVERLAP: Seconds = 0.011
# Transcribers let the last segment run slightly past the end of the recording.
MAX_OVERRUN: Seconds = 1.0
# Labels that cover less than this fraction of their recording are in another unit of time.
MIN_COVERED_FRACTION = 0.2
MIN_MEDIAN_WORD_DURATION: Seconds = 0.06
TIMED_LINE_PATTERN = re.compile(r"^\s*[-+.\d]+\s+[-+.\d]+\s", re.MULTILINE)


class _Line(NamedTuple):
    location: str
    fields: list[str]

    def format_error(self, expected_format: str) -> str:
        return f"{self.location}: expected {expected_format}, got '{' '.join(self.fields)[:60]}'"


# A segment with its source location, for messages.
type _LocatedSegment = tuple[str, Segment]


def read_labels(
    path: Path | str, *, names: Sequence[str] = (), tier: str = "words", channel: int | None = None
) -> Labels:
    """Return the segments of a label file, with `sil` in the gaps.

    The words of a transcript without times all start and end at 0.

    Args:
        names: The possible names of the utterance, for a CTM file that has several.
        tier: The tier to read from a TextGrid that has several.
        channel: The channel to read from a CTM file, from 0. By default, all are merged.

    Raises:
        UsageError: With every invalid line of the file.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (*LABEL_SUFFIXES, ".txt"):
        raise UsageError(f"{path}: labels must be an .align, .lab, .ctm or .TextGrid file")
    if suffix == ".lab" and is_plain_transcript(path):
        return Labels([Segment(word, 0, 0) for word in read_text(path).split()])

    errors: list[str] = []
    located_segments: Iterable[_LocatedSegment]
    if suffix == ".textgrid":
        located_segments = _read_textgrid(path, tier)
    elif suffix == ".txt":
        located_segments = _read_lrs_words(path, errors)
    elif suffix == ".ctm":
        located_segments = _read_ctm(path, names, channel, errors)
    else:
        located_segments = _read_htk(path, errors)
    segments = _fill_gaps(located_segments, errors)
    raise_usage_errors(errors)
    if not segments:
        raise UsageError(f"{path}: the file contains no labels")
    return Labels(segments)


def is_plain_transcript(path: Path) -> bool:
    """Return whether a `.lab` file has words without times, as the Montreal Forced Aligner's do."""
    text = read_text(path)
    return bool(text.strip()) and not TIMED_LINE_PATTERN.search(text)


def find_duration_mismatch(
    path: Path, labels: Labels, duration: Seconds, start: Seconds, end: Seconds | None
) -> str | None:
    """Return an error message if `labels` cannot belong to a recording of `duration`.

    Args:
        path: The label file.
        start: The start of the utterance in the recording.
        end: Its end, or None for the end of the recording.
    """
    last = labels.segments[-1]
    if min(last.end, end or math.inf) > duration + MAX_OVERRUN:
        return f"{path}: '{last.label}' ends at {last.end:g} s, in a {duration:g} s recording"
    if start or not 0 < last.end < MIN_COVERED_FRACTION * (end or duration):
        return None
    # A CTM file omits silence, so its words may end early if they have plausible durations.
    word_durations = [word.end - word.start for word in labels if word.label != "sil"]
    if path.suffix.lower() == ".ctm" and median(word_durations or [0]) >= MIN_MEDIAN_WORD_DURATION:
        return None
    return (
        f"{path}: the labels end at {last.end:g} s, in a {duration:g} s recording; "
        "are their times in another unit?"
    )


def _fill_gaps(located_segments: Iterable[_LocatedSegment], errors: list[str]) -> list[Segment]:
    """Return the segments with `sil` between them. Those out of order are added to `errors`."""
    segments: list[Segment] = []
    for location, (label, start, end) in located_segments:
        previous_end = segments[-1].end if segments else 0.0
        min_start = previous_end - MAX_OVERLAP if segments else -math.inf
        if not min_start <= start <= end < math.inf:
            errors.append(f"{location}: '{label}' runs backwards ({start:g} to {end:g} s)")
            continue
        if start < 0 and end <= 0:
            continue  # Praat's timeline may start before the audio.
        if start > previous_end + MAX_OVERLAP:
            segments.append(Segment("sil", previous_end, start))
        segments.append(Segment(label or "sil", max(start, 0.0), max(end, 0.0)))
    return segments


def _read_lines(path: Path) -> list[_Line]:
    """Return the lines that are not blank, a comment or HTK's terminator."""
    lines = []
    path_text = str(path)
    for line_number, text in enumerate(read_text(path).split("\n"), 1):
        text = text.strip()
        if text not in ("", ".") and not text.startswith((";;", "#")):
            lines.append(_Line(f"{path_text}:{line_number}", text.split()))
    return lines


def _read_htk(path: Path, errors: list[str]) -> Iterator[_LocatedSegment]:
    tick_rate = TICKS_PER_SECOND[path.suffix.lower()]
    for line in _read_lines(path):
        try:
            # Only integers are accepted, because times in seconds would shrink to nothing.
            start, end, label = line.fields[:3]
            yield line.location, Segment(label, int(start) / tick_rate, int(end) / tick_rate)
        except ValueError, OverflowError:
            errors.append(line.format_error(f"START END LABEL, in whole steps of 1/{tick_rate} s"))


def _read_lrs_words(path: Path, errors: list[str]) -> Iterator[_LocatedSegment]:
    """Read the table of words below the transcript in a file of LRS2 or LRS3."""
    table = dropwhile(lambda line: line.fields[:3] != ["WORD", "START", "END"], _read_lines(path))
    for line in islice(table, 1, None):
        try:
            word, start, end = line.fields[:3]
            yield line.location, Segment(word, float(start), float(end))
        except ValueError:
            errors.append(line.format_error("WORD START END"))


def _group_ctm_lines(path: Path) -> dict[str, list[_Line]]:
    """Return the lines of each utterance. One file may serve a whole corpus, so it is memoized."""
    signature = to_signature(path.stat())
    if is_settled(signature, time.time_ns()):
        return _group_settled_ctm_lines(path, signature)
    return _group_settled_ctm_lines.__wrapped__(path, signature)


@lru_cache(maxsize=4)
def _group_settled_ctm_lines(path: Path, _signature: Signature) -> dict[str, list[_Line]]:
    utterances: dict[str, list[_Line]] = {}
    for line in _read_lines(path):
        utterances.setdefault(line.fields[0], []).append(line)
    return utterances


def _read_ctm(
    path: Path, names: Sequence[str], channel: int | None, errors: list[str]
) -> list[_LocatedSegment]:
    utterances = _group_ctm_lines(path)
    lines = next(iter(utterances.values()), [])
    if len(utterances) > 1:
        utterance_name = next((name for name in names if name in utterances), None)
        if utterance_name is None:
            raise UsageError(f"{path}: several utterances, and none is {' or '.join(names)}")
        lines = utterances[utterance_name]

    channels: dict[str, list[_LocatedSegment]] = {}
    for line in lines:
        try:
            _, channel_name, start, duration, label = line.fields[:5]
            segment = Segment(label, float(start), float(start) + float(duration))
        except ValueError:
            errors.append(line.format_error("NAME CHANNEL START DURATION LABEL, in seconds"))
        else:
            channels.setdefault(channel_name.upper(), []).append((line.location, segment))

    all_words = [word for words in channels.values() for word in words]
    if len(channels) < 2:
        return all_words
    if channel is None:
        return _merge_channels(all_words)
    # Files number their channels from A, from 1 or from 0.
    letter = chr(ord("A") + channel)
    number = str(channel if "0" in channels else channel + 1)
    return [*channels.get(letter, ()), *channels.get(number, ())]


def _merge_channels(words: list[_LocatedSegment]) -> list[_LocatedSegment]:
    """Sort `words` by their starts. In overlapped speech, a word ends where the next starts."""
    words = sorted(words, key=lambda word: word[1].start)
    merged_words = []
    for (location, word), (_, next_word) in pairwise(words):
        merged_words.append((location, word._replace(end=min(word.end, next_word.start))))
    return [*merged_words, words[-1]]


def _read_textgrid(path: Path, tier: str) -> Iterator[_LocatedSegment]:
    try:
        tiers = parse_interval_tiers(read_text(path))
    except (ValueError, OverflowError) as error:
        raise UsageError(f"{path}: not a TextGrid that can be read ({error})") from error
    # `words` also matches `Word` and `anna - words`.
    matching_names = [name for name in tiers if name.lower().rstrip("s").endswith(tier.rstrip("s"))]
    candidate_names = matching_names or list(tiers)
    if len(candidate_names) != 1:
        raise UsageError(f"{path}: expected one tier called '{tier}', found {list(tiers)}")
    for interval_number, segment in enumerate(tiers[candidate_names[0]], 1):
        yield f"{path}: interval {interval_number}", segment
