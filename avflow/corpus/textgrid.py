"""Parse Praat's TextGrid. Its long and short forms have the same values in the same order.

praatio's parser is not used, because it rejects exponents and drops minus signs.
"""

import re
from collections.abc import Iterator

from ..types.labels import Segment

TOKEN_PATTERN = re.compile(
    r"""
    "(?P<string>(?:[^"]|"")*)"
    | !.*            # a comment
    | \[[^\]\n]*\]   # an index, as in "item [1]"
    | (?<![^\s=]) (?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?) (?!\S)
    """,
    re.VERBOSE,
)


class _TokenReader:
    """Reads the quoted strings and the numbers of a text in order, and skips everything else."""

    def __init__(self, text: str) -> None:
        self._tokens = self._tokenize(text)

    @staticmethod
    def _tokenize(text: str) -> Iterator[str | float]:
        for match in TOKEN_PATTERN.finditer(text):
            if match["number"]:
                yield float(match["number"])
            elif match["string"] is not None:
                yield match["string"].replace('""', '"')

    def read_string(self) -> str:
        token = self._read_token()
        if not isinstance(token, str):
            raise ValueError(f"expected quoted text, got {token}")
        return token

    def read_number(self) -> float:
        token = self._read_token()
        if isinstance(token, str):
            raise ValueError(f"expected a number, got {token!r}")
        return token

    def read_time_range(self) -> tuple[float, float]:
        return self.read_number(), self.read_number()

    def _read_token(self) -> str | float:
        token = next(self._tokens, None)
        if token is None:
            raise ValueError("unexpected end of file")
        return token


def parse_interval_tiers(text: str) -> dict[str, list[Segment]]:
    """Return the segments of each interval tier by its name. Point tiers are skipped.

    Raises:
        ValueError: If `text` is not a TextGrid.
    """
    reader = _TokenReader(text)
    if not reader.read_string().startswith("ooTextFile") or reader.read_string() != "TextGrid":
        raise ValueError('expected the header "ooTextFile" "TextGrid"')
    reader.read_time_range()
    tier_count = int(reader.read_number())
    tiers = {}
    for _ in range(tier_count):
        tier_class = reader.read_string()
        tier_name = reader.read_string()
        reader.read_time_range()
        item_count = int(reader.read_number())
        if tier_class == "IntervalTier":
            tiers[tier_name] = [_read_interval(reader) for _ in range(item_count)]
        else:
            for _ in range(item_count):
                reader.read_number()
                reader.read_string()
    return tiers


def _read_interval(reader: _TokenReader) -> Segment:
    start, end = reader.read_time_range()
    return Segment(reader.read_string().strip(), start, end)
