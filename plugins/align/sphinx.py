"""Forced alignment with pocketsphinx's US English model."""

from pathlib import Path
from typing import Any

import numpy as np

from avflow import Audio, Labels, Segment, node, note

from ..common.lexicon import Lexicon, find_pronunciations, import_pocketsphinx, read_lexicon
from ..common.words import split_words

SAMPLE_RATE = 16000
FRAME_RATE = 100
# A frame's index marks where its 25.6 ms window starts; its 10 ms step lies in the middle.
FRAME_DELAY_SECONDS = 0.008
# Pruning is disabled, so that an unusual accent cannot lose the only path.
UNPRUNED_BEAMS = {"beam": 1e-200, "wbeam": 1e-200, "pbeam": 1e-200}
# Studio silence does not match the model's, and is then aligned to the closure of an initial /b/
# or /p/. Dither 30 dB below the speech prevents that.
DITHER_RMS_FRACTION = 0.03


@node(stage="aligner", longest=120, requires="avflow[align]")
def sphinx(
    audio: Audio,
    words: Labels | None = None,
    text: str | None = None,
    *,
    lexicon: Path | None = None,
) -> Labels:
    """Align English speech with its transcript, as lowercase ARPAbet phones.

    The transcript is the labels of `words`, or else `text`. With neither, the words are recognized.

    lexicon: pronunciations in CMUdict's format, which add to CMUdict's or replace them. Those
        of other words are guessed, with a warning.
    """
    pcm = _encode_pcm(audio)
    if words is not None:
        text = " ".join(words.spoken)
    if text is None:
        note("no transcript, so the words were recognized automatically")
        text = _recognize_text(pcm)
    transcript = split_words(text)
    phones = [("sil", 0)]
    if transcript:
        pronunciations = find_pronunciations(transcript, read_lexicon(lexicon), guess=True)
        phones = _align_phones(pcm, transcript, pronunciations)

    inner_boundaries = [frame / FRAME_RATE + FRAME_DELAY_SECONDS for _, frame in phones[1:]]
    boundaries = [0.0, *inner_boundaries, audio.duration]
    segments = [
        Segment(phone, boundaries[index], boundaries[index + 1])
        for index, (phone, _) in enumerate(phones)
    ]
    return Labels(segments).shifted(audio.start)


def _encode_pcm(audio: Audio) -> bytes:
    """Return dithered, peak-normalized 16-bit samples at 16 kHz."""
    samples = audio.resample(SAMPLE_RATE).samples
    if not samples.any():
        raise ValueError("input 'audio' is silent")
    dither = np.random.default_rng(0).normal(0, DITHER_RMS_FRACTION * samples.std(), len(samples))
    samples = samples + dither
    return (samples * (30000 / np.abs(samples).max())).astype("<i2").tobytes()


def _run_decoder(decoder: Any, pcm: bytes) -> None:
    decoder.start_utt()
    decoder.process_raw(pcm, full_utt=True)
    decoder.end_utt()


def _recognize_text(pcm: bytes) -> str:
    decoder = import_pocketsphinx().Decoder(loglevel="FATAL")
    _run_decoder(decoder, pcm)
    hypothesis = decoder.hyp()
    return hypothesis.hypstr if hypothesis else ""


def _align_phones(pcm: bytes, transcript: list[str], lexicon: Lexicon) -> list[tuple[str, int]]:
    """Return each phone and its first frame's index."""
    # A decoder adapts to its input, so each utterance gets a new one.
    decoder = import_pocketsphinx().Decoder(
        lm=None, dict=None, bestpath=False, loglevel="FATAL", **UNPRUNED_BEAMS
    )
    for word, variants in lexicon.items():
        for number, phones in enumerate(variants, 1):
            decoder.add_word(word if number == 1 else f"{word}({number})", phones, False)
    # The first pass aligns the words, and the second their phones.
    decoder.set_align_text(" ".join(transcript))
    _run_decoder(decoder, pcm)
    if decoder.hyp() is None:
        raise ValueError("the transcript cannot be aligned with the audio")
    decoder.set_alignment()
    _run_decoder(decoder, pcm)
    return [
        ("sil" if phone.name.startswith("+") else phone.name.lower(), phone.start)
        for phone in decoder.get_alignment().phones()
    ]
