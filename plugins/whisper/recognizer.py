"""The Whisper nodes."""

from typing import Annotated, Any

import numpy as np
from annotated_types import Ge

from avflow import Audio, Labels, Pretrained, Segment, Speakers, Table, node, note

from ..common.attribution import attribute_words
from .coverage import find_gaps, remove_leakage, transcribe_streams
from .decoding import Decoder, Transcripts, Word
from .loading import load_model
from .overlap import Tracks, plan_streams
from .segmentation import SAMPLE_RATE, split_utterances

DEFAULT_MODEL = Pretrained("openai/whisper-small")


@node(stage="recogniser", longest=6 * 3600, requires="avflow[whisper]")
def words(
    audio: Audio, *, model: Pretrained = DEFAULT_MODEL, language: str | None = None, device: str
) -> Labels:
    """Recognize words, with their punctuation and times.

    model: a Whisper model on the hub, or a directory that contains one.
    language: such as `en`. By default it is detected for each utterance.
    """
    recognized = _recognize_words(audio, model, language, device, allow_numerals=True)
    return Labels([Segment(word.text, word.start, word.end) for word in recognized])


@node(longest=6 * 3600, requires="avflow[whisper]")
def text(
    audio: Audio, *, model: Pretrained = DEFAULT_MODEL, language: str | None = None, device: str
) -> str:
    """Recognize a transcript with its numbers spelled out, as forced alignment needs it."""
    recognized = _recognize_words(audio, model, language, device, allow_numerals=False)
    return "".join(" " * word.has_leading_space + word.text for word in recognized).strip()


@node(longest=6 * 3600, requires="avflow[whisper]")
def conversation(
    audio: Audio,
    speech: Audio,
    speakers: Speakers,
    *,
    model: Pretrained = DEFAULT_MODEL,
    language: str | None = None,
    separate_overlap: bool = True,
    thread_count: Annotated[int, Ge(1)] = 1,
    device: str,
) -> Table:
    """List each word's `text`, `start`, `end`, `person` and `language`.

    `person` is the speaker's number, or None. Those up to the row's `face_count` are seen. A row
    with empty `text` is detected speech for which Whisper gave no words.

    speech: the denoised speech in `audio`. It includes that of `speakers`, and may have more.
    separate_overlap: where speakers overlap, transcribe each one's own track.
    thread_count: the number of CPU threads for Whisper.
    """
    mixture = audio.resample(SAMPLE_RATE)
    if not len(mixture):
        return Table([])
    speech = speech.resample_like(mixture)
    tracks = _list_tracks(speech, speakers)
    if separate_overlap:
        streams = plan_streams(mixture, speech, tracks)
    else:
        streams = [split_utterances(mixture)]
    if not any(streams):
        return Table([])
    decoder = Decoder(load_model(model, device, thread_count), language)
    transcripts = remove_leakage(transcribe_streams(decoder, streams))
    return Table(
        [row | {"face_count": speakers.face_count} for row in _build_rows(transcripts, tracks)]
    )


def _recognize_words(
    audio: Audio, model: Pretrained, language: str | None, device: str, *, allow_numerals: bool
) -> list[Word]:
    utterances = split_utterances(audio.resample(SAMPLE_RATE))
    if not utterances:
        return []
    decoder = Decoder(load_model(model, device, 1), language, allow_numerals=allow_numerals)
    recognized = []
    for utterance, utterance_words in transcribe_streams(decoder, [utterances]).items():
        recognized += utterance_words
        for gap in find_gaps(utterance, utterance_words):
            note(f"no words were recognized in the speech at {gap.start:.1f}-{gap.end:.1f} s")
    return recognized


def _list_tracks(speech: Audio, speakers: Speakers) -> Tracks:
    """Return the track of each speaker who speaks, and under None the rest of `speech`."""
    tracks: Tracks = {}
    residual = speech.samples
    for number, speaker in enumerate(speakers.people, start=1):
        if np.any(speaker.audio.samples):
            tracks[number] = speaker.audio.resample_like(speech)
            residual = residual - tracks[number].samples
    return {None: Audio(residual, speech.rate, speech.start)} | tracks


def _build_rows(transcripts: Transcripts, tracks: Tracks) -> list[dict[str, Any]]:
    rows = []
    mixture_rows = []
    for utterance, utterance_words in transcripts.items():
        gaps = find_gaps(utterance, utterance_words)
        for word in [*utterance_words, *(Word("", gap.start, gap.end, "", False) for gap in gaps)]:
            row: dict[str, Any] = {"text": word.text, "start": word.start, "end": word.end}
            row |= {"person": utterance.speaker, "language": word.language or None}
            rows.append(row)
            if word.text and not utterance.is_separated:
                mixture_rows.append(row)
    segments = [Segment(row["text"], row["start"], row["end"]) for row in mixture_rows]
    for row, person in zip(mixture_rows, attribute_words(segments, tracks), strict=True):
        row["person"] = person
    return sorted(rows, key=lambda row: row["start"])
