"""Normalize transcripts, extract a keyword, and attribute words to speakers."""

from avflow import Audio, AvflowError, Labels, Segment, Speakers, Table, node

from ..common.attribution import attribute_words
from ..common.words import Position, get_words_by_position, normalize_text, split_words


@node
def transcript(words: Labels | None = None, text: str | None = None) -> Labels:
    """Normalize a transcript to lowercase words. Without an alignment, all their times are 0."""
    if words is not None and words.end:
        segments = []
        for label, start, end in words:
            word = "sil" if label in words.silences else normalize_text(label)
            segments.append(Segment(word, start, end))
        return Labels(segments)
    if words is not None:
        text = " ".join(words.spoken)
    if text is None:
        raise AvflowError("there is no transcript: the corpus needs an 'alignment' or a 'text'")
    return Labels([Segment(word, 0, 0) for word in split_words(text)])


@node
def cue(words: Labels, *, position: Position | None = None) -> str | None:
    """Return the word at `position`, which identifies the target to a decoder; by default, None."""
    return get_words_by_position(words, (position,))[0] if position else None


@node
def speaker_text(words: Table, *, person: int | None = None) -> str:
    """Join the `text` of one speaker's rows, or by default of all rows."""
    rows = [row for row in words.rows if person is None or row["person"] == person]
    return " ".join(row["text"] for row in rows if row["text"])


@node
def attributed(words: Labels, speakers: Speakers) -> Table:
    """List each word's `text`, `start` and `end`, and its speaker's number as `person`, if any."""
    tracks: dict[int | None, Audio] = {
        number: speaker.audio for number, speaker in enumerate(speakers.people, start=1)
    }
    rows = []
    for word, person in zip(words, attribute_words(words.segments, tracks), strict=True):
        rows.append({"text": word.label, "start": word.start, "end": word.end, "person": person})
    return Table(rows)
