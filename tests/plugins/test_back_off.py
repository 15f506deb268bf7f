"""The back-off that keeps VSep, twin-HMM and the fragment resynthesis from erasing a speaker."""

import numpy as np
import pytest

from avflow import REJECTED, Audio, Explanation, Labels
from avflow.demo.examples import create_example
from avflow_plugins import enhance, fragments, frontend, metrics, mix, nmf, twin, visemes
from avflow_plugins.common import exemplar_denoising
from avflow_plugins.common.back_off import compute_agreement
from avflow_plugins.common.patches import STFT

pytestmark = pytest.mark.filterwarnings("ignore:the recognizer does not fit")

TRAINING_UTTERANCES = [create_example(seed) for seed in range(1, 6)]
UTTERANCE = create_example(0)
CLEAN = UTTERANCE["audio"]
MIXTURE = mix.white_noise(CLEAN, snr_db=0, rng=np.random.default_rng(0))
SILENCE = {
    "labels": Labels([("S", 0, CLEAN.duration)]),
    "phones": Labels([("sil", 0, CLEAN.duration)]),
    "audio": Audio(np.zeros(len(CLEAN)), CLEAN.rate),
}
# A recognizer's result is simulated by an utterance's references.
WRONG_RESULTS = {
    "silence": SILENCE,
    "delayed": {name: UTTERANCE[name].shifted(0.8) for name in SILENCE},
}


def get_training_column(name):
    return [example[name] for example in TRAINING_UTTERANCES]


def compute_level_change_db(estimate, reference):
    return 20 * np.log10(estimate.samples.std() / reference.samples.std() + 1e-9)


def convert_to_states(phones):
    return Labels([phone._replace(label=f"{phone.label}/0") for phone in phones])


def create_explanation(result):
    """The target has the cells in which the ratemap of `result` is above its mean."""
    ratemap = frontend.ratemap(result["audio"])
    mask = np.where(ratemap.values > 1.01 * ratemap.values.mean(axis=0), 0.8, 0.2)
    return Explanation(result["phones"], ratemap.with_values(mask), ratemap)


@pytest.fixture(scope="module")
def enhancers():
    """Each method, as a function of the audio, the recognizer's result and its options."""
    columns = [get_training_column(name) for name in ("audio", "phones", "labels")]
    atoms = nmf.exemplars.fit(*columns, rng=np.random.default_rng(0), per_phone=30)
    spectra = twin.spectra.fit(columns[0], list(map(convert_to_states, columns[1])))

    def apply_vsep(audio, result, **options):
        return atoms(audio, visemes.as_decoding(result["labels"]), **options)

    def apply_twin(audio, result, **options):
        posteriors = visemes.as_decoding(convert_to_states(result["phones"])).posteriors
        return spectra(audio, posteriors, **options)

    def apply_fragments(audio, result, **options):
        return fragments.resynthesise(audio, create_explanation(result), **options)

    return {"vsep": apply_vsep, "twin": apply_twin, "fragments": apply_fragments}


@pytest.fixture(params=["vsep", "twin", "fragments"])
def enhancer(request, enhancers):
    return enhancers[request.param]


def denoise(audio):
    spectrum = STFT.forward(audio.samples)
    gains = exemplar_denoising.compute_denoising_gains(spectrum)
    return Audio(STFT.inverse(spectrum * gains, len(audio)), audio.rate)


@pytest.mark.parametrize("result_name", WRONG_RESULTS)
def test_wrong_result_keeps_clean_speech(enhancer, result_name):
    result = WRONG_RESULTS[result_name]
    assert compute_level_change_db(enhancer(CLEAN, result, back_off=False), CLEAN) < -1
    estimate = enhancer(CLEAN, result)
    assert abs(compute_level_change_db(estimate, CLEAN)) < 1
    assert metrics.si_sdr(estimate, CLEAN) > 20


def test_wrong_result_still_removes_white_noise_and_is_reported(enhancer):
    with pytest.warns(UserWarning, match="the recognizer does not fit this recording"):
        estimate = enhancer(MIXTURE, SILENCE)
    assert metrics.si_sdr(estimate, CLEAN) > metrics.si_sdr(enhance.log_mmse(MIXTURE), CLEAN)


def test_correct_result_gives_guided_estimate(enhancer):
    guided = enhancer(MIXTURE, UTTERANCE, back_off=False)
    assert metrics.si_sdr(enhancer(MIXTURE, UTTERANCE), guided) > 60


def test_correct_result_keeps_level_of_clean_speech(enhancer):
    assert abs(compute_level_change_db(enhancer(CLEAN, UTTERANCE), CLEAN)) < 1


@pytest.mark.parametrize("method", ["vsep", "twin"])
def test_missed_phone_is_kept(enhancers, method):
    loudest_time = np.abs(CLEAN.samples).argmax() / CLEAN.rate
    (missed,) = [x for x in UTTERANCE["labels"] if x.start <= loudest_time < x.end]

    def replace_with_silence(labels, silence):
        is_missed = [missed.start <= (x.start + x.end) / 2 < missed.end for x in labels]
        pairs = zip(labels, is_missed, strict=True)
        return Labels([x._replace(label=silence) if flag else x for x, flag in pairs])

    result = {
        "labels": replace_with_silence(UTTERANCE["labels"], "S"),
        "phones": replace_with_silence(UTTERANCE["phones"], "sil"),
    }
    estimate = enhancers[method](CLEAN, result).slice(missed.start, missed.end)
    assert compute_level_change_db(estimate, CLEAN.slice(missed.start, missed.end)) > -1


@pytest.mark.parametrize("method", ["vsep", "twin", "fragments"])
def test_unrecognized_segment_of_long_recording_is_kept(enhancers, method):
    repeat_count = 10
    start, end = 4 * CLEAN.duration, 7 * CLEAN.duration
    parts = [SILENCE if 4 <= index < 7 else UTTERANCE for index in range(repeat_count)]
    result = {"audio": Audio.join([part["audio"] for part in parts])}
    for name in ("labels", "phones"):
        shifted = [part[name].shifted(index * CLEAN.duration) for index, part in enumerate(parts)]
        result[name] = Labels([segment for labels in shifted for segment in labels])
    clean = Audio.join([CLEAN] * repeat_count)
    mixture = mix.white_noise(clean, snr_db=10, rng=np.random.default_rng(0))

    estimate = enhancers[method](mixture, result)

    assert metrics.si_sdr(estimate.slice(start, end), clean.slice(start, end)) > 10
    assert metrics.si_sdr(estimate, clean) > 10
    if method == "fragments":  # The others take noise from the unrecognized segment too.
        guided = enhancers[method](mixture, result, back_off=False)
        assert metrics.si_sdr(estimate.slice(0, 5), guided.slice(0, 5)) > 60


def test_resynthesis_ignores_mask_of_rejected_words():
    explanation = create_explanation(UTTERANCE)
    rejected = Explanation(Labels([(REJECTED, 0, 3)]), explanation.mask, explanation.prediction)
    assert metrics.si_sdr(fragments.resynthesise(MIXTURE, rejected), denoise(MIXTURE)) > 60


def test_resynthesis_ignores_mask_that_excludes_predicted_speech():
    explanation = create_explanation(UTTERANCE)
    mask = explanation.mask.with_values(1 - explanation.mask.values)
    inverted = Explanation(explanation.labels, mask, explanation.prediction)
    assert metrics.si_sdr(fragments.resynthesise(CLEAN, inverted), CLEAN) > 20


@pytest.mark.parametrize("sample_count", [1, 300, 12_000])
@pytest.mark.parametrize("gain", [0, 1e-6, 1])
def test_short_or_quiet_audio_keeps_its_level(enhancers, sample_count, gain):
    audio = Audio(gain * CLEAN.samples[12_000 : 12_000 + sample_count], CLEAN.rate)
    estimate = enhancers["vsep"](audio, SILENCE)
    assert np.linalg.norm(estimate.samples) == pytest.approx(np.linalg.norm(audio.samples), rel=0.1)


def test_agreement_of_one_band_is_pearson_correlation():
    # One band has no spectral shape, so the second correlation is 0.
    observed, noise = np.random.default_rng(0).uniform(1, 2, (2, 200, 1))
    predicted = observed + noise
    expected = np.corrcoef(observed[:, 0], predicted[:, 0])[0, 1]
    assert compute_agreement(observed, predicted) == pytest.approx(expected)


def test_denoising_keeps_interfering_speech_unchanged():
    mixture = mix.add(
        CLEAN, TRAINING_UTTERANCES[0]["audio"], snr_db=0, rng=np.random.default_rng(0)
    )
    assert metrics.si_sdr(denoise(mixture), mixture) > 60


def test_denoising_ignores_digital_silence():
    padded = Audio(np.pad(MIXTURE.samples, (0, len(MIXTURE))), MIXTURE.rate)
    assert metrics.si_sdr(denoise(padded).slice(0, CLEAN.duration), CLEAN) > 8
