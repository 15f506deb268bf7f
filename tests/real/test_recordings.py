"""Nodes on GRID's speech and faces. The published figures are in docs/results.md."""

import csv

import numpy as np
import pytest
from scipy import signal

import avflow
from avflow import Audio, Features, Video
from avflow.corpus.label_files import read_labels
from avflow_plugins import align, fragments, lips, metrics, mix, neural
from avflow_plugins.fragments.tracking import UNVOICED

pytestmark = pytest.mark.xdist_group("recordings")

# Each tuning clip, paired with the next one.
CLIP_PAIRS = [(f"unlabelled_{number}", f"unlabelled_{number % 4 + 1}") for number in range(1, 5)]


@pytest.fixture(scope="module")
def clips(shared):
    """The audio and the lip track of each clip, by name."""
    return {
        path.stem: (avflow.open_audio(path), lips.track(avflow.open_video(path)))
        for path in sorted((shared / "data/faces").glob("*.mpg"))
    }


@pytest.fixture(scope="module")
def dev_paths(shared):
    """The video path and the alignment path of eight dev clips."""
    directory = shared / "data/grid"
    rows = csv.DictReader((directory / "manifest.csv").read_text().splitlines())
    dev_rows = [row for row in rows if row["split"] == "dev"][:8]
    return [(directory / row["video"], directory / row["alignment"]) for row in dev_rows]


def test_lip_tracker_centers_mouth_of_every_face(clips):
    assert len(clips) == 9
    for name, (_, track) in clips.items():
        assert track.confidence.values.min() > 0.5, name
        # Speech changes the pixels at the mouth most.
        variance = track.mouth.frames.var(axis=0)
        row, column = (np.average(index, weights=variance) for index in np.indices(variance.shape))
        assert abs(row - 24) < 7, name
        assert abs(column - 32) < 6, name


def test_aligner_matches_grid_sentence_boundaries(dev_paths):
    start_errors, end_errors = [], []
    for video_path, alignment_path in dev_paths:
        words = read_labels(alignment_path)
        phones = align.sphinx(avflow.open_audio(video_path), words)
        # The first and the last segment are silence.
        start_errors.append(abs(phones.segments[1].start - words.segments[1].start))
        end_errors.append(abs(phones.segments[-1].start - words.segments[-1].start))

    assert np.median(start_errors) < 0.03
    # The aligner's dither masks the last word's decay, so it ends about 50 ms before GRID's.
    assert np.median(end_errors) < 0.06


def test_pitch_tracker_matches_praat(dev_paths):
    parselmouth = pytest.importorskip("parselmouth")
    audios = [avflow.open_audio(video_path) for video_path, _ in dev_paths]
    all_candidates = [fragments.candidates(audio) for audio in audios]
    tracker = fragments.tracker.fit(all_candidates, rng=np.random.default_rng(0))

    matches = []
    for audio, candidates in zip(audios, all_candidates, strict=True):
        praat = parselmouth.Sound(audio.samples.astype(float), 16000).to_pitch(0.01, 60, 400)
        reference_f0 = np.array([praat.get_value_at_time(time) for time in candidates.hertz.times])
        indices = tracker(candidates).values.min(axis=1)
        selected_f0 = candidates.hertz.values[np.arange(len(indices)), indices % UNVOICED]
        f0 = np.where(indices < UNVOICED, selected_f0, 0)
        is_voiced = np.isfinite(reference_f0)
        matches += list(np.abs(f0 / reference_f0 - 1)[is_voiced] < 0.05)

    assert np.mean(matches) > 0.8


@pytest.mark.parametrize("video", ["normal", "missing", "frozen", "early", "late", "unrelated"])
def test_general_model_keeps_speech_with_unreliable_video(clips, video):
    # Some clips contain rumble, which the model removes as noise.
    high_pass = signal.butter(4, 70, "high", fs=16000, output="sos")
    for name, other_name in CLIP_PAIRS:
        audio, track = clips[name]
        _, other_track = clips[other_name]
        clean = Audio(signal.sosfiltfilt(high_pass, audio.samples), 16000)
        frames = track.mouth.frames
        frames = {
            "frozen": frames[[0] * len(frames)],
            "early": np.roll(frames, -3, axis=0),
            "late": np.roll(frames, 3, axis=0),
            "unrelated": np.roll(other_track.mouth.frames, 30, axis=0),
        }.get(video, frames)
        mouth = Video(frames, 25)
        confidence = Features(track.confidence.values * (video != "missing"), 25)
        mixture = mix.white_noise(clean, snr_db=5, rng=np.random.default_rng(0))

        assert metrics.si_sdr(neural.stored(mixture, mouth, confidence), clean) > 10, name
        assert metrics.si_sdr(neural.stored(clean, mouth, confidence), clean) > 15, name


def test_lip_guided_model_scores_higher_with_lips_than_with_blank_video(clips):
    model = avflow.GENERAL_MODEL.with_name("lip_guided.model")
    visible_scores, blank_scores = [], []
    for name, other_name in CLIP_PAIRS:
        clean, track = clips[name]
        interferer, _ = clips[other_name]
        mixture = mix.add(clean, interferer, snr_db=0, rng=np.random.default_rng(0))
        blank_mouth = Video(0 * track.mouth.frames, 25)
        for mouth, scores in ((track.mouth, visible_scores), (blank_mouth, blank_scores)):
            estimate = neural.stored(mixture, mouth, track.confidence, model=model)
            scores.append(metrics.si_sdr(estimate, clean))

    assert np.mean(visible_scores) > np.mean(blank_scores) + 2
