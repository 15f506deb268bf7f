"""The selector, which removes a source only on strong evidence that it is interference."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Interval

from avflow import (
    Array,
    Audio,
    AvflowError,
    Choice,
    Features,
    Labels,
    LipCue,
    Many,
    Seconds,
    Voices,
    node,
    note,
)

from ..common.filters import compute_moving_mean, dilate_mask
from ..common.models import find_fitted_value, require_fitted_value
from ..common.mouths import LIP_FRAME_RATE
from .activity import NEITHER, FaceActivity, infer_activity
from .assignment import mix_sources
from .correlation import Correlation
from .evidence import compute_evidence
from .features import align_lip_features, compute_audio_features, compute_band_powers
from .interference import (
    compute_interference_weight,
    detect_audible_sources,
    detect_off_screen_sources,
    detect_other_speakers,
)
from .removal import select_removed_turns
from .speaker_embeddings import speaker_embeddings

MIN_TRAINING_FRAMES = 5 * LIP_FRAME_RATE
MAX_TRAINING_FRAMES = 200_000
GAIN_SMOOTHING_FRAMES = 5
ENROLLMENT_FRAMES = 40
# Enrollment audio is returned only if a source interferes in more frames than this.
MIN_REMOVED_FRAMES = LIP_FRAME_RATE / 4
# The conditions for reporting a face's offset.
MIN_REPORTED_OFFSET_SECONDS = 0.15
MIN_OFFSET_CONFIDENCE = 0.9
MIN_OFFSET_SPEECH_FRAMES = 2 * LIP_FRAME_RATE


@node(stage="selector")
@dataclass(frozen=True)
class select:
    """Remove an off-screen speaker who overlaps a visible one, by audio-visual synchrony."""

    correlation: Correlation

    @classmethod
    def fit(
        cls,
        audio: Many[Audio] | None = None,
        cue: Many[LipCue] | None = None,
        *,
        start: Path | None = None,
    ) -> select:
        """Fit the correlation of lips and audio, on clean recordings of one speaker each.

        start: a model file whose selector is adapted. Without recordings, it is used unchanged.
        """
        if audio is None or cue is None:
            return require_fitted_value(start, cls)
        clips = _collect_training_clips(audio, cue)
        initial_model = None
        pretrained = find_fitted_value(start, cls) if start else None
        # A selector that was fitted on other lip features cannot be adapted.
        if pretrained and len(pretrained.correlation.mouth) == clips[0][0].shape[1]:
            initial_model = pretrained.correlation
        return cls(Correlation.fit(clips, initial_model))

    def __call__(
        self,
        voices: Voices,
        cue: LipCue,
        face: int | None = None,
        *,
        doubt: Annotated[float, Interval(gt=0, lt=0.5)] = 0.25,
        report: bool = True,
    ) -> Choice:
        """Mix the target speakers' sources.

        face: the only target, counted from 1, or 0 if the target is not in this chunk.
        doubt: a threshold on the probability that a source is a target. Above twice this value
            a frame is no evidence of interference, and below half of it the evidence is complete.
        report: warn where a source was removed, and if the audio is out of sync.
        """
        speech = voices.speech
        enrollment = Audio(np.zeros(0), speech.rate)
        if cue.movement.values.shape[1] == 0:
            return Choice(speech, enrollment)

        evidence = compute_evidence(voices, cue, self.correlation)
        activities = [
            infer_activity(log_ratios[0], log_ratios[1], evidence.swaps)
            for log_ratios in evidence.lips
        ]
        if face is None:
            off_screen = detect_off_screen_sources(evidence, activities)
            interference = off_screen * compute_interference_weight(evidence, off_screen)
            frame_attenuation = _compute_attenuation(interference, doubt)
            is_off_screen = _compute_attenuation(off_screen, doubt) > 0.5
            attenuation = select_removed_turns(evidence, is_off_screen, frame_attenuation)
        else:
            interference = detect_other_speakers(evidence, speaker_embeddings(voices), face - 1)
            attenuation = frame_attenuation = _compute_attenuation(interference, doubt)

        is_audible = detect_audible_sources(evidence)
        if report:
            _report_removal(((attenuation > 0.5) & is_audible).any(axis=0), speech.start)
            _report_offsets(activities, evidence.seen)
        # A second pass may separate a turn well enough to remove it, so any frame can enroll.
        if ((frame_attenuation > 0.5) & is_audible).any(axis=0).sum() > MIN_REMOVED_FRAMES:
            enrollment = _extract_enrollment(
                _attenuate_sources(voices, frame_attenuation), evidence.loudness, frame_attenuation
            )
        return Choice(_attenuate_sources(voices, attenuation), enrollment)


def _compute_attenuation(interference: Array, doubt: float) -> Array:
    return np.interp(1 - interference, (doubt / 2, 2 * doubt), (1, 0))


def _attenuate_sources(voices: Voices, attenuation: Array) -> Audio:
    """Return the sum of the sources, less the fraction `attenuation` (2, time) of each."""
    if not attenuation.any():
        return voices.speech
    return mix_sources(voices, compute_moving_mean(1 - attenuation.T, GAIN_SMOOTHING_FRAMES).T)


def _collect_training_clips(
    recordings: Many[Audio], cues: Many[LipCue]
) -> list[tuple[Array, Array]]:
    """Return the lip and audio features of the face that moves most in each recording."""
    clips = []
    visible_frame_count = 0
    for audio, cue in zip(recordings, cues, strict=True):
        if not cue.movement.values.any() or visible_frame_count >= MAX_TRAINING_FRAMES:
            continue
        face_index = int(cue.movement.values.sum(axis=0).argmax())
        lip_features, _ = align_lip_features(cue, face_index, audio)
        powers = compute_band_powers(audio, len(lip_features))
        clips.append((lip_features, compute_audio_features(powers, powers)))
        visible_frame_count += int(lip_features.any(axis=1).sum())
    if visible_frame_count < MIN_TRAINING_FRAMES:
        raise AvflowError(
            f"training requires at least {MIN_TRAINING_FRAMES / LIP_FRAME_RATE:.0f} s of a visible "
            f"talking face, got {visible_frame_count / LIP_FRAME_RATE:.1f} s"
        )
    return clips


def _extract_enrollment(target: Audio, powers: Array, attenuation: Array) -> Audio:
    """Concatenate the frames of `target` in which it most dominates the removed source.

    Args:
        powers: Each source's power (2, time).
        attenuation: The removed fraction of each source (2, time).
    """
    target_power = (powers * (1 - attenuation)).sum(axis=0)
    interferer_power = (powers * attenuation).sum(axis=0)
    dominance = (target_power - interferer_power) / (target_power + interferer_power + 1e-20)
    scores = compute_moving_mean(dominance * np.sqrt(target_power), 9) * attenuation.max(axis=0)
    frame_mask = np.zeros(len(scores), np.float32)
    frame_mask[np.argsort(-scores)[:ENROLLMENT_FRAMES]] = 1
    sample_mask = Features(frame_mask, LIP_FRAME_RATE, target.start).at(target.times)
    return Audio((target.samples * sample_mask)[sample_mask > 0], target.rate)


def _report_removal(is_removed: Array, start: Seconds) -> None:
    frame_labels = np.where(dilate_mask(is_removed, LIP_FRAME_RATE), "removed", "kept")
    segments = Labels.from_frames(frame_labels.tolist(), LIP_FRAME_RATE, start)
    intervals = [(segment.start, segment.end) for segment in segments if segment.label == "removed"]
    if intervals:
        note("a voice was removed", at=intervals)


def _report_offsets(activities: list[FaceActivity], is_visible: Array) -> None:
    for face_index, activity in enumerate(activities):
        speaking = 1 - activity.state_posteriors[:, NEITHER]
        if (
            (speaking * is_visible[face_index]).sum() > MIN_OFFSET_SPEECH_FRAMES
            and activity.offset_confidence > MIN_OFFSET_CONFIDENCE
            and abs(activity.offset) >= MIN_REPORTED_OFFSET_SECONDS
        ):
            lips = f"face {face_index + 1}'s lips" if len(activities) > 1 else "the lips"
            direction = "after" if activity.offset > 0 else "before"
            offset_ms = 1000 * abs(activity.offset)
            note(f"the audio is {offset_ms:.0f} ms {direction} {lips}; the offset is not corrected")
