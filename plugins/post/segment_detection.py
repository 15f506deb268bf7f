"""Detect music and vocal sounds, in which the gain of a separator varies from frame to frame."""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Gt, Interval

from avflow import Array, Audio, Labels, Seconds, Segment, node

from ..common.filters import compute_moving_mean, dilate_mask, list_runs
from .sound_classifier import FRAME_RATE, SAMPLE_RATE, classify_frames

type Probability = Annotated[float, Interval(ge=0, le=1)]

# A segment extends from its most probable frame for as long as the probability exceeds this.
CONTINUATION_THRESHOLD = 0.4
MUSIC_SMOOTHING_FRAMES = 2 * FRAME_RATE + 1
MAX_MUSIC_PAUSE_FRAMES = 3 * FRAME_RATE
MIN_MUSIC_FRAMES = 2 * FRAME_RATE
# The residual is inaudible below this fraction of the mixture's power.
MIN_RESIDUAL_FRACTION = 0.002
# A frame has a voice from this probability on. It is low, since other frames may be muted.
VOICE_THRESHOLD = 0.4
# The same without smoothing, for a syllable of a few frames.
BRIEF_VOICE_THRESHOLD = 0.7
# This much of the residual masks the separator's artifacts, which resemble speech.
RESIDUAL_GAIN = 0.2
VOICE_WINDOW_FRAMES = 9
MIN_MUSIC_BACKGROUND_FRAMES = FRAME_RATE
SMOOTHING_FRAMES = 7
MAX_VOCAL_PAUSE_FRAMES = FRAME_RATE // 2
# Below this fraction of its power, the model has deleted a sound. The second is for its edges.
DELETED_FRACTION, ATTENUATED_FRACTION = 0.15, 0.5
MIN_DELETED_FRAMES = 5
BACKGROUND_WINDOW_FRAMES = 8 * FRAME_RATE + 1
# Below this fraction of the denoised power, the selector has removed a segment's speaker.
MIN_SELECTED_FRACTION = 0.25


class _Frames(NamedTuple):
    """One signal's power and class probabilities, each of shape (time,)."""

    power: Array
    speech: Array
    vocal: Array
    music: Array

    @property
    def voice(self) -> Array:
        """The probability of either class. Shouted words divide it between them."""
        return 1 - (1 - self.speech) * (1 - self.vocal)


@node(stage="segment_detector", backend="onnxruntime")
def detect_segments(
    mixture: Audio,
    estimate: Audio,
    speech: Audio | None = None,
    *,
    music_threshold: Probability = 0.65,
    vocal_threshold: Probability = 0.6,
    speech_threshold: Probability = 0.65,
    min_background_duration: Annotated[Seconds, Gt(0)] = 3.0,
) -> Labels:
    """Label `music`, `background` without a voice, and each `vocal` sound that must be kept.

    mixture: the model's input.
    estimate: the model's output.
    speech: the denoised speech of all speakers. Without it, deleted words cannot be told from a
        removed speaker, and are not detected.
    music_threshold: the probability above which music is detected. At 1, none is.
    vocal_threshold: the same for laughter and shouts.
    speech_threshold: the same for words that the model deleted.
    min_background_duration: the shortest `background` segment outside music.
    """
    mixture = mixture.resample(SAMPLE_RATE)
    estimate = estimate.resample_like(mixture)
    denoised = (estimate if speech is None else speech.resample_like(mixture)).samples
    mixed = _analyze_frames(mixture.samples)
    residual = _analyze_frames(mixture.samples - denoised)
    foreground = _analyze_frames(denoised + RESIDUAL_GAIN * (mixture.samples - denoised))
    denoised_power = _compute_frame_powers(denoised, len(mixed.power))
    estimate_power = _compute_frame_powers(estimate.samples, len(mixed.power))

    is_music = _detect_music(mixed, residual, music_threshold)
    is_vocal = _detect_vocal_sounds(mixed, residual, vocal_threshold)
    if speech is not None:
        is_deleted = _detect_deleted_words(mixed, residual, denoised_power, speech_threshold)
        is_vocal |= is_deleted & ~is_music  # Words within music may be lyrics.
    is_vocal = _fill_pauses(dilate_mask(is_vocal, VOICE_WINDOW_FRAMES), MAX_VOCAL_PAUSE_FRAMES)
    for run in list_runs(is_vocal):
        min_estimate_energy = MIN_SELECTED_FRACTION * denoised_power[run].sum()
        is_vocal[run] = estimate_power[run].sum() >= min_estimate_energy

    voice_probability = np.maximum(mixed.voice, foreground.speech)
    has_voice = _smooth(voice_probability) > VOICE_THRESHOLD
    has_voice |= voice_probability > BRIEF_VOICE_THRESHOLD
    has_voice = dilate_mask(has_voice, VOICE_WINDOW_FRAMES) | is_vocal
    is_background = _remove_short_runs(is_music & ~has_voice, MIN_MUSIC_BACKGROUND_FRAMES)
    for run in list_runs(_remove_short_runs(~has_voice, min_background_duration * FRAME_RATE)):
        is_background[run] |= denoised_power[run].sum() < DELETED_FRACTION * mixed.power[run].sum()

    masks = {"music": is_music, "background": is_background, "vocal": is_vocal}
    segments = [
        Segment(label, run.start / FRAME_RATE, min(run.stop / FRAME_RATE, mixture.duration))
        for label, mask in masks.items()
        for run in list_runs(mask)
    ]
    return Labels(sorted(segments, key=lambda segment: segment.start)).shifted(mixture.start)


def _analyze_frames(samples: Array) -> _Frames:
    probabilities = classify_frames(Audio(samples, SAMPLE_RATE)).values
    return _Frames(_compute_frame_powers(samples, len(probabilities)), *probabilities.T)


def _compute_frame_powers(samples: Array, frame_count: int) -> Array:
    frame_length = SAMPLE_RATE // FRAME_RATE
    padded = np.pad(samples, (0, frame_count * frame_length - len(samples)))
    return np.square(padded).reshape(frame_count, frame_length).mean(axis=1).astype(float)


def _smooth(values: Array) -> Array:
    return compute_moving_mean(values, SMOOTHING_FRAMES)


def _detect_music(mixture: _Frames, residual: _Frames, threshold: float) -> Array:
    """Music under speech is clearer in the residual."""
    excess_power = residual.power - MIN_RESIDUAL_FRACTION * mixture.power
    is_audible = compute_moving_mean(excess_power, MUSIC_SMOOTHING_FRAMES) > 0
    probability = np.maximum(mixture.music, residual.music * is_audible)
    is_probable = compute_moving_mean(probability, MUSIC_SMOOTHING_FRAMES).clip(0, 1) > threshold
    is_possible = _fill_pauses(probability > CONTINUATION_THRESHOLD, MAX_MUSIC_PAUSE_FRAMES)
    is_music = _remove_short_runs(_select_runs(is_possible, is_probable), MIN_MUSIC_FRAMES)
    for run in list_runs(is_music):
        is_music[run] = residual.power[run].sum() > MIN_RESIDUAL_FRACTION * mixture.power[run].sum()
    return is_music


def _detect_vocal_sounds(mixture: _Frames, residual: _Frames, threshold: float) -> Array:
    """Decide on the mean over each run, since a crowd's chatter reaches `threshold` at times."""
    probability = np.maximum(mixture.vocal, residual.vocal)
    is_vocal = _fill_pauses(_smooth(mixture.vocal) > CONTINUATION_THRESHOLD, MAX_VOCAL_PAUSE_FRAMES)
    for run in list_runs(is_vocal):
        # The residual must be vocal too, since it is what would be restored.
        is_vocal[run] = (
            np.average(probability[run], weights=np.sqrt(residual.power[run]) + 1e-20) > threshold
            and residual.vocal[run].max() > CONTINUATION_THRESHOLD
        )
    return _remove_short_runs(is_vocal, MIN_DELETED_FRAMES)


def _detect_deleted_words(
    mixture: _Frames, residual: _Frames, denoised_power: Array, threshold: float
) -> Array:
    """Classify the residual, in which no louder speech is beside a distant word."""
    probability = residual.voice
    power = _smooth(mixture.power)
    retained_fraction = _smooth(denoised_power) / (power + 1e-20)
    # The reverberation of a retained word resembles speech too, but it decays.
    is_sustained = power > 0.5 * np.pad(power, (SMOOTHING_FRAMES, 0))[: len(power)]
    # One speaker of a crowd can be distinct too, but is hardly louder than the crowd.
    log_power = np.log(_smooth(residual.power).clip(1e-20))
    is_prominent = log_power - compute_moving_mean(log_power, BACKGROUND_WINDOW_FRAMES) > np.log(4)
    is_deleted = (probability > threshold) & (retained_fraction < DELETED_FRACTION)
    is_deleted &= is_sustained & is_prominent
    is_possible = (probability > CONTINUATION_THRESHOLD) & (retained_fraction < ATTENUATED_FRACTION)
    return _select_runs(is_possible, _remove_short_runs(is_deleted, MIN_DELETED_FRAMES))


def _select_runs(mask: Array, seeds: Array) -> Array:
    """Return the runs of `mask` that contain a frame of `seeds`."""
    selected = np.zeros_like(mask)
    for run in list_runs(mask):
        selected[run] = seeds[run].any()
    return selected


def _remove_short_runs(mask: Array, min_frame_count: float) -> Array:
    selected = np.zeros_like(mask)
    for run in list_runs(mask):
        selected[run] = run.stop - run.start >= min_frame_count
    return selected


def _fill_pauses(mask: Array, max_frame_count: int) -> Array:
    """Fill the gaps of up to `max_frame_count` frames that lie between two runs of `mask`."""
    filled = mask.copy()
    for run in list_runs(~mask):
        if run.start > 0 and run.stop < len(mask):
            filled[run] = run.stop - run.start <= max_frame_count
    return filled
