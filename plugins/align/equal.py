"""Phone times from word times alone, with no acoustic model."""

from pathlib import Path

import numpy as np

from avflow import SILENCES, Labels, Segment, node

from ..common.lexicon import read_lexicon
from ..common.words import normalize_text


@node(stage="aligner")
def equal(words: Labels, *, lexicon: Path) -> Labels:
    """Lower-case phones that divide each word's duration equally. It needs no extra.

    lexicon: pronunciations in CMUdict's format. Each word takes its first pronunciation.
    """
    if words.end <= 0:
        raise ValueError("input 'words' must have word times, got a transcript without them")
    pronunciations = read_lexicon(lexicon)
    segments = []
    for label, start, end in words:
        word = normalize_text(label)
        if label in SILENCES:
            phones = ["sil"]
        elif word in pronunciations:
            phones = pronunciations[word][0].lower().split()
        else:
            raise ValueError(f"lexicon '{lexicon}' has no pronunciation for '{label}'")
        boundaries = np.linspace(start, end, len(phones) + 1).tolist()
        for index, phone in enumerate(phones):
            segments.append(Segment(phone, boundaries[index], boundaries[index + 1]))
    return Labels(segments)
