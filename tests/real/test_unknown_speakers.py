"""Models that avflow 0.1 fitted on synthetic speech, applied to a speaker of the dev footage."""

from pathlib import Path

import numpy as np
import pytest
from scipy import special

import avflow
from avflow import Audio
from avflow_plugins import enhance, lips, metrics, mix
from avflow_plugins.common import exemplar_denoising
from avflow_plugins.common.patches import STFT

pytestmark = [
    pytest.mark.xdist_group("unknown_speakers"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]

MODEL_DIRECTORY = Path(__file__).parents[1] / "inference" / "format1"
DURATION_SECONDS = 4


@pytest.fixture(scope="module")
def clip(shared):
    """The audio, and the result of the lip tracker's stage."""
    path = shared / "data/footage/dev/p20_1.mp4"
    stages = {"lip_tracker": lips.track(avflow.open_video(path, 0, DURATION_SECONDS))}
    return avflow.open_audio(path, 0, DURATION_SECONDS).resample(16000), stages


def add_white_noise(audio):
    return mix.white_noise(audio, snr_db=10, rng=np.random.default_rng(0))


@pytest.mark.parametrize("model_name", ["vsep", "twin_hmm", "av_fragments"])
def test_model_keeps_unknown_speaker_and_beats_log_mmse(clip, model_name):
    pytest.importorskip("pesq")
    clean, stages = clip
    model = avflow.load_model(MODEL_DIRECTORY / f"{model_name}.model")

    estimate = model.apply("enhance", clean, stages=stages)
    assert abs(20 * np.log10(estimate.samples.std() / clean.samples.std())) < 1

    mixture = add_white_noise(clean)
    estimate, baseline = model.apply("enhance", mixture, stages=stages), enhance.log_mmse(mixture)
    assert metrics.si_sdr(estimate, clean) > metrics.si_sdr(baseline, clean)
    assert metrics.pesq(estimate, clean) > metrics.pesq(baseline, clean)


def test_phone_exemplars_beat_dictionary_with_shuffled_bins(clip, monkeypatch):
    clean, _ = clip
    spectrum = STFT.forward(add_white_noise(clean).samples)

    def score_denoiser():
        gains = exemplar_denoising.compute_denoising_gains(spectrum)
        return metrics.si_sdr(Audio(STFT.inverse(spectrum * gains, len(clean)), 16000), clean)

    score = score_denoiser()
    shuffled = np.random.default_rng(0).permuted(exemplar_denoising.load_dictionary(), axis=1)
    monkeypatch.setattr(exemplar_denoising, "load_dictionary", lambda: shuffled)
    assert score > score_denoiser() + 0.5


def test_adaptation_lowers_divergence_from_speaker(clip, monkeypatch):
    magnitudes = np.abs(STFT.forward(clip[0].samples))

    def compute_divergence():
        speech = exemplar_denoising.estimate_speech(magnitudes)
        return special.kl_div(magnitudes, speech).sum()

    divergence = compute_divergence()
    monkeypatch.setattr(exemplar_denoising, "_adapt_atoms", lambda atoms, *_: atoms)
    assert divergence < 0.9 * compute_divergence()
