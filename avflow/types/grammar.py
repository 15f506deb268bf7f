"""Slot grammars: a sentence is one word from each slot, in order."""

import unicodedata
from dataclasses import dataclass

from ..support.errors import AvflowError


@dataclass(frozen=True)
class Slot:
    """A position in a sentence, and the words that are allowed there."""

    name: str
    words: tuple[str, ...]
    optional: bool = False
    repeats: bool = False


Grammar = tuple[Slot, ...]


def normalize_keyword(cue: str) -> str:
    return unicodedata.normalize("NFKC", cue).strip().lower()


def constrain_grammar(grammar: Grammar, cue: str | None) -> Grammar:
    """Restrict the slot that contains the keyword `cue` to that word.

    Raises:
        AvflowError: If `cue` is given, and is not in exactly one non-repeating slot.
    """
    if not cue:
        return grammar
    keyword = normalize_keyword(cue)
    matching_slots = [slot for slot in grammar if keyword in slot.words and not slot.repeats]
    if len(matching_slots) != 1:
        raise AvflowError(
            f"cue '{cue}' must be a word of exactly one slot of the grammar, "
            f"got {len(matching_slots)} non-repeating slots that contain it"
        )
    slots = list(grammar)
    slots[grammar.index(matching_slots[0])] = Slot(matching_slots[0].name, (keyword,))
    return tuple(slots)
