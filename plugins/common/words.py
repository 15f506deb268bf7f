"""Text normalization and tokenization for any script, and word positions in a sentence."""

import re
import unicodedata
from itertools import groupby
from typing import Annotated

from annotated_types import Ge

from avflow import Labels

# Counted from 1, without silence: GRID's color is 2, and its keywords are 4 and 5.
Position = Annotated[int, Ge(1)]
KEYWORD_POSITIONS = (4, 5)
GRID_SENTENCE = re.compile(
    r"(bin|lay|place|set) (blue|green|red|white) (at|by|in|with) \w \w+ (again|now|please|soon)"
)
# The apostrophe, the joiners of Persian and Indic scripts, and Catalan's and Hebrew's marks.
INTRAWORD_PUNCTUATION = "'\u200c\u200d\u00b7\u05f3\u05f4"


def normalize_text(text: str) -> str:
    """Return `text` in lowercase NFC, with plain apostrophes and no soft hyphens."""
    lowercase = unicodedata.normalize("NFKC", text).lower()
    return unicodedata.normalize("NFC", lowercase).replace("\u2019", "'").replace("\u00ad", "")


def split_words(text: str) -> list[str]:
    """Return the normalized words of `text`, without punctuation."""
    words = []
    for is_word, characters in groupby(normalize_text(text), _is_word_character):
        word = "".join(characters).strip(INTRAWORD_PUNCTUATION)
        if is_word and word:
            words.append(word)
    return words


def _is_word_character(character: str) -> bool:
    # Unlike `\w`, this includes combining marks, such as Hindi's vowel signs.
    return unicodedata.category(character)[0] in "LMN" or character in f"{INTRAWORD_PUNCTUATION}_"


def get_words_by_position(words: Labels, positions: tuple[int, ...]) -> list[str | None]:
    """Return the spoken word at each of `positions`, or None past the end of the sentence."""
    spoken = words.spoken
    return [spoken[position - 1] if position <= len(spoken) else None for position in positions]
