"""Read a language model in any of its formats, and list the words that need pronunciations."""

from pathlib import Path

from avflow import AvflowError, LanguageModel, Slot, read_text

from .jsgf import JSGF_LINE, parse_jsgf
from .ngrams import ARPA_HEADER, parse_arpa
from .words import normalize_text

Grammar = tuple[Slot, ...]
# In a slot grammar, this stands for the whole vocabulary.
ANY_WORD = "*"


def read_grammar(path: Path) -> Grammar | LanguageModel:
    """Read an ARPA n-gram, a JSGF grammar or a slot grammar. The content decides which.

    Raises:
        AvflowError: If the file is malformed, or has no word.
    """
    text = read_text(path)
    if ARPA_HEADER.search(text) or ".arpa" in path.suffixes:
        model = parse_arpa(text, str(path))
    elif JSGF_LINE.search(text) or path.suffix == ".jsgf":
        model = parse_jsgf(text, str(path))
    else:
        return _parse_slots(text, path)
    if not model.words:
        raise AvflowError(f"{path}: the language model has no words")
    return model


def list_words(grammar: Grammar | LanguageModel) -> list[str]:
    """Return the words that `grammar` names."""
    if isinstance(grammar, LanguageModel):
        return list(grammar.words)
    return [word for slot in grammar for word in slot.words if word != ANY_WORD]


def _parse_slots(text: str, path: Path) -> Grammar:
    """Parse a line `NAME: word word` for each slot.

    A slot `NAME?` is optional, `NAME+` may repeat, and `NAME*` is both.
    """
    slots = []
    for line_number, line in enumerate(text.splitlines(), 1):
        content = normalize_text(line.partition("#")[0].strip())
        if not content:
            continue
        name, _, word_list = content.partition(":")
        name = name.strip()
        words = word_list.replace(",", " ").replace("|", " ").split()
        if not name or not words:
            raise AvflowError(
                f"{path}:{line_number}: expected 'NAME: word word', a JSGF grammar or an ARPA "
                f"n-gram, got '{content}'"
            )
        unique_words = tuple(dict.fromkeys(words))
        optional, repeats = name[-1] in "?*", name[-1] in "+*"
        slots.append(Slot(name.rstrip("?+*"), unique_words, optional, repeats))
    if not slots:
        raise AvflowError(f"{path}: the grammar has no slots")
    return tuple(slots)
