"""Pronunciations, from CMUdict and from files in its format."""

import re
import unicodedata
from collections.abc import Collection
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from avflow import SILENCES, AvflowError, Validate, note, read_text

from .words import normalize_text

# Each word's pronunciations, as space-separated ARPAbet phones.
Lexicon = dict[str, list[str]]

GRAPHEME_TO_PHONES = (
    {letter: letter.upper() for letter in "bdfgklmnprstvwz"}
    | {"c": "K", "h": "HH", "j": "JH", "q": "K", "x": "K S"}
    | {"ch": "CH", "ck": "K", "ng": "NG", "ph": "F", "sh": "SH", "th": "TH"}
    | {"a": "AE", "e": "EH", "i": "IH", "o": "OW", "u": "AH", "y": "IY", "ee": "IY", "oo": "UW"}
)
# A shorter prefix of an unknown word is pronounced by its graphemes, even if CMUdict lists it.
MIN_PREFIX_LENGTH = 4
# A larger lexicon would make a word loop or an n-gram too slow to decode.
MAX_ADDED_WORD_COUNT = 5000
COMMENT = re.compile(r"^\s*;;;.*|(^|\s)#.*")
LEXICON_ENTRY = re.compile(
    r"""(?P<word>[^\s,;]+?|[,;]\S*?)(\(\d+\))?(\s+\d*\.\d+|\s+1(?=\s))*\s+(?P<phones>[^,;"]+)"""
)
STRESSED_VOWEL = re.compile(r"\b([AEIOU][A-Z])[012]\b", re.IGNORECASE)


def read_lexicon(path: Path | None) -> Lexicon:
    """Read lines of `word PHONE PHONE`. A repeated word, or `word(2)`, is another pronunciation.

    ARPAbet's stress marks are removed, and so are the probabilities that Kaldi and MFA put before
    the phones. Phones become uppercase, unless case distinguishes two of them.

    Raises:
        AvflowError: If a line is malformed, or the file has no pronunciation.
    """
    if path is None:
        return {}
    entries = []
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        content = COMMENT.sub("", line).strip()
        if not content:
            continue
        entry = LEXICON_ENTRY.fullmatch(content)
        # Before a tab, a space would turn the second word of a phrase into a phone.
        is_phrase = "\t" in content and " " in content.partition("\t")[0].strip()
        if entry is None or is_phrase:
            raise AvflowError(
                f"{path}:{line_number}: expected 'word PHONE PHONE', separated by spaces or tabs, "
                f"got '{content}'"
            )
        phones = STRESSED_VOWEL.sub(r"\1", entry["phones"]).split()
        entries.append((normalize_text(entry["word"]), phones))

    if not entries:
        raise AvflowError(f"{path}: the lexicon has no pronunciations")
    phone_names = {phone for _, phones in entries for phone in phones}
    is_case_sensitive = len({phone.upper() for phone in phone_names}) < len(phone_names)
    lexicon: Lexicon = {}
    for word, phones in entries:
        pronunciation = " ".join(phones) if is_case_sensitive else " ".join(phones).upper()
        if pronunciation not in lexicon.setdefault(word, []):
            lexicon[word].append(pronunciation)
    return lexicon


LexiconPath = Annotated[Path | None, Validate(read_lexicon)]


def list_added_words(path: Path | None) -> list[str]:
    """Return the words of the lexicon at `path`, unless it is a whole dictionary."""
    lexicon = read_lexicon(path)
    if len(lexicon) > MAX_ADDED_WORD_COUNT:
        note(f"'lexicon' has over {MAX_ADDED_WORD_COUNT:,} words, so the vocabulary gains none")
        return []
    return [word for word in lexicon if word not in SILENCES and word[0] not in "<[!"]


def import_pocketsphinx() -> Any:
    """Return the `pocketsphinx` module, or raise AvflowError if it is not installed."""
    try:
        import pocketsphinx
    except ImportError as error:
        raise AvflowError(
            "pocketsphinx is required for forced alignment and CMUdict; "
            "install avflow with its 'align' extra"
        ) from error
    return pocketsphinx


@cache
def load_cmudict() -> Lexicon:
    """Return the copy of CMUdict that pocketsphinx ships."""
    path = Path(import_pocketsphinx().get_model_path("en-us/cmudict-en-us.dict"))
    lexicon: Lexicon = {}
    for line in path.read_text("utf-8").splitlines():
        word, phones = line.split(maxsplit=1)
        lexicon.setdefault(word.partition("(")[0], []).append(phones)
    lexicon["z"].append("Z EH D")  # British, as in GRID
    return lexicon


def find_dictionary_pronunciations(words: Collection[str]) -> Lexicon:
    """Return the pronunciations of those `words` that CMUdict has, if it is installed."""
    if not words or not find_spec("pocketsphinx"):
        return {}
    return {word: load_cmudict()[word] for word in sorted(words) if word in load_cmudict()}


def find_pronunciations(words: list[str], lexicon: Lexicon, *, guess: bool = False) -> Lexicon:
    """Return the pronunciations of `words`, from `lexicon` or else from CMUdict.

    Args:
        guess: Whether to derive an unknown word's pronunciation from its spelling.

    Raises:
        ValueError: If a word is unknown, and `guess` is false or the word is not in Latin letters.
    """
    custom = dict(lexicon)
    unknown = sorted({word for word in words if word not in custom and word not in load_cmudict()})
    unguessable = [word for word in unknown if not (guess and _fold_to_ascii(word).isalpha())]
    if unguessable:
        raise ValueError(
            f"no pronunciation for {', '.join(map(repr, unguessable))}: "
            "spell numbers out, or give a 'lexicon' file"
        )
    if unknown:
        note(f"not in CMUdict or 'lexicon', so guessed from their spelling: {', '.join(unknown)}")
    for word in unknown:
        custom[word] = [_guess_pronunciation(_fold_to_ascii(word))]
    return {word: custom.get(word) or load_cmudict()[word] for word in words}


def _fold_to_ascii(word: str) -> str:
    """Remove accents and apostrophes. Letters of other scripts become question marks."""
    decomposed = unicodedata.normalize("NFD", word.replace("'", ""))
    letters = [character for character in decomposed if not unicodedata.combining(character)]
    return "".join(letters).encode("ascii", "replace").decode()


def _guess_pronunciation(word: str) -> str:
    """Pronounce the longest prefix that is a known word or grapheme, and recurse on the rest."""
    for length in range(len(word), 0, -1):
        prefix, suffix = word[:length], word[length:]
        if length >= MIN_PREFIX_LENGTH and prefix in load_cmudict():
            phones = load_cmudict()[prefix][0]
        elif prefix in GRAPHEME_TO_PHONES:
            phones = GRAPHEME_TO_PHONES[prefix]
            suffix = suffix.lstrip(prefix[-1])  # a doubled letter is one phone
        else:
            continue
        return f"{phones} {_guess_pronunciation(suffix)}".strip()
    return ""
