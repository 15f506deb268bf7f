"""Synthetic values for the inputs of the built-in stages, for the conformance kit."""

from functools import cache
from typing import Any

import numpy as np

from ..types.faces import Face, Faces
from ..types.labels import SILENT_VISEME, Labels, Segment
from ..types.results import Bigram, Decoding
from ..types.signals import Audio, Features, Video
from ..types.voices import Voices
from . import voice
from .corpus import CLIP_DURATION
from .face import FRAME_RATE, render_frames

VISEME_BY_PHONE = {
    "sil": SILENT_VISEME,
    "aa": "I",
    "iy": "I",
    "ao": "G",
    "uw": "B",
    "m": "C",
    "n": "J",
    "s": "H",
    "sh": "F",
    "f": "A",
}
# The index of the 48x64 mouth crop in the frames of a synthetic video.
MOUTH_CROP = np.s_[:, 100:148, 56:120]


@cache
def create_example(seed: int) -> dict[str, Any]:
    """Return the values of one synthetic utterance, by input name. Do not modify them."""
    rng = np.random.default_rng(seed)
    words, phones = voice.generate_sentence(rng, CLIP_DURATION)
    video = Video(np.array(list(render_frames(rng, phones))), FRAME_RATE)
    return {
        "words": words,
        "text": " ".join(words.spoken),
        "phones": phones,
        **_create_audio_inputs(rng, phones, len(video)),
        **_create_viseme_inputs(rng, phones, video),
        **_create_video_inputs(rng, video),
    }


def _create_audio_inputs(
    rng: np.random.Generator, phones: Labels, frame_count: int
) -> dict[str, Any]:
    speech = Audio(voice.synthesize_speech(rng, phones), voice.SAMPLE_RATE)
    noise = Audio(rng.normal(0, 0.01, len(speech)), voice.SAMPLE_RATE)
    mixture = Audio(speech.samples + noise.samples, voice.SAMPLE_RATE)
    upsampled = mixture.resample(2 * voice.SAMPLE_RATE)
    # The second microphone's speaker is the first one's, reversed in time.
    sources = np.column_stack([speech.samples, speech.samples[::-1]])
    microphones = sources + 0.1 * sources[:, ::-1]
    powers = np.square(microphones).reshape(frame_count, -1, 2).mean(axis=1)
    is_active = powers > 10 * powers[:, ::-1]
    return {
        **dict.fromkeys(("speech_power", "mixture_power"), Features(powers, FRAME_RATE)),
        "microphones": Features(microphones, voice.SAMPLE_RATE),
        "activity": Features(is_active.astype(np.float32), FRAME_RATE),
        **dict.fromkeys(("audio", "others", "talkers", "reference"), speech),
        **dict.fromkeys(("noise", "events", "music"), noise),
        **dict.fromkeys(("noisy", "mixture", "estimate"), mixture),
        "segments": Labels([Segment("background", 0.0, 0.5), Segment("vocal", 1.0, 2.0)]),
        "original": Features(upsampled.samples[:, None], upsampled.rate),
        "voices": Voices(speech, noise, Features(np.zeros(frame_count), FRAME_RATE)),
    }


def _create_viseme_inputs(rng: np.random.Generator, phones: Labels, video: Video) -> dict[str, Any]:
    visemes = [phone._replace(label=VISEME_BY_PHONE[phone.label]) for phone in phones]
    labels = Labels(visemes, silence=SILENT_VISEME).merged()
    names = tuple(sorted(set(VISEME_BY_PHONE.values())))
    frame_labels = labels.at(video.times)
    is_reference = frame_labels[:, None] == np.array(names)
    weights = 2 * is_reference + rng.random(is_reference.shape)
    posteriors = Features(weights / weights.sum(axis=1, keepdims=True), FRAME_RATE, names=names)
    is_boundary = frame_labels != np.roll(frame_labels, 1)
    return {
        "labels": labels,
        "scores": posteriors,
        "states": posteriors,
        "boundaries": Features(0.1 + 0.8 * is_boundary, FRAME_RATE),
        "lm": Bigram(names, np.full((len(names), len(names)), len(names) ** -2.0)),
        "visemes": Decoding(labels, posteriors),
    }


def _create_video_inputs(rng: np.random.Generator, video: Video) -> dict[str, Any]:
    frame_count = len(video)
    mouth = Video(video.frames[MOUTH_CROP], FRAME_RATE)
    points = np.tile(rng.uniform(12, 36, (12, 2)), (frame_count, 1, 1))
    pixels = mouth.frames[:, 12:36:6, 20:44:8].reshape(frame_count, -1)
    confidence = Features(np.ones(frame_count), FRAME_RATE)
    box = Features(np.full((frame_count, 3), 0.5), FRAME_RATE)
    return {
        "video": video,
        "mouth": mouth,
        "points": Features(points, FRAME_RATE),
        "confidence": confidence,
        "features": Features(pixels / 255, FRAME_RATE),
        "faces": Faces([Face(mouth, confidence, box, look=np.ones(1))]),
    }
