"""Edit two speakers' clips into scenes in which every speaker should be kept."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from avflow import Array, Audio, Face, Faces, Features, Labels, Many, Speaker, Speakers, Video, node

from ..common.mouths import LIP_FRAME_RATE

MAX_CLIP_FRAMES = 8 * LIP_FRAME_RATE
QUESTION_FRAMES = 3 * LIP_FRAME_RATE
AUDIO_DELAY_FRAMES = LIP_FRAME_RATE // 5
# A listener is the start of a clip, slowed by this factor, so that it moves but does not speak.
LISTENER_SLOWDOWN = 16
OFF_SCREEN_INDEX = -1
OUTPUT_RMS = 0.05

SceneKind = Literal["plain", "late", "cutaway", "question", "turns", "duet"]


@dataclass(frozen=True, eq=False)
class Scene:
    """The mixture and the faces. `people` has the visible speakers' sources, without turns."""

    speech: Audio
    faces: Faces
    people: Speakers


class _Edit(NamedTuple):
    """Audio as (frames, samples), and for each face the clip frame that each scene frame shows."""

    mixture: Array
    sources: list[Array]
    frame_indices: list[Array]


@node
def scene(
    audio: Audio,
    faces: Faces,
    others: Many[Audio],
    other_faces: Many[Faces],
    *,
    rng: np.random.Generator,
    kind: SceneKind = "plain",
) -> Scene:
    """Combine up to 8 s of this clip and of another, at equal power, by editing the face tracks.

    kind: `late` delays the audio by 200 ms, `cutaway` shows the other face for the middle third,
        and in `question` the other person speaks first, off screen. In `turns` and `duet` both
        are visible, and speak in turn or simultaneously.
    """
    for other_index in rng.permutation(len(others)).tolist():
        if not np.array_equal(others[other_index].samples, audio.samples):
            break
    else:
        raise ValueError(
            f"'others' must contain a recording that differs from 'audio', got 0 of {len(others)}"
        )
    sample_rate = round(audio.rate)
    other_frames = _split_frames(others[other_index], sample_rate)
    edit = _plan_edit(kind, _split_frames(audio, sample_rate), other_frames)

    edited_faces = []
    clips = (faces, other_faces[other_index])
    for clip_faces, frame_indices in zip(clips, edit.frame_indices, strict=False):
        if clip_faces.people:
            edited_faces.append(_reindex_face(clip_faces.people[0], frame_indices, audio.start))
    mixture = Audio(OUTPUT_RMS * edit.mixture.ravel(), audio.rate, audio.start)
    sources = [
        Audio(OUTPUT_RMS * source.ravel(), audio.rate, audio.start) for source in edit.sources
    ]
    speakers = Speakers([Speaker(source, Labels([])) for source in sources])
    return Scene(mixture, Faces(edited_faces), speakers)


def _plan_edit(kind: SceneKind, first: Array, second: Array) -> _Edit:
    """Arrange two clips' audio, each (frames, samples), into a scene of `kind`."""
    first_indices, second_indices = np.arange(len(first)), np.arange(len(second))
    match kind:
        case "plain":
            return _Edit(first, [first], [first_indices])
        case "late":
            mixture = np.vstack([np.zeros_like(first[:AUDIO_DELAY_FRAMES]), first])
            padded_indices = np.pad(first_indices, (0, AUDIO_DELAY_FRAMES), "edge")
            return _Edit(mixture, [mixture], [padded_indices])
        case "cutaway":
            is_cutaway = 3 * first_indices // len(first) == 1
            first_face = np.where(is_cutaway, OFF_SCREEN_INDEX, first_indices)
            second_face = np.where(is_cutaway, first_indices % len(second), OFF_SCREEN_INDEX)
            return _Edit(first, [first], [first_face, second_face])
        case "question":
            question = second[:QUESTION_FRAMES]
            answer = np.vstack([np.zeros_like(question), first])
            listening = second_indices[:QUESTION_FRAMES] // LISTENER_SLOWDOWN
            first_face = np.append(listening, first_indices)
            return _Edit(np.vstack([question, first]), [answer], [first_face])
        case "turns":
            first_source = np.vstack([first, np.zeros_like(second)])
            second_source = np.vstack([np.zeros_like(first), second])
            first_face = np.append(first_indices, second_indices // LISTENER_SLOWDOWN)
            second_face = np.append(first_indices // LISTENER_SLOWDOWN, second_indices)
            sources = [first_source, second_source]
            return _Edit(first_source + second_source, sources, [first_face, second_face])
        case "duet":
            frame_count = min(len(first), len(second))
            sources = [first[:frame_count], second[:frame_count]]
            return _Edit(sources[0] + sources[1], sources, [np.arange(frame_count)] * 2)


def _split_frames(audio: Audio, sample_rate: int) -> Array:
    """Return the start of `audio` as (video frames, samples), at unit power."""
    samples = audio.resample(sample_rate).samples
    frame_length = round(sample_rate / LIP_FRAME_RATE)
    frame_count = min(len(samples) // frame_length, MAX_CLIP_FRAMES)
    frames = samples[: frame_count * frame_length].reshape(-1, frame_length)
    return frames / (frames.std() + 1e-20)


def _reindex_face(face: Face, frame_indices: Array, start: float) -> Face:
    def take_frames(values: Array) -> Array:
        frames = values.take(frame_indices, axis=0, mode="clip")
        frames[frame_indices == OFF_SCREEN_INDEX] = 0
        return frames

    return Face(
        mouth=Video(take_frames(face.mouth.frames), LIP_FRAME_RATE, start),
        confidence=Features(take_frames(face.confidence.values), LIP_FRAME_RATE, start),
        box=Features(take_frames(face.box.values), LIP_FRAME_RATE, start),
        look=face.look,
    )
