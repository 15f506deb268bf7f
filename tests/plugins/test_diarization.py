"""Diarization by voice, on perfectly separated sources and simulated speaker embeddings."""

import numpy as np
import pytest
from scipy.cluster import hierarchy

from avflow import Audio, Faces, Features, Voices
from avflow_plugins import sync
from avflow_plugins.sync import clusters
from avflow_plugins.sync.clusters import Cluster, match_faces, merge_clusters

SAMPLE_RATE = 16000
EMBEDDING_RATE = 4
EMBEDDING_SIZE = 64
VOICES = np.eye(EMBEDDING_SIZE)


def simulate_chunk(turns, voices=VOICES):
    """Return the sources and embeddings of `turns`, each (speaker, source, start, end)."""
    rng = np.random.default_rng(len(turns))
    duration = max(end for *_, end in turns)
    samples = np.zeros((2, duration * SAMPLE_RATE))
    embeddings = np.zeros((duration * EMBEDDING_RATE, 3, EMBEDDING_SIZE), np.float32)
    for speaker, source, start, end in turns:
        noise = rng.normal(0, 0.1, (end - start) * SAMPLE_RATE)
        samples[source, start * SAMPLE_RATE : end * SAMPLE_RATE] = noise
        windows = embeddings[start * EMBEDDING_RATE : end * EMBEDDING_RATE]
        windows[:, source] = voices[speaker] + rng.normal(0, 0.08, windows[:, source].shape)
    embeddings[:, 2] = embeddings.sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=2, keepdims=True) + 1e-9
    first, second = (Audio(source, SAMPLE_RATE) for source in samples)
    return Voices(first, second, Features(np.zeros(1), 1)), Features(embeddings, EMBEDDING_RATE)


def diarize_chunks(chunks, audio=None, **options):
    """Return each chunk's turns, as a sorted list of (start, end, speaker index)."""
    no_faces = Faces([])
    cue = sync.motion(no_faces)
    # Without faces, the selector's correlation is not used.
    evidence = [sync.evidence(voices, cue, sync.select(None), audio) for voices, _ in chunks]
    embeddings = [chunk_embeddings for _, chunk_embeddings in chunks]
    cast = sync.cast([no_faces] * len(chunks), evidence, embeddings, **options)
    results = []
    for (voices, chunk_embeddings), chunk_evidence in zip(chunks, evidence, strict=True):
        people = sync.speakers(voices, no_faces, chunk_evidence, chunk_embeddings, cast).people
        turns = [(turn, index) for index, person in enumerate(people) for turn in person.turns]
        results.append(sorted((round(t.start), round(t.end), index) for t, index in turns))
    return results


def test_overlapping_speakers_are_tracked_across_sources():
    turns = [(7, 0, 0, 5), (3, 1, 3, 8), (7, 1, 8, 12), (5, 0, 10, 15)]

    assert diarize_chunks([simulate_chunk(turns)]) == [
        [(0, 5, 0), (3, 8, 1), (8, 12, 0), (10, 15, 2)]
    ]


def test_speakers_keep_their_index_across_chunks_beyond_hmm_size():
    speakers_by_chunk = [range(6), range(6, 12), range(12, 18), [17, 0, 9]]
    chunks = [
        simulate_chunk([(speaker, 0, 3 * i, 3 * i + 3) for i, speaker in enumerate(speakers)])
        for speakers in speakers_by_chunk
    ]

    found = [[speaker for *_, speaker in turns] for turns in diarize_chunks(chunks)]

    assert found == [list(speakers) for speakers in speakers_by_chunk]


@pytest.mark.parametrize(
    ("speaker_count", "expected"), [(None, [0, 1, 0]), (3, [0, 1, 2]), (1, [0, 0, 0])]
)
def test_speaker_count_overrides_threshold(speaker_count, expected):
    # The last two voices have a cosine similarity of 0.45 and 0.85 to the first.
    voices = np.array([[1, 0, 0], [0.45, 0.89, 0], [0.85, 0, 0.53]]) @ VOICES[:3]
    chunk = simulate_chunk([(0, 0, 0, 7), (1, 0, 8, 15), (2, 0, 16, 23)], voices)

    (turns,) = diarize_chunks([chunk], speaker_count=speaker_count)

    assert [speaker for *_, speaker in turns] == expected


@pytest.mark.parametrize(("second_start", "expected_count"), [(0, 2), (6, 1)])
def test_similar_voices_are_distinct_only_if_simultaneous(second_start, expected_count):
    voices = np.array([[1, 0], [0.75, 0.66]]) @ VOICES[:2]
    chunk = simulate_chunk([(0, 0, 0, 6), (1, 1, second_start, second_start + 6)], voices)

    (turns,) = diarize_chunks([chunk])

    assert len({speaker for *_, speaker in turns}) == expected_count


def test_uncorrelated_source_17_db_down_is_own_speaker():
    voices, embeddings = simulate_chunk([(0, 0, 0, 8), (1, 1, 0, 8)])
    quiet = Audio(voices.second.samples * 10 ** (-17 / 20), SAMPLE_RATE)

    (turns,) = diarize_chunks([(Voices(voices.first, quiet, voices.swaps), embeddings)])

    assert turns == [(0, 8, 0), (0, 8, 1)]


@pytest.mark.parametrize(("input_gain", "expected"), [(2, [(0, 4, 0)]), (30, [])])
def test_residual_noise_is_no_speaker(input_gain, expected):
    voices, embeddings = simulate_chunk([(0, 0, 0, 4)])
    audio = Audio(input_gain * voices.first.samples, SAMPLE_RATE)

    assert diarize_chunks([(voices, embeddings)], audio) == [expected]


def test_merging_matches_scipy_on_separated_clusters(monkeypatch):
    monkeypatch.setattr(clusters, "HALF_RELIABILITY_SECONDS", 0)
    rng = np.random.default_rng(0)
    points = VOICES[rng.integers(5, size=40)] + rng.normal(0, 0.06, (40, EMBEDDING_SIZE))
    labels = hierarchy.fcluster(hierarchy.linkage(points, "average", "cosine"), 0.6, "distance")
    expected = [points[labels == label].sum(axis=0) for label in dict.fromkeys(labels)]
    singletons = [Cluster(point, 1, index, np.zeros((4, 0))) for index, point in enumerate(points)]

    merged = merge_clusters(singletons, np.zeros((40, 40)), 0.5)

    merged.sort(key=lambda cluster: cluster.start)
    np.testing.assert_allclose([cluster.embedding_sum for cluster in merged], expected)


def create_cluster(embedding, *faces):
    """Return 20 s of speech. Each face is `synchronous`, `moving` or `still` during it."""
    lips = {"synchronous": (20, 0, 100, 130), "moving": (20, 0, 0, 130), "still": (0, 20, 0, -300)}
    return Cluster(np.array(embedding), 20, 0, np.array([lips[face] for face in faces], float).T)


@pytest.mark.parametrize(
    ("similarity", "lips", "expected_count"),
    [(0.4, "synchronous", 1), (0.4, "moving", 2), (0.75, "moving", 1), (0.75, "still", 2)],
)
def test_lips_decide_between_ambiguous_voices(similarity, lips, expected_count):
    other = create_cluster([similarity, np.sqrt(1 - similarity**2)], lips)

    merged = merge_clusters([create_cluster([1.0, 0], "synchronous"), other], np.zeros((2, 2)), 0.6)

    assert len(merged) == expected_count


def test_face_is_matched_only_to_synchronous_voice():
    narrator = create_cluster([1, 0], "moving", "moving")
    speaker = create_cluster([0, 1], "still", "synchronous")

    assert match_faces([narrator, speaker]) == {1: 1}


def test_short_speech_without_synchrony_is_matched_to_moving_face():
    reply = Cluster(np.array([1, 0]), 2, 0, np.array([[2.0], [0], [-2], [12]]))

    assert match_faces([reply]) == {0: 0}
