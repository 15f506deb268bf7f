"""The aligner that needs no acoustic model."""

import pytest

from avflow import Labels, Segment
from avflow_plugins import align


@pytest.fixture
def lexicon(write):
    return write("lexicon.txt", "moon M UW1 N\nmoon(2) M UH1 N\n")


def test_equal_divides_word_duration_among_phones(lexicon):
    words = Labels([Segment("sp", 0, 1), Segment("Moon", 1, 2.5)])
    expected = [("sil", 0, 1), ("m", 1, 1.5), ("uw", 1.5, 2), ("n", 2, 2.5)]
    assert list(align.equal(words, lexicon=lexicon)) == expected


@pytest.mark.parametrize(
    ("word", "message"),
    [(Segment("sun", 0, 1), "no pronunciation for 'sun'"), (Segment("moon", 0, 0), "word times")],
)
def test_equal_rejects_unknown_or_untimed_word(lexicon, word, message):
    with pytest.raises(ValueError, match=message):
        align.equal(Labels([word]), lexicon=lexicon)
