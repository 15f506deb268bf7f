"""Back-off n-gram models: read them from ARPA text, or estimate them from sentences."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from avflow import SILENCES, AvflowError, LanguageModel

from .words import normalize_text

SENTENCE_START, SENTENCE_END = "<s>", "</s>"
# A decoder has no model of `<unk>`, and allows silence between any two words.
IGNORED_WORDS = {"<unk>", *SILENCES}
ARPA_HEADER = re.compile(r"^\s*\\data\\\s*$", re.MULTILINE | re.IGNORECASE)
COUNT_LINE = re.compile(r"ngram\s+(\d+)\s*=\s*(\d+)")
SECTION_LINE = re.compile(r"\\(\d+)-grams:")

type Ngram = tuple[str, ...]


class BackoffTables(NamedTuple):
    """The two columns of an ARPA file, as natural logarithms."""

    probabilities: dict[Ngram, float]
    backoffs: dict[Ngram, float]

    def score_last_word(self, ngram: Ngram) -> float:
        """Return the log probability of the last word of `ngram`, given the others."""
        if not ngram or ngram in self.probabilities:
            return self.probabilities.get(ngram, -math.inf)
        return self.backoffs.get(ngram[:-1], 0.0) + self.score_last_word(ngram[1:])


def parse_arpa(text: str, source_name: str) -> LanguageModel:
    """Parse an n-gram model in ARPA format. Of n-grams that differ in case, keep the most probable.

    Raises:
        AvflowError: If a line is malformed, or the header's counts do not match the sections.
    """
    header = ARPA_HEADER.search(text)
    if header is None:
        raise AvflowError(f"{source_name}: an ARPA file must have the line '\\data\\'")
    tables = BackoffTables({}, {})
    declared_counts: Counter[int] = Counter()
    actual_counts: Counter[int] = Counter()
    order = 0
    first_line_number = text.count("\n", 0, header.end()) + 1
    for line_number, raw_line in enumerate(text[header.end() :].split("\n"), first_line_number):
        line = normalize_text(raw_line).strip()
        if line == "\\end\\":
            break
        if match := SECTION_LINE.fullmatch(line):
            order = int(match[1])
        elif not order and (match := COUNT_LINE.fullmatch(line)):
            declared_counts[int(match[1])] = int(match[2])
        elif line:
            try:
                _add_arpa_entry(tables, line.split(), order)
            except ValueError:
                expected = "'ngram ORDER=COUNT' or '\\1-grams:'"
                if order:
                    expected = f"a log probability, {order} words and an optional back-off weight"
                if order > 1:
                    expected += ", where each word is a 1-gram"
                raise AvflowError(
                    f"{source_name}:{line_number}: expected {expected}, got '{raw_line.strip()}'"
                ) from None
            actual_counts[order] += 1
    for order in sorted(declared_counts | actual_counts):
        if declared_counts[order] != actual_counts[order]:
            raise AvflowError(
                f"{source_name}: the header declares {declared_counts[order]} {order}-grams, "
                f"but the file has {actual_counts[order]}"
            )
    return build_ngram_model(tables)


def _add_arpa_entry(tables: BackoffTables, fields: list[str], order: int) -> None:
    """Add one line's n-gram to `tables`, or raise ValueError."""
    ngram = tuple(fields[1 : order + 1])
    (backoff,) = map(float, fields[order + 1 :] or ["0"])
    probability = float(fields[0])
    if not (len(ngram) == order > 0 and probability <= 0 and backoff < math.inf):
        raise ValueError
    if order > 1 and any((word,) not in tables.probabilities for word in ngram):
        raise ValueError
    probability *= math.log(10)
    if probability >= tables.probabilities.get(ngram, -math.inf):
        tables.probabilities[ngram] = probability
        tables.backoffs[ngram] = backoff * math.log(10)


def estimate_kneser_ney(
    sentences: Iterable[Sequence[str]], extra_words: Collection[str], order: int, discount: float
) -> BackoffTables:
    """Estimate an interpolated Kneser-Ney model, whose lowest order is uniform.

    Args:
        sentences: The words of each training sentence.
        extra_words: Words that belong to the vocabulary even if no sentence has them.
        order: The length of the longest n-grams.
        discount: The count that is subtracted from each n-gram, from 0 to 1.
    """
    # The longest n-gram at each position counts its occurrences. The others count the distinct
    # words that precede them.
    counts: Counter[Ngram] = Counter()
    for sentence in sentences:
        tokens = (SENTENCE_START, *sentence, SENTENCE_END)
        counts.update(tokens[max(0, end - order) : end] for end in range(2, len(tokens) + 1))
    for length in range(order, 1, -1):
        counts.update([ngram[1:] for ngram in counts if len(ngram) == length])
    counts_by_history: dict[Ngram, dict[str, int]] = defaultdict(dict)
    for ngram, count in counts.items():
        counts_by_history[ngram[:-1]][ngram[-1]] = count
    counts_by_history[()] = dict.fromkeys(sorted(extra_words), 0) | counts_by_history[()]

    tables = BackoffTables({}, {})
    for history in sorted(counts_by_history, key=len):
        word_counts = counts_by_history[history]
        total_count = sum(word_counts.values())
        backoff_mass = discount * sum(map(bool, word_counts.values())) / total_count
        for word, count in word_counts.items():
            lower_probability = 1 / len(word_counts)
            if history:
                lower_probability = math.exp(tables.probabilities[*history[1:], word])
            probability = max(count - discount, 0) / total_count + backoff_mass * lower_probability
            tables.probabilities[*history, word] = math.log(probability)
        if history:
            tables.backoffs[history] = math.log(backoff_mass)
    return tables


def build_ngram_model(tables: BackoffTables) -> LanguageModel:
    """Convert `tables` to an acceptor, with a state for each history that affects a probability."""
    max_order = max(map(len, tables.probabilities), default=0)
    histories = [ngram[:-1] for ngram in tables.probabilities]
    for ngram, weight in tables.backoffs.items():
        if weight and len(ngram) < max_order:
            histories.append(ngram)
    states: dict[Ngram, int] = {(SENTENCE_START,): 0, (): 1}
    for history in histories:
        # Pruning can remove a history's prefix, without which no arc would reach the history.
        for length in range(1, len(history) + 1):
            states.setdefault(history[:length], len(states))

    def find_state(history: Ngram) -> int:
        return states[history] if history in states else find_state(history[1:])

    arcs = []
    excluded_words = {SENTENCE_START, SENTENCE_END, *IGNORED_WORDS}
    for ngram in dict.fromkeys([*tables.probabilities, *states]):
        if ngram and ngram[-1] not in excluded_words:
            weight = tables.score_last_word(ngram)
            arcs.append((states[ngram[:-1]], ngram[-1], find_state(ngram), weight))
    final_weights = dict.fromkeys(states.values(), 0.0)
    backoffs = {}
    for history, state in states.items():
        if (SENTENCE_END,) in tables.probabilities:
            final_weights[state] = tables.score_last_word((*history, SENTENCE_END))
        if history:
            backoff_weight = tables.backoffs.get(history, 0.0) if max_order > 1 else 0.0
            backoffs[state] = (find_state(history[1:]), backoff_weight)
    return LanguageModel.from_arcs(arcs, final_weights, backoffs)
