"""The benchmark metrics, each beside the library that papers use."""

import jiwer
import mir_eval
import numpy as np
import pystoi
import pytest
import scipy

import avflow
from avflow import Audio, Many
from avflow_plugins import metrics, words

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*left blank")


@pytest.fixture(params=[8000, 16000])
def separated(request, demo):
    """Return two sources, their mixture, and filtered and noisy estimates in swapped order."""
    sample_rate = request.param
    paths = [demo.with_name(f"synthetic0{index}.mkv") for index in (0, 1)]
    sources = [avflow.open_audio(path, 0, 1.4, rate=sample_rate).samples for path in paths]
    noise = 0.003 * np.random.default_rng(0).standard_normal((2, len(sources[0])))
    estimates = [[0.2, 1], [1, 0.1]] @ np.array(sources) + noise
    estimates = scipy.signal.lfilter([1, 0.4, -0.2], 1, estimates)
    signals = [Audio(row, sample_rate) for row in (*sources, *estimates, sum(sources))]
    return signals[:2], signals[2:4], signals[4]


def stack_samples(signals):
    return np.array([signal.samples for signal in signals], float)


def test_source_separation_agrees_with_mir_eval_and_pystoi(separated):
    sources, estimates, mixture = separated
    scores = metrics.source_separation(estimates, sources, mixture)
    references = stack_samples(sources)
    evaluate = mir_eval.separation.bss_eval_sources
    sdr, _, _, permutation = evaluate(references, stack_samples(estimates))
    assert permutation.tolist() == [1, 0]
    mixture_sdr = evaluate(references, stack_samples([mixture] * 2), compute_permutation=False)[0]
    assert scores["sdr"] == pytest.approx(sdr.mean(), abs=1e-3)
    assert scores["sdr_improvement"] == pytest.approx((sdr - mixture_sdr).mean(), abs=1e-3)
    pairs = list(zip(references, stack_samples(estimates[::-1]), strict=True))
    for name in ("stoi", "estoi"):
        expected = [pystoi.stoi(*pair, mixture.rate, extended=name == "estoi") for pair in pairs]
        assert scores[name] == pytest.approx(np.mean(expected), abs=1e-4)


def test_pesq_and_si_sdr_agree_with_torchmetrics(separated):
    torch = pytest.importorskip("torch")
    pytest.importorskip("pesq")
    functional = pytest.importorskip("torchmetrics.functional.audio")
    (reference, _), (_, estimate), mixture = separated
    scores = metrics.enhancement(estimate, reference, mixture)
    target, *signals = torch.tensor(stack_samples([reference, estimate, mixture]))
    si_sdr, mixture_si_sdr = (
        functional.scale_invariant_signal_distortion_ratio(signal, target).item()
        for signal in signals
    )
    assert scores["si_sdr"] == pytest.approx(si_sdr, abs=1e-4)
    assert scores["si_sdr_improvement"] == pytest.approx(si_sdr - mixture_si_sdr, abs=1e-4)
    mode = "nb" if mixture.rate == 8000 else "wb"
    pesq = functional.perceptual_evaluation_speech_quality(signals[0], target, mixture.rate, mode)
    assert scores[f"pesq_{mode}"] == pytest.approx(pesq.item(), abs=1e-4)


def test_source_separation_rejects_too_few_estimates(separated):
    sources, estimates, mixture = separated
    with pytest.raises(ValueError, match="at least 2 sources, got 1"):
        metrics.source_separation(estimates[:1], sources, mixture)


def test_dnsmos_agrees_with_speechmos_on_real_speech(shared):
    dnsmos = pytest.importorskip("speechmos.dnsmos")
    audio = avflow.open_audio(shared / "data" / "grid" / "s1" / "bbaf4p.mkv", 0, 2.4)
    audio = Audio(audio.samples / 2, audio.rate)
    expected = dnsmos.run(audio.samples, audio.rate)
    assert metrics.dnsmos(audio) == pytest.approx(
        {f"dnsmos_{name}": expected[f"{name}_mos"] for name in ("ovrl", "sig", "bak", "p808")},
        abs=1e-4,
    )


def test_word_errors_ignore_what_whisper_normalizes():
    reference = "Mr. Smith won't pay twenty-five dollars for the colour, um, John's."
    estimate = "mister smith will not pay $25 for the color john is"
    assert metrics.word_errors(estimate, reference)["word_errors"] == 0
    assert metrics.word_errors(estimate, reference, normalizer="basic")["word_errors"] > 50


def test_word_errors_agree_with_jiwer():
    reference = "the quick brown fox jumps over the lazy dog"
    estimate = "the slow brown fox over the very very lazy dog"
    expected = jiwer.process_words(reference, estimate)
    assert metrics.word_errors(estimate, reference) == pytest.approx(
        {
            "word_errors": 100 * expected.wer,
            "substitutions": 100 * expected.substitutions / 9,
            "deletions": 100 * expected.deletions / 9,
            "insertions": 100 * expected.insertions / 9,
        }
    )


def test_frequent_word_errors_counts_each_kind():
    estimates = Many.of(["a cap", "the cap sat", "so it ends"])
    references = Many.of(["a cat", "the cat sat down", "it ends"])
    rows = metrics.frequent_word_errors(estimates, references).rows
    assert [tuple(row.values()) for row in rows] == [
        ("substitution", "cat", "cap", 2),
        ("deletion", "down", "", 1),
        ("insertion", "", "so", 1),
    ]


def test_keywords_are_scored_only_for_grid_sentences():
    def score_texts(estimate, reference):
        labels = [words.transcript(text=text) for text in (estimate, reference)]
        return metrics.word_accuracy(*labels)

    assert score_texts("bin blue at f two now", "bin blue at s two now")["keywords"] == 50
    assert "keywords" not in score_texts("we all live in a house", "we all live in a house")
