"""The papers' separators, and the mixers and metrics that evaluate them."""

import numpy as np
import pystoi
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, special

from avflow import Audio, Features, Labels, Many
from avflow.demo.examples import create_example
from avflow_plugins import enhance, metrics, mix, nmf, report, twin, visemes
from avflow_plugins.common.amplitude import compute_log_mmse_gain
from avflow_plugins.common.nmf_solver import solve_activations

TRAINING_UTTERANCES = [create_example(seed) for seed in range(1, 6)]
TEST_UTTERANCE = create_example(0)
CLEAN = TEST_UTTERANCE["audio"]
MIXTURE = mix.white_noise(CLEAN, snr_db=0, rng=np.random.default_rng(0))


def get_training_column(name):
    return [example[name] for example in TRAINING_UTTERANCES]


@pytest.mark.parametrize("seed", range(4))
def test_nmf_solver_reaches_objective_of_general_optimizer(seed):
    rng = np.random.default_rng(seed)
    atoms = rng.random((12, 30)).astype(np.float32) ** 4
    penalties = 0.3 * (np.arange(12) < 8)
    observation = (rng.random(12) ** 4 @ atoms * rng.gamma(8, size=30)).astype(np.float32)

    def compute_objective(activations):
        return special.kl_div(observation, activations @ atoms).sum() + penalties @ activations

    def compute_gradient(activations):
        return atoms @ (1 - observation / (activations @ atoms)) + penalties

    reference = optimize.minimize(
        compute_objective, np.ones(12), jac=compute_gradient, bounds=[(1e-12, None)] * 12, tol=1e-14
    )
    activations = solve_activations(observation[None], atoms, penalties, 1000)[0]
    assert compute_objective(activations.astype(float)) == pytest.approx(reference.fun, rel=1e-4)


@pytest.mark.parametrize(("prior_snr", "posterior_snr"), [(0.1, 0.5), (1, 2), (10, 8)])
def test_log_mmse_gain_matches_numerical_integration(prior_snr, posterior_snr):
    observed = np.sqrt(posterior_snr)

    def compute_density(amplitude):
        exponent = -(amplitude**2) / prior_snr - (amplitude - observed) ** 2
        return amplitude * np.exp(exponent) * special.i0e(2 * amplitude * observed)

    normalizer, _ = integrate.quad(compute_density, 0, 20)
    log_moment, _ = integrate.quad(lambda x: np.log(x) * compute_density(x), 0, 20)
    expected = np.exp(log_moment / normalizer) / observed
    assert compute_log_mmse_gain(prior_snr, posterior_snr) == pytest.approx(expected, rel=1e-6)


@pytest.fixture(scope="module")
def vsep():
    columns = [get_training_column(name) for name in ("audio", "phones", "labels")]
    return nmf.exemplars.fit(*columns, rng=np.random.default_rng(0), per_phone=30)


def test_vsep_groups_atoms_of_phones_by_viseme(vsep):
    assert len(vsep.atoms["I"]) == 60  # 30 each for /aa/ and /iy/.


@pytest.mark.parametrize(
    "options", [{}, {"guide": "posteriors"}, {"lead": 0.04}, {"guide": "none"}]
)
def test_vsep_removes_white_noise(vsep, options):
    estimate = vsep(MIXTURE, visemes.as_decoding(TEST_UTTERANCE["labels"]), **options)
    assert metrics.si_sdr(estimate, CLEAN) > 6


SILENT_VISEMES = visemes.as_decoding(Labels([("S", 0, 2.6)]))


def test_vsep_ignores_visemes_where_no_face_is_detected(vsep):
    confidence = Features(np.zeros(65), 25)
    assert metrics.si_sdr(vsep(MIXTURE, SILENT_VISEMES, confidence, back_off=False), CLEAN) > 6


def test_vsep_without_back_off_mutes_frames_with_silence_viseme(vsep):
    assert np.abs(vsep(MIXTURE, SILENT_VISEMES, back_off=False).samples).max() < 1e-6


def test_log_mmse_removes_white_noise():
    assert metrics.si_sdr(enhance.log_mmse(MIXTURE), CLEAN) > 6


def test_twin_spectra_remove_white_noise():
    def convert_to_states(phones):
        return Labels([phone._replace(label=f"{phone.label}/0") for phone in phones])

    alignments = [convert_to_states(phones) for phones in get_training_column("phones")]
    model = twin.spectra.fit(get_training_column("audio"), alignments)
    posteriors = visemes.as_decoding(convert_to_states(TEST_UTTERANCE["phones"])).posteriors
    assert metrics.si_sdr(model(MIXTURE, posteriors), CLEAN) > 6


@given(st.floats(-20, 40), st.floats(0.01, 100))
def test_si_sdr_measures_mixing_snr_at_any_gain(snr_db, gain):
    clean = CLEAN.samples.astype(float)
    noise = mix.white_noise(CLEAN, snr_db=snr_db, rng=np.random.default_rng(0)).samples - clean
    assert 10 * np.log10(clean @ clean / (noise @ noise)) == pytest.approx(snr_db, abs=0.01)
    orthogonal_noise = noise - clean * (clean @ noise) / (clean @ clean)
    estimate = Audio(gain * (clean + orthogonal_noise), 16000)
    assert metrics.si_sdr(estimate, CLEAN) == pytest.approx(snr_db, abs=0.02)


@pytest.mark.parametrize("metric", [metrics.si_sdr, metrics.stoi, metrics.estoi])
def test_metric_is_undefined_for_silent_reference(metric):
    assert metric(MIXTURE, Audio(np.zeros(len(MIXTURE)), 16000)) is None


def test_stoi_of_identical_signals_is_one():
    assert metrics.stoi(MIXTURE, MIXTURE) == pytest.approx(1)


@pytest.mark.parametrize("sample_count", [20_011, 32_768, len(MIXTURE)])
def test_stoi_and_estoi_match_pystoi(sample_count):
    estimate = Audio(MIXTURE.samples[:sample_count], 16000)
    reference = Audio(CLEAN.samples[:sample_count], 16000)
    arguments = reference.samples.astype(float), estimate.samples.astype(float), 16000
    assert metrics.stoi(estimate, reference) == pytest.approx(pystoi.stoi(*arguments))
    expected_estoi = pystoi.stoi(*arguments, extended=True)
    assert metrics.estoi(estimate, reference) == pytest.approx(expected_estoi)


def test_pesq_scores_long_recording():
    pytest.importorskip("pesq")
    audio = Audio(np.tile(CLEAN.samples, 10), 16000)
    assert metrics.pesq(audio, audio) == pytest.approx(4.64, abs=0.01)


def test_wideband_pesq_is_undefined_for_narrowband_audio():
    pytest.importorskip("pesq")
    audio = CLEAN.resample(8000)
    with pytest.warns(UserWarning, match="nothing above 4 kHz"):
        assert metrics.pesq(audio, audio) is None


def test_label_accuracy_reports_frame_edit_and_boundary_scores():
    reference = Labels.from_frames(list("SSAABBSS"), 25)
    hypothesis = Labels.from_frames(list("SSSABCSS"), 25)
    expected = {"frames": 75, "non_silent": 50, "edit": 50, "boundary_ms": 40 / 3}
    assert metrics.label_accuracy(hypothesis, reference) == pytest.approx(expected)


def test_word_accuracy_reports_keyword_word_and_character_scores():
    reference = Labels.from_frames("sil bin red at f two now".split(), 1)
    hypothesis = Labels.from_frames("bin red in f six now".split(), 1)
    expected = {"keywords": 50, "word_errors": 100 / 3, "character_errors": 25}
    assert metrics.word_accuracy(hypothesis, reference) == pytest.approx(expected)


def test_mean_reports_student_t_interval_and_skips_none():
    (row,) = report.mean([1.0, 2.0, 3.0, None]).rows
    assert row == pytest.approx({"mean": 2, "mean_ci": 4.3027 / np.sqrt(3), "mean_n": 3}, abs=1e-4)


def test_mean_reports_row_for_each_pairing():
    rows = report.mean([1.0, 2.0, 6.0], ["b", "a", "b"]).rows
    assert [(row["pairing"], row["mean"]) for row in rows] == [("all", 3), ("a", 2), ("b", 3.5)]


def test_masker_covers_each_pairing_without_sharing_keywords():
    texts = [
        "x red x a one",
        "x red x b two",
        "x blue x b two",
        "x blue x a two",
        "x green x c six",
        "x green x d six",
    ]
    transcripts = [Labels.from_frames(text.split(), 1) for text in texts]
    # Each recording's samples equal its index.
    recordings = [Audio(np.full(100, index), 100) for index in range(6)]
    columns = {"id": [*"bcdef"], "speaker": [*"pppqr"], "gender": [*"fffFm"]}
    candidates = Many.of(recordings[1:], **columns), Many.of(transcripts[1:], **columns)
    choices = set()
    for seed in range(20):
        rng = np.random.default_rng(seed)
        masker = mix.masker(recordings[0], transcripts[0], *candidates, "p", "f", rng=rng)
        choices.add((masker.pairing, masker.audio.samples[0]))
    assert choices == {("same talker", 2), ("same gender", 4), ("different gender", 5)}
