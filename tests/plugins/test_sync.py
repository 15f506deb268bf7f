"""The selector and diarization, on synthetic faces and perfectly separated sources."""

import itertools
import re
import warnings
from functools import cache

import numpy as np
import pytest

from avflow import Audio, Face, Faces, Features, Video, Voices
from avflow.demo import voice
from avflow.demo.examples import MOUTH_CROP
from avflow.demo.face import render_frames
from avflow_plugins import metrics, sync
from avflow_plugins.sync import activity, selection
from avflow_plugins.sync.correlation import OFFSETS, Correlation
from avflow_plugins.sync.pair_hmm import compute_pair_posteriors

DURATION_SECONDS = 12
SAMPLE_RATE = 16000
MIN_SI_SDR_DB = 12


@cache
def synthesize_speaker(seed):
    """Return a speaker's mouth frames and samples."""
    rng = np.random.default_rng(seed)
    phones = voice.generate_sentence(rng, DURATION_SECONDS)[1]
    return np.array(list(render_frames(rng, phones)))[MOUTH_CROP], voice.synthesize_speech(
        rng, phones
    )


def freeze_mouth(mouth):
    return np.repeat(mouth[:1], len(mouth), axis=0)


def make_face(mouth, identity=0, visible_frames=slice(None)):
    confidence = np.zeros(len(mouth))
    confidence[visible_frames] = 1
    box = Features(np.full((len(mouth), 3), 0.3), 25)
    return Face(Video(mouth, 25), Features(confidence, 25), box, np.eye(3)[identity])


def make_voices(first, second):
    return Voices(Audio(first, SAMPLE_RATE), Audio(second, SAMPLE_RATE), Features(np.zeros(1), 1))


def compute_lip_features(*mouths):
    return sync.motion(Faces([make_face(mouth) for mouth in mouths]))


@cache
def fit_selector():
    speakers = [synthesize_speaker(seed) for seed in (10, 11, 12)]
    recordings = [Audio(samples, SAMPLE_RATE) for _, samples in speakers]
    return sync.select.fit(recordings, [compute_lip_features(mouth) for mouth, _ in speakers])


def run_selector(first, second, *mouths, face=None):
    """Return the selected audio and the selector's warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        choice = fit_selector()(make_voices(first, second), compute_lip_features(*mouths), face)
    # Garbage collection of another test's objects may raise a ResourceWarning at any time.
    messages = [str(warning.message) for warning in caught if warning.category is UserWarning]
    return choice.audio, messages


def compute_si_sdr(estimate, reference):
    return metrics.si_sdr(estimate, Audio(reference, SAMPLE_RATE))


@pytest.fixture
def mouth():
    return synthesize_speaker(0)[0]


@pytest.fixture
def target():
    return synthesize_speaker(0)[1]


@pytest.fixture
def interferer():
    return synthesize_speaker(1)[1]


@pytest.mark.parametrize("target_index", [0, 1])
def test_selector_removes_and_reports_interferer(mouth, target, interferer, target_index):
    sources = (target, interferer) if target_index == 0 else (interferer, target)
    estimate, messages = run_selector(*sources, mouth)
    assert compute_si_sdr(estimate, target) > MIN_SI_SDR_DB
    assert messages[0].startswith("a voice was removed at 0.")


def test_selector_tracks_target_across_source_permutation(mouth, target, interferer):
    is_permuted = np.arange(len(target)) > len(target) / 2
    first = np.where(is_permuted, target, interferer)
    second = np.where(is_permuted, interferer, target)
    estimate, _ = run_selector(first, second, mouth)
    assert compute_si_sdr(estimate, target) > 8


@pytest.mark.parametrize(
    ("offset_frames", "expected"), [(-8, "320 ms before the lips"), (6, "240 ms after the lips")]
)
def test_selector_uses_and_reports_offset(mouth, target, interferer, offset_frames, expected):
    shifted_target = np.roll(target, offset_frames * 640)
    estimate, messages = run_selector(shifted_target, interferer, mouth)
    assert compute_si_sdr(estimate, shifted_target) > MIN_SI_SDR_DB
    assert expected in messages[1]


@pytest.mark.parametrize("condition", ["still", "both visible", "occluded"])
def test_selector_keeps_both_sources_without_evidence(mouth, target, interferer, condition):
    mouths = {
        "still": [freeze_mouth(mouth)],
        "both visible": [mouth, synthesize_speaker(1)[0]],
        "occluded": [np.random.default_rng(0).integers(99, 109, mouth.shape, np.uint8)],
    }[condition]
    estimate, _ = run_selector(target, interferer, *mouths)
    assert compute_si_sdr(estimate, target + interferer) > MIN_SI_SDR_DB


def test_selector_retains_most_power_with_unrelated_face(target, interferer):
    # The synthetic speakers share one rhythm, so some faces match a source for seconds.
    mouths = [synthesize_speaker(seed)[0] for seed in range(2, 10)]
    estimates = np.array([run_selector(target, interferer, mouth)[0].samples for mouth in mouths])
    mixture = target + interferer
    assert np.mean(estimates @ mixture) > 0.85 * mixture @ mixture


@pytest.mark.parametrize("is_still", [False, True])
def test_certain_synchrony_removes_source_only_if_lips_move(
    monkeypatch, mouth, target, interferer, is_still
):
    def infer_first_source(log_ratios, *_):
        state_posteriors = np.eye(4)[[activity.FIRST] * len(log_ratios)]
        return activity.FaceActivity(state_posteriors, (OFFSETS == 0).astype(float))

    monkeypatch.setattr(selection, "infer_activity", infer_first_source)
    estimate, _ = run_selector(target, interferer, freeze_mouth(mouth) if is_still else mouth)
    expected = target + interferer if is_still else target
    assert compute_si_sdr(estimate, expected) > MIN_SI_SDR_DB


def measure_gains_per_second(estimate, reference):
    seconds = [x[: 11 * SAMPLE_RATE].reshape(11, -1) for x in (estimate.samples, reference)]
    return (seconds[0] * seconds[1]).sum(axis=1) / np.square(seconds[1]).sum(axis=1)


def test_selector_removes_whole_turn_despite_local_leakage(mouth, target, interferer):
    leaked = 0.25 * target * (np.abs(np.arange(len(target)) / SAMPLE_RATE - 6) < 1.5)
    second = 0.3 * interferer + leaked
    estimate, messages = run_selector(target - leaked, second, mouth)
    residual = Audio(estimate.samples - target + leaked, SAMPLE_RATE)
    assert np.abs(measure_gains_per_second(residual, second)).max() < 0.1
    assert re.fullmatch(r"a voice was removed at 0\.\d-11\.\d s", *messages)


@pytest.mark.parametrize(("gain", "still_frame_count"), [(4, 0), (2, 75)])
def test_selector_keeps_whole_voice_over(mouth, target, interferer, gain, still_frame_count):
    """It is far louder than the visible speaker, or louder and continues after they stop."""
    end_index = len(mouth) - still_frame_count
    mouth = np.concatenate([mouth[:end_index], freeze_mouth(mouth[end_index - 1 :])[1:]])
    target = target * (np.arange(len(target)) < 640 * end_index)
    estimate, messages = run_selector(target, gain * interferer, mouth)
    np.testing.assert_allclose(estimate.samples, target + gain * interferer, atol=1e-5)
    assert messages == []


def test_selector_returns_silence_for_target_face_that_never_speaks(mouth, target):
    estimate, _ = run_selector(target, np.zeros_like(target), mouth, freeze_mouth(mouth), face=2)
    assert not estimate.samples.any()


def test_selector_keeps_speaker_split_across_both_sources(mouth, target, interferer):
    leakage = 0.3 + 0.2 * np.sin(np.arange(len(target)) / 900)
    second = target * leakage + 0.1 * interferer
    estimate, messages = run_selector(target * (1 - leakage), second, mouth)
    assert estimate.samples @ target > 0.95 * target @ target
    assert messages == []


@pytest.mark.parametrize("face", [None, 1])
def test_selector_removes_non_overlapped_speech_only_with_target_face(
    mouth, target, interferer, face
):
    is_question = np.arange(len(target)) < 5 * SAMPLE_RATE
    answer, question = target * ~is_question, interferer * is_question
    mouth = np.concatenate([freeze_mouth(mouth)[:125], mouth[125:]])
    estimate, _ = run_selector(answer, question, mouth, face=face)
    expected = answer + question if face is None else answer
    assert compute_si_sdr(estimate, expected) > MIN_SI_SDR_DB


@pytest.mark.parametrize("face", [1, 2])
def test_selector_keeps_only_requested_face(face):
    mouths, sources = zip(synthesize_speaker(0), synthesize_speaker(1), strict=True)
    estimate, _ = run_selector(*sources, *mouths, face=face)
    assert compute_si_sdr(estimate, sources[face - 1]) > MIN_SI_SDR_DB


def test_first_canonical_correlation_matches_scikit_learn():
    from sklearn.cross_decomposition import CCA

    rng = np.random.default_rng(0)
    latent = rng.normal(size=(4000, 1))
    x, y = (latent * rng.normal(size=6) + rng.normal(size=(4000, 6)) for _ in range(2))
    x_scores, y_scores = CCA(1).fit_transform(x, y)
    expected = np.corrcoef(x_scores[:, 0], y_scores[:, 0])[0, 1]
    frames = np.hstack([x, y])
    model = Correlation.from_moments(frames.T @ frames / 4000, 6)
    assert model.strengths[0] == pytest.approx(expected, abs=0.01)


def test_activity_posteriors_match_enumeration_of_paths_and_offsets(monkeypatch):
    monkeypatch.setattr(activity, "FRAMES_PER_STEP", 1)
    first, second = np.random.default_rng(0).normal(0, 4, (2, 3, len(OFFSETS)))
    emissions = np.exp(
        activity.LOG_RATIO_SCALE * np.array([first, second, first + second, 0 * first])
    )
    reported_permutations = np.array([0, 0.3, 0])
    change = activity.CHANGE_PROBABILITY
    expected = np.zeros((3, 4))
    for path in itertools.product(range(4), repeat=4):
        offset_weights = np.exp(-np.abs(OFFSETS) / 4) * activity.STATE_PRIOR[path[0]]
        for step, (previous, state) in enumerate(itertools.pairwise(path)):
            permutation = activity.PERMUTATION_PROBABILITY + reported_permutations[step]
            transition = (1 - permutation) * (state == previous)
            transition += permutation * (state == (1, 0, 2, 3)[previous])
            offset_weights *= (1 - change) * transition + change * activity.STATE_PRIOR[state]
            offset_weights *= emissions[state, step]
        expected[range(3), path[1:]] += offset_weights.sum()
    posteriors = activity.infer_activity(first, second, reported_permutations).state_posteriors
    assert np.allclose(posteriors, expected / expected.sum(axis=1, keepdims=True))


def test_pair_posteriors_match_enumeration_of_paths():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 2, (3, 3, 3))
    permutations, changes = rng.random(3) / 2, rng.random((2, 3))
    expected = np.zeros((3, 3, 3))
    for path in itertools.product(itertools.product(range(3), repeat=2), repeat=3):
        weight = np.exp(sum(scores[step][pair] for step, pair in enumerate(path)))
        for step in (1, 2):
            change = changes[:, step]
            unpermuted, permuted = (
                np.prod((1 - change) * np.equal(previous, path[step]) + change / 3)
                for previous in (path[step - 1], path[step - 1][::-1])
            )
            weight *= (1 - permutations[step]) * unpermuted + permutations[step] * permuted
        expected[range(3), *zip(*path, strict=True)] += weight
    posteriors = compute_pair_posteriors(scores, permutations, changes)
    assert np.allclose(posteriors, expected / expected.sum(axis=(1, 2), keepdims=True))


def diarize_chunks(*chunks):
    """Return the speakers of each chunk: (samples, faces). All audio is in the first source."""
    voices = [make_voices(samples, np.zeros_like(samples)) for samples, _ in chunks]
    faces = [Faces(people) for _, people in chunks]
    evidence = [
        sync.evidence(chunk_voices, sync.motion(chunk_faces), fit_selector())
        for chunk_voices, chunk_faces in zip(voices, faces, strict=True)
    ]
    embeddings = list(map(sync.speaker_embeddings, voices))
    cast = sync.cast(faces, evidence, embeddings)
    inputs = zip(voices, faces, evidence, embeddings, strict=True)
    return [sync.speakers(*chunk_inputs, cast).people for chunk_inputs in inputs]


def apply_preemphasis(samples):
    """Give `samples` another spectral envelope, at the same RMS."""
    return np.diff(samples, prepend=0) * samples.std() / np.diff(samples).std()


def test_diarization_identifies_speakers_across_chunks_and_off_screen(mouth, target):
    other_mouth, other = synthesize_speaker(1)
    other = apply_preemphasis(other)
    first, second, off_screen = diarize_chunks(
        (target, [make_face(mouth, 0)]),
        (other, [make_face(other_mouth, 1), make_face(freeze_mouth(mouth), 0)]),
        (np.concatenate([target, other])[::-1], []),
    )
    assert compute_si_sdr(first[0].audio, target) > MIN_SI_SDR_DB
    assert len(first[1].audio) == 0
    assert compute_si_sdr(second[1].audio, other) > MIN_SI_SDR_DB
    assert len(second[0].turns) == 0
    assert off_screen[1].turns.end <= DURATION_SECONDS
    assert off_screen[0].turns.segments[0].start >= DURATION_SECONDS
    expected = np.concatenate([np.zeros_like(target), target[::-1]])
    assert compute_si_sdr(off_screen[0].audio, expected) > MIN_SI_SDR_DB


def test_diarization_gives_unseen_speaker_own_track(mouth, target, interferer):
    face = make_face(np.concatenate([mouth, mouth]), visible_frames=slice(len(mouth)))
    samples = np.concatenate([target, apply_preemphasis(interferer)])
    ((speaker, unseen_speaker),) = diarize_chunks((samples, [face]))
    expected = np.concatenate([target, np.zeros_like(target)])
    assert compute_si_sdr(speaker.audio, expected) > MIN_SI_SDR_DB
    assert compute_si_sdr(unseen_speaker.audio, samples - expected) > MIN_SI_SDR_DB
