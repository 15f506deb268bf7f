"""The overrides with which the demo runs the `vsep` graph on the base install."""

from .voice import LEXICON_PATH

# The default aligner and the bigram's CMUdict counts both need the `align` extra.
DEMO_SETTINGS = {
    "phones.map": "align.equal",
    "phones.with.lexicon": str(LEXICON_PATH),
    "vsr.lm.with.dictionary": 0,
}
