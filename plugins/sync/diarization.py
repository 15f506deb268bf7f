"""Diarization: each speaker's audio and turns, across the chunks of a recording."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import scipy
from annotated_types import Ge, Interval

from avflow import (
    Array,
    Audio,
    Face,
    Faces,
    Features,
    Gallery,
    Labels,
    LipCue,
    Many,
    Seconds,
    Speaker,
    Speakers,
    Voices,
    node,
)

from ..common.filters import close_gaps, compute_moving_mean, compute_moving_sum
from ..common.mouths import LIP_FRAME_RATE
from .assignment import mix_sources
from .chunk_clusters import cluster_chunk
from .evidence import Evidence, compute_evidence
from .features import compute_band_powers
from .profiles import DEFAULT_THRESHOLD, compute_source_posteriors, estimate_centroids
from .selection import select

# Where the separator retains less of its input's power, its output is residual noise.
MIN_RETAINED_POWER_FRACTION = 0.015
# A shorter pause does not end a turn.
MIN_PAUSE_FRAMES = 9
MIN_TURN_SECONDS = 0.2
# A frame is speech if it has this fraction of its speaker's power in the window around it.
MIN_SPEECH_POWER_FRACTION = 0.008
LEVEL_WINDOW_FRAMES = 6 * LIP_FRAME_RATE + 1
# Across this range of posteriors, a source's gain in a speaker's track goes from 0 to 1.
GAIN_POSTERIOR_RANGE = (0.15, 0.85)


@dataclass(frozen=True, eq=False)
class Cast:
    """The speaker profiles of a whole recording.

    Attributes:
        looks: The face embeddings of each person who is seen.
        centroids: (speakers, size): the speaker embeddings of those people, which are 0 if they
            do not speak, and then of the speakers who are never seen.
    """

    looks: list[list[Array]]
    centroids: Array

    def identify_face(self, face: Face) -> int:
        """Return the index of the speaker with the most similar face embedding."""
        similarities = [
            max(face.look @ embedding for embedding in embeddings) for embeddings in self.looks
        ]
        return int(np.argmax(similarities))


@node
def evidence(voices: Voices, cue: LipCue, selector: select, audio: Audio | None = None) -> Evidence:
    """Score each face's synchrony with each source, and measure the sources' power.

    audio: the separator's input. A faint residue of its noise then does not count as speech.
    """
    result = compute_evidence(voices, cue, selector.correlation)
    if audio is None:
        return result
    input_power = compute_band_powers(audio, len(result.swaps)).sum(axis=1)
    powers = np.column_stack([result.loudness.sum(axis=0), input_power]).astype(float)
    speech_power, input_power = compute_moving_mean(powers, LIP_FRAME_RATE).T
    is_speech = speech_power > MIN_RETAINED_POWER_FRACTION * input_power
    return replace(result, loudness=result.loudness * is_speech)


@node
def cast(
    faces: Many[Faces],
    evidence: Many[Evidence],
    embeddings: Many[Features],
    *,
    speaker_count: Annotated[int, Ge(1)] | None = None,
    threshold: Annotated[float, Interval(gt=0, lt=1)] = DEFAULT_THRESHOLD,
) -> Cast:
    """Cluster the voices and the faces of a recording's chunks, and match them by the lips.

    speaker_count: the number of people who speak. By default it is estimated.
    threshold: the lowest cosine similarity of two mean embeddings of one speaker.
    """
    gallery = Gallery()
    indexed_clusters, chunk_overlaps = [], []
    chunk_start = 0.0
    for chunk_faces, chunk_evidence, chunk_embeddings in zip(
        faces, evidence, embeddings, strict=True
    ):
        face_indices = gallery.assign_distinct_indices(face.look for face in chunk_faces.people)
        clusters, overlaps = cluster_chunk(
            chunk_evidence, chunk_embeddings, threshold, speaker_count
        )
        for cluster in clusters:
            cluster = replace(cluster, start=chunk_start + cluster.start)
            indexed_clusters.append((cluster, face_indices))
        chunk_overlaps.append(overlaps)
        chunk_start += chunk_embeddings.duration
    face_count = len(gallery.embeddings)
    clusters = [cluster.reindex_faces(indices, face_count) for cluster, indices in indexed_clusters]
    shape = (face_count, embeddings[0].values.shape[2])
    overlaps = scipy.linalg.block_diag(*chunk_overlaps)
    centroids = estimate_centroids(clusters, overlaps, shape, threshold, speaker_count)
    return Cast(gallery.embeddings, centroids)


@node
def speakers(
    voices: Voices, faces: Faces, evidence: Evidence, embeddings: Features, cast: Cast
) -> Speakers:
    """Extract each speaker's audio and turns, by their voice and their lips."""
    face_indices = {cast.identify_face(face): index for index, face in enumerate(faces.people)}
    posteriors = compute_source_posteriors(evidence, embeddings, cast.centroids, face_indices)
    people = []
    for speaker_index in range(len(cast.centroids)):
        gains = np.interp(posteriors[..., speaker_index], GAIN_POSTERIOR_RANGE, (0, 1))
        turns = _find_turns(gains, evidence, voices.first.start)
        audio = mix_sources(voices, gains) if len(turns) else Audio(np.zeros(0), voices.first.rate)
        view = None
        if speaker_index in face_indices:
            view = _find_best_view(faces.people[face_indices[speaker_index]])
        people.append(Speaker(audio, turns, view))
    return Speakers(people, len(cast.looks))


def _find_turns(gains: Array, evidence: Evidence, start: Seconds) -> Labels:
    """Return the segments in which a source with a high gain (2, time) is active."""
    is_assigned = gains >= 0.5
    power = (is_assigned * evidence.loudness).sum(axis=0, dtype=float)
    total_power = evidence.loudness.sum(axis=0, dtype=float)
    level = compute_moving_mean(total_power, LEVEL_WINDOW_FRAMES) + 0.1 * total_power.mean()
    is_speech = close_gaps(power > MIN_SPEECH_POWER_FRACTION * level, MIN_PAUSE_FRAMES)
    runs = Labels.from_frames(np.where(is_speech, "speech", "").tolist(), LIP_FRAME_RATE, start)
    return Labels([run for run in runs if run.label and run.end - run.start > MIN_TURN_SECONDS])


def _find_best_view(face: Face) -> tuple[Seconds, float, float, float]:
    """Return the time at which `face` is largest and most frontal, and its box at that time."""
    quality = face.confidence.values * face.box.values[:, 2]
    if face.points is not None:
        left_eye, right_eye, _, mouth = (face.points.values @ [1, 1j]).T
        frontality = np.abs(right_eye - left_eye) / (np.abs(mouth - left_eye) + 1e-9)
        quality = quality * np.minimum(frontality, 0.85)
    frame_index = int(compute_moving_sum(quality, 13).argmax())
    if not quality[frame_index]:
        frame_index = int(quality.argmax())
    x, y, width = face.box.values[frame_index].tolist()
    return float(face.box.times[frame_index]), x, y, width
