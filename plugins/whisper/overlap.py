"""Select Whisper's input: the mixture, or in overlapped speech each speaker's own track."""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from avflow import Array, Audio

from ..common.attribution import find_best_labels
from ..common.filters import close_gaps, compute_moving_mean
from .segmentation import (
    MIN_PAUSE_FRAMES,
    MIN_SPEECH_FRAMES,
    FrameRange,
    Utterance,
    compute_frame_power,
    cut_utterance,
    detect_speech,
    find_runs,
    find_segments,
)

# Music and noise trigger the detector briefly, but seldom both before and after denoising.
MIN_UNCONFIRMED_FRAMES = 31
# A track with less than this fraction of the power of all tracks holds only leakage.
MIN_POWER_FRACTION = 0.1
ACTIVITY_WINDOW_FRAMES = 9
MIN_OVERLAP_FRAMES = 16
MAX_TRACK_PAUSE_FRAMES = 31
# A new speaker within a segment must explain this many more frames than the previous one.
TURN_CHANGE_PENALTY_FRAMES = 30

# By speaker number. The key None has the speech that belongs to no known speaker.
type Tracks = dict[int | None, Audio]


def plan_streams(mixture: Audio, speech: Audio, tracks: Tracks) -> list[list[Utterance]]:
    """Return sequences of utterances, which together cover all detected speech.

    The first sequence has the mixture, and in overlapped segments the dominant speaker's track.
    The others have the remaining tracks of those segments. Utterances of one sequence do not
    overlap.

    Args:
        mixture: The 16 kHz audio to transcribe.
        speech: The denoised speech of all speakers in `mixture`.
        tracks: The parts of `speech`.
    """
    speakers = list(tracks)
    powers = np.array([compute_frame_power(track) for track in tracks.values()])
    is_speech = _combine_detections(detect_speech(mixture), detect_speech(speech))
    activity, fractions = _detect_activity(tracks, powers, is_speech)
    segments = find_segments(is_speech, compute_frame_power(mixture))

    streams: dict[int, list[Utterance]] = defaultdict(list)
    for segment in segments:
        first, last = segment
        other_segments = [other for other in segments if other != segment]
        is_overlapped = activity[:, first:last].sum(axis=0) > 1
        if is_overlapped.sum() < MIN_OVERLAP_FRAMES:
            turns = _split_turns(fractions[:, first:last], first)
            for turn, track_index in turns.items():
                neighbors = [*other_segments, *turns]
                streams[0].append(cut_utterance(mixture, turn, neighbors, speakers[track_index]))
            continue
        track_indices = np.argsort(-activity[:, first:last].sum(axis=1), kind="stable")
        for stream_index, track_index in enumerate(track_indices):
            speaker = speakers[track_index]
            # The noise stays in, since Whisper makes more errors on denoised audio.
            samples = mixture.samples - speech.samples + tracks[speaker].samples
            audio = Audio(samples, mixture.rate, mixture.start)
            for start, end in _find_active_runs(activity[track_index, first:last]):
                run = (first + start, first + end)
                utterance = cut_utterance(audio, run, other_segments, speaker, is_separated=True)
                streams[stream_index].append(utterance)
    return [streams[index] for index in sorted(streams)]


def _combine_detections(in_mixture: Array, in_speech: Array) -> Array:
    """Return the union of two speech masks. A short run counts only if the other mask meets it."""
    is_speech = np.zeros_like(in_mixture)
    for start, end in find_runs(close_gaps(in_mixture | in_speech, MIN_PAUSE_FRAMES)):
        is_confirmed = in_mixture[start:end].any() and in_speech[start:end].any()
        is_speech[start:end] = is_confirmed or end - start >= MIN_UNCONFIRMED_FRAMES
    return is_speech


def _detect_activity(tracks: Tracks, powers: Array, is_speech: Array) -> tuple[Array, Array]:
    """Return whether each track has speech, and its fraction of the power, as (tracks, frames)."""
    powers = np.array([compute_moving_mean(power, ACTIVITY_WINDOW_FRAMES) for power in powers])
    fractions = powers / np.maximum(powers.sum(axis=0), 1e-20)
    is_dominant = np.arange(len(tracks))[:, None] == fractions.argmax(axis=0)
    activity = is_dominant & is_speech
    for track_index, track in enumerate(tracks.values()):
        is_secondary = (fractions[track_index] > MIN_POWER_FRACTION) & ~is_dominant[track_index]
        if (is_secondary & is_speech).sum() >= MIN_OVERLAP_FRAMES:
            activity[track_index] |= is_secondary & detect_speech(track)
    return activity, fractions


def _find_active_runs(is_active: Array) -> list[FrameRange]:
    runs = find_runs(close_gaps(is_active, MAX_TRACK_PAUSE_FRAMES))
    return [(start, end) for start, end in runs if is_active[start:end].sum() >= MIN_SPEECH_FRAMES]


def _split_turns(fractions: Array, first_frame: int) -> dict[FrameRange, int]:
    """Split a segment where its dominant track changes, and return each part's track index."""
    frame_count = fractions.shape[1]
    labels = find_best_labels(fractions.T, [TURN_CHANGE_PENALTY_FRAMES] * (frame_count - 1))
    boundaries = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), frame_count]
    return {
        (first_frame + start, first_frame + end): labels[start]
        for start, end in pairwise(boundaries)
    }
