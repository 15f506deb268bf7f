"""Cut a recording into clips in which one visible face speaks."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Annotated

import numpy as np
from annotated_types import Ge, Interval

from avflow import Array, Audio, Face, Faces, Features, Labels, LipCue, Piece, Seconds, node

from ..common.filters import close_gaps, compute_moving_mean, dilate_mask
from ..common.mouths import LIP_FRAME_RATE, compute_lip_frame_times, count_lip_frames
from .activity import BOTH, FIRST, infer_activity
from .correlation import OFFSETS, Correlation
from .features import align_lip_features, compute_audio_features, compute_band_powers
from .offset import estimate_offsets
from .pauses import compute_pause_log_ratios
from .selection import select

# A shorter pause, or a shorter tracking dropout, does not end a clip.
MIN_PAUSE_FRAMES = 13
MIN_DROPOUT_FRAMES = 7
# The silence that a clip keeps at either end.
PADDING_FRAMES = 3
# A recording that is not cut is dropped if its face is visible for less than this fraction.
MIN_VISIBLE_FRACTION = 0.8
# A frame's state is the index of the speaking face, or one of these.
SILENT, NO_FACE, NOT_SPEAKING = -1, -2, -3
DROP_REASONS = {
    SILENT: "nobody speaks",
    NO_FACE: "no face is in view",
    NOT_SPEAKING: "no face in view goes with the sound",
}


@dataclass(frozen=True)
class _FaceScores:
    """Arrays of shape (faces + 1, time), and each face's audio delay in seconds.

    The last row is a face that is never visible, so that reductions work without any face.
    """

    speaking_probabilities: Array
    is_visible: Array
    offsets: list[Seconds]


@node
def clips(
    audio: Audio,
    faces: Faces,
    cue: LipCue,
    selector: select,
    text: str | None = None,
    words: Labels | None = None,
    *,
    shortest: Annotated[float, Ge(0.2)] = 1.0,
    longest: Annotated[float, Ge(2)] = 16.0,
    least_confidence: Annotated[float, Interval(ge=0, le=1)] = 0.3,
) -> list[Piece]:
    """Cut a recording at shot boundaries and pauses. A clip's value is its face's landmarks.

    A recording with a transcript is kept or dropped whole, unless it is long and its words have
    times. The audio-video offset is estimated once, from all the speech in the recording, and is
    not corrected if that evidence is insufficient.

    shortest, longest: the limits on a clip's duration, in seconds.
    least_confidence: the minimum probability that the face is the active speaker.
    """
    # Until it is decoded, a file's audio has the file's duration, which may be longer.
    frame_count = count_lip_frames(len(audio) / audio.rate)
    times = compute_lip_frame_times(audio.start, frame_count)
    band_powers = compute_band_powers(audio, frame_count)
    power = band_powers.sum(axis=1)
    scores = _score_faces(audio, band_powers, len(faces.people), cue, selector.correlation)
    states = _find_active_faces(scores, least_confidence)
    timed_words = words if words is not None and words.end else None

    def build_clip(state: int, first: int, last: int, is_whole: bool = False) -> Piece:
        """Return the clip of frames `first:last`, or a dropped one."""
        start, end = first / LIP_FRAME_RATE, last / LIP_FRAME_RATE
        clip_end = None if is_whole else end
        if state in DROP_REASONS:
            return Piece(start, clip_end, dropped=DROP_REASONS[state])
        if not is_whole and last - first < shortest * LIP_FRAME_RATE:
            return Piece(start, clip_end, dropped=f"shorter than {shortest:g} s")

        face = faces.people[state]
        video_times = times[first:last] - scores.offsets[state]
        columns = {
            "frames": last - first,
            "person": state + 1,
            "offset": f"{scores.offsets[state]:.2f}",
            "sync_confidence": f"{scores.speaking_probabilities[state, first:last].mean():.3f}",
            "face_confidence": f"{face.confidence.at(video_times).mean():.3f}",
            "text": text if is_whole and text else _join_words(timed_words, start, end),
        }
        return Piece(start, clip_end, columns, _interpolate_landmarks(face, video_times))

    can_cut_transcript = timed_words and audio.duration > longest
    if (text or words) and not can_cut_transcript:
        state = _find_dominant_state(states, scores.is_visible) if power.any() else SILENT
        return [build_clip(state, 0, frame_count, is_whole=True)]

    if timed_words:
        is_speech = ~np.isin(timed_words.at(times), [*timed_words.silences])
    else:
        is_speech = _detect_speech(power)
    is_in_clip = dilate_mask(close_gaps(is_speech, MIN_PAUSE_FRAMES), 2 * PADDING_FRAMES + 1)
    states[~is_in_clip] = SILENT
    cut_costs = compute_moving_mean(power, 5) * (is_speech + 1e-3)

    pieces = []
    for state, first, last in _iterate_runs(states, np.searchsorted(faces.cuts, times)):
        if state >= 0:
            for frame_range in _split_run(first, last, cut_costs, longest):
                pieces.append(build_clip(state, *frame_range))
        elif state != SILENT:
            pieces.append(build_clip(state, first, last))
    return pieces or [build_clip(SILENT, 0, frame_count, is_whole=True)]


def _score_faces(
    audio: Audio, band_powers: Array, face_count: int, cue: LipCue, correlation: Correlation
) -> _FaceScores:
    """Run active speaker detection on the first `face_count` faces of `cue`."""
    frame_count = len(band_powers)
    power = band_powers.sum(axis=1)
    audio_features = compute_audio_features(band_powers, band_powers)
    is_speech = close_gaps(_detect_speech(power), MIN_PAUSE_FRAMES)

    probabilities = np.zeros((face_count + 1, frame_count))
    is_visible = np.zeros((face_count + 1, frame_count), bool)
    cca_ratios = np.zeros((face_count, frame_count, len(OFFSETS)), np.float32)
    offset_weights = np.zeros((face_count, frame_count))
    for face_index in range(face_count):
        lip_features, movement = align_lip_features(cue, face_index, audio)
        is_tracked = np.asarray(lip_features.any(axis=1))
        cca_ratios[face_index] = correlation.compute_log_ratios(lip_features, audio_features)
        pause_ratios = compute_pause_log_ratios(movement, is_tracked, power, power)
        log_ratios = cca_ratios[face_index] + pause_ratios
        # The recording is the first source, and the second source is uninformative.
        activity = infer_activity(log_ratios, np.zeros_like(log_ratios), np.zeros(frame_count))
        probabilities[face_index] = activity.state_posteriors[:, [FIRST, BOTH]].sum(axis=1)
        is_visible[face_index] = close_gaps(is_tracked, MIN_DROPOUT_FRAMES)
        offset_weights[face_index] = probabilities[face_index] * is_tracked * is_speech
    return _FaceScores(probabilities, is_visible, estimate_offsets(cca_ratios, offset_weights))


def _find_active_faces(scores: _FaceScores, min_probability: float) -> Array:
    """Return each frame's state (time,): a face index, `NOT_SPEAKING` or `NO_FACE`."""
    visible_probabilities = np.where(scores.is_visible, scores.speaking_probabilities, -1)
    states = visible_probabilities.argmax(axis=0)
    states[visible_probabilities.max(axis=0) < min_probability] = NOT_SPEAKING
    states[~scores.is_visible.any(axis=0)] = NO_FACE
    return states


def _find_dominant_state(states: Array, is_visible: Array) -> int:
    """Return the most frequent state, or `NO_FACE` if that is a face that is too often hidden."""
    unique_states, counts = np.unique(states, return_counts=True)
    state = int(unique_states[counts.argmax()])
    if state >= 0 and is_visible[state].mean() < MIN_VISIBLE_FRACTION:
        return NO_FACE
    return state


def _detect_speech(power: Array) -> Array:
    """Return whether each frame is above the noise floor, and within 25 dB of the peak level."""
    noise_floor, peak = np.quantile(power, [0.05, 0.95])
    noise_threshold = min(4 * noise_floor, peak / 10)
    return power > max(noise_threshold, peak / 300)


def _iterate_runs(states: Array, shot_indices: Array) -> Iterator[tuple[int, int, int]]:
    """Yield the state and the half-open frame range of each run of one state within one shot."""
    first = 0
    for (state, _), run in groupby(zip(states.tolist(), shot_indices.tolist(), strict=True)):
        last = first + len(list(run))
        yield state, first, last
        first = last


def _split_run(
    first: int, last: int, cut_costs: Array, max_duration: Seconds
) -> Iterator[tuple[int, int]]:
    """Split frames `first:last` into ranges of at most `max_duration`, at the cheapest frames."""
    max_frames = int(max_duration * LIP_FRAME_RATE)
    min_frames = max_frames // 3
    boundaries = [first]
    while last - boundaries[-1] > max_frames:
        earliest = boundaries[-1] + min_frames
        latest = min(boundaries[-1] + max_frames, last - min_frames)
        boundaries.append(earliest + int(cut_costs[earliest:latest].argmin()))
    return pairwise([*boundaries, last])


def _join_words(words: Labels | None, start: Seconds, end: Seconds) -> str:
    """Return the transcript of the words whose midpoints lie between `start` and `end`."""
    contained = [word for word in words or () if start <= (word.start + word.end) / 2 < end]
    return " ".join(Labels(contained).spoken)


def _interpolate_landmarks(face: Face, times: Array) -> Features:
    """Return the landmarks (time, 4, 2) at `times`, interpolated across tracking dropouts."""
    if face.points is None:
        raise ValueError("faces must have landmarks, but the face tracker left Face.points as None")
    is_tracked = face.confidence.values > 0
    tracked_times = face.points.times[is_tracked]
    coordinates = face.points.values[is_tracked].reshape(-1, 8).T
    values = np.array([np.interp(times, tracked_times, series) for series in coordinates])
    return Features(values.T.reshape(-1, 4, 2).astype(np.float32), LIP_FRAME_RATE)
