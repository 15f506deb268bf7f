"""Join a cue's words, and break them into lines."""

import re
from collections.abc import Sequence

from ..support.errors import UsageError

DEFAULT_MAX_LINE_LENGTH = 42
# A line must hold a speaker's name, such as "Person 12:".
MIN_LINE_LENGTH = 12
SENTENCE_ENDINGS = tuple(".?!\u2026\u3002\uff1f\uff01\u061f\u0964")
CLAUSE_ENDINGS = tuple(",;:\u2013\u2014\u3001\uff0c\uff1b\uff1a\u060c")
CLOSING_MARKS = "\"')]\u201d\u2019\u00bb\u300d\u300f"
ABBREVIATION = re.compile(r"(mr|mrs|ms|dr|prof|st|vs)\.|([a-z]\.){2,}")
# English words that begin a clause, and those that belong with the next word.
CONJUNCTIONS = frozenset(
    "and but or so because that which who when where while if although unless until".split()
)
PROCLITICS = frozenset("a an the of to in on at for with from by my your our their his i".split())
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
UNSPACED_SCRIPTS = r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u9fff\uff00-\uffef]"
UNSPACED_WORD_GAP = re.compile(f"(?<={UNSPACED_SCRIPTS})[,.?!]? (?={UNSPACED_SCRIPTS})")

# The costs of a line break or a cue break, by its position.
SENTENCE_BREAK_COST = 0.0
CLAUSE_BREAK_COST = 0.5
CONJUNCTION_BREAK_COST = 1.5
WORD_BREAK_COST = 3.0
PHRASE_BREAK_COST = 4.5
# The cost of two lines whose lengths differ by a whole line.
IMBALANCE_COST = 5.0


def validate_max_line_length(max_line_length: int) -> None:
    if max_line_length < MIN_LINE_LENGTH:
        raise UsageError(
            f"max_line_length must be at least {MIN_LINE_LENGTH}, got {max_line_length}"
        )


def join_words(texts: Sequence[str]) -> str:
    """Join `texts` with spaces, except between characters of a script that has none."""
    return UNSPACED_WORD_GAP.sub(lambda match: match[0].rstrip(), " ".join(texts))


def compute_break_cost(text: str, next_text: str) -> float:
    """Return the cost of a break between two words, by their punctuation and grammar."""
    text = text.casefold()
    if ABBREVIATION.fullmatch(text) or text in PROCLITICS:
        return PHRASE_BREAK_COST
    if text.rstrip(CLOSING_MARKS).endswith(SENTENCE_ENDINGS):
        return SENTENCE_BREAK_COST
    if text.rstrip(CLOSING_MARKS).endswith(CLAUSE_ENDINGS):
        return CLAUSE_BREAK_COST
    if next_text.casefold() in CONJUNCTIONS:
        return CONJUNCTION_BREAK_COST
    return WORD_BREAK_COST


def break_lines(texts: Sequence[str], name: str | None, max_line_length: int) -> list[str] | None:
    """Return one or two lines, of which the first starts with `name`, or None if they overflow."""
    prefix = [f"{name}:"] if name else []
    line = join_words([*prefix, *texts])
    if len(line) <= max_line_length:
        return [line]
    candidates = []
    for index in range(0 if name else 1, len(texts)):
        lines = [join_words([*prefix, *texts[:index]]), join_words(texts[index:])]
        if max(map(len, lines)) <= max_line_length:
            cost = IMBALANCE_COST * abs(len(lines[0]) - len(lines[1])) / max_line_length
            if index:
                cost += compute_break_cost(texts[index - 1], texts[index])
            else:
                cost += PHRASE_BREAK_COST
            candidates.append((cost, lines))
    return min(candidates)[1] if candidates else None
