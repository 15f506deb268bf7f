"""Detect speech with Silero's voice activity detector, and cut it into utterances."""

from dataclasses import dataclass

import numpy as np
import scipy

from avflow import Array, Audio, Seconds

from ..common.filters import close_gaps, compute_moving_mean

SAMPLE_RATE = 16000
FRAME_LENGTH = 512
FRAME_RATE = SAMPLE_RATE / FRAME_LENGTH
# Speech is a run of frames above the lower probability that reaches the upper one.
ONSET_PROBABILITY, OFFSET_PROBABILITY = 0.5, 0.3
MIN_PAUSE_FRAMES = 7
MIN_SPEECH_FRAMES = 6
# Longer speech is cut at its lowest power, so that Whisper's windows can be filled.
MAX_SEGMENT_FRAMES = 312
POWER_WINDOW_FRAMES = 5
# The detector and Whisper miss quiet speech, so their input is amplified to this amplitude.
TARGET_AMPLITUDE = 0.1
MAX_GAIN = 100.0
GAIN_WINDOW_FRAMES = 95
# The audio on either side of an utterance that Whisper gets too.
PADDING_SECONDS = 0.25

# A start frame, and an exclusive end frame.
type FrameRange = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Utterance:
    """A segment of detected speech."""

    audio: Audio
    """The speech from `start` to `end`, with padding."""
    start: Seconds
    end: Seconds
    speaker: int | None = None
    """The dominant speaker's number, if known."""
    is_separated: bool = False
    """Whether `audio` is the speaker's own track, and not the mixture."""


def compute_frame_power(audio: Audio) -> Array:
    """Return the mean square of each frame, smoothed."""
    samples = np.pad(audio.samples, (0, -len(audio) % FRAME_LENGTH))
    power = np.square(samples.reshape(-1, FRAME_LENGTH), dtype=np.float64).mean(axis=1)
    return np.maximum(compute_moving_mean(power, POWER_WINDOW_FRAMES), 0)


def amplify_quiet_audio(audio: Audio) -> Audio:
    """Apply a slowly varying gain, of at least 1, that brings peaks to `TARGET_AMPLITUDE`."""
    peaks = scipy.ndimage.maximum_filter1d(compute_frame_power(audio), GAIN_WINDOW_FRAMES)
    envelope = np.sqrt(np.maximum(compute_moving_mean(peaks, GAIN_WINDOW_FRAMES), 1e-20))
    gains = np.clip(TARGET_AMPLITUDE / envelope, 1, MAX_GAIN).astype(np.float32)
    samples = audio.samples * np.repeat(gains, FRAME_LENGTH)[: len(audio)]
    return Audio(samples, audio.rate, audio.start)


def detect_speech(audio: Audio) -> Array:
    """Return whether each frame of 16 kHz `audio` is speech."""
    from faster_whisper.vad import get_vad_model

    samples = np.pad(amplify_quiet_audio(audio).samples, (0, -len(audio) % FRAME_LENGTH))
    probabilities = get_vad_model()(samples).reshape(-1)
    is_speech = np.zeros(len(probabilities), bool)
    for start, end in find_runs(probabilities > OFFSET_PROBABILITY):
        is_speech[start:end] = probabilities[start:end].max() > ONSET_PROBABILITY
    return is_speech


def find_runs(mask: Array) -> list[FrameRange]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def find_segments(is_speech: Array, power: Array) -> list[FrameRange]:
    """Return the runs of speech, each of at most `MAX_SEGMENT_FRAMES`."""
    segments = []
    for start, end in find_runs(close_gaps(is_speech, MIN_PAUSE_FRAMES)):
        if end - start < MIN_SPEECH_FRAMES:
            continue
        while end - start > MAX_SEGMENT_FRAMES:
            earliest = start + MAX_SEGMENT_FRAMES // 3
            latest = min(start + MAX_SEGMENT_FRAMES, end - MAX_SEGMENT_FRAMES // 3)
            boundary = earliest + int(power[earliest:latest].argmin())
            segments.append((start, boundary))
            start = boundary
        segments.append((start, end))
    return segments


def cut_utterance(
    audio: Audio,
    segment: FrameRange,
    neighbors: list[FrameRange],
    speaker: int | None = None,
    *,
    is_separated: bool = False,
) -> Utterance:
    """Cut `segment` from `audio`. Its padding ends halfway to the nearest of `neighbors`."""
    first, last = segment
    padding_frames = PADDING_SECONDS * FRAME_RATE
    left_limits = [(end + first) / 2 for _, end in neighbors if end <= first]
    right_limits = [(last + start) / 2 for start, _ in neighbors if start >= last]
    padded_first = max([first - padding_frames, 0, *left_limits])
    padded_last = min([last + padding_frames, *right_limits])
    excerpt = audio.slice(
        audio.start + padded_first / FRAME_RATE, audio.start + padded_last / FRAME_RATE
    )
    start = audio.start + first / FRAME_RATE
    end = audio.start + min(last / FRAME_RATE, audio.duration)
    return Utterance(excerpt, start, end, speaker, is_separated)


def split_utterances(audio: Audio) -> list[Utterance]:
    """Return the utterances of 16 kHz `audio`, in time order."""
    if not len(audio):
        return []
    segments = find_segments(detect_speech(audio), compute_frame_power(audio))
    return [cut_utterance(audio, segment, segments) for segment in segments]
