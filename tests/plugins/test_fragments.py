"""The fragment decoder and its front end, each against an independent calculation."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, signal, stats
from scipy.special import logsumexp
from skimage import segmentation

from avflow import Audio, Features, Fragments, Gaussians, Pitches, Slot, Topology
from avflow_plugins import fragments, frontend, hmm
from avflow_plugins.common.chains import find_best_chain_path
from avflow_plugins.common.frames import normalize_level
from avflow_plugins.common.gammatone import (
    apply_filterbank,
    compute_bandwidths,
    compute_center_frequencies,
)
from avflow_plugins.common.hmm_search import find_viterbi_path
from avflow_plugins.fragments.grouping import segment_by_watershed
from avflow_plugins.fragments.marginals import pack_cells, pack_model
from avflow_plugins.fragments.search import find_fragment_extents, limit_active_fragments
from avflow_plugins.fragments.tokens import LIKELIHOOD_FLOOR, compute_cell_likelihoods
from avflow_plugins.fragments.tracking import UNVOICED

SAMPLE_RATE = 16000
# The options with which a decoder returns exactly one sentence.
FORCED = {"continuous": False, "max_mismatch": None, "lm_weight": 1}
SEEDS = st.integers(0, 10**6)
TRACKER = fragments.tracker(onset=0.03, offset=0.09, glide=0.018, mean=np.log(150), spread=0.4)


def synthesize_harmonics(f0, min_hz=0, max_hz=4000):
    """Return one second of the harmonics in a band. `f0` is a constant, or one value a sample."""
    phase = 2 * np.pi * np.cumsum(np.broadcast_to(f0, SAMPLE_RATE)) / SAMPLE_RATE
    orders = [order for order in range(1, 60) if min_hz < order * np.mean(f0) < max_hz]
    return sum(np.cos(order * phase) for order in orders)


def test_filterbank_matches_convolution_with_gammatones():
    noise = np.random.default_rng(0).normal(size=4800).astype(np.float32)
    envelopes, _ = apply_filterbank(noise, 16)
    times = (np.arange(3000) + 2) / SAMPLE_RATE
    decay = np.exp(-1 / (0.008 * SAMPLE_RATE))
    for channel, frequency in enumerate(compute_center_frequencies(16)[:12]):
        gamma = times**3 * np.exp(-2 * np.pi * compute_bandwidths(frequency) * times)
        impulse_response = 2 * gamma / gamma.sum() * np.exp(2j * np.pi * frequency * times)
        filtered = signal.fftconvolve(noise, impulse_response)[:4800]
        expected = signal.lfilter([1 - decay], [1, -decay], np.abs(filtered))[159::160]
        assert np.allclose(envelopes[2:, channel], expected[2:], rtol=0.02)


# A tone from 0.5 to 0.7 s, in 1.2 s.
BURST = np.pad(synthesize_harmonics(120)[:3200], 8000)


@pytest.mark.parametrize("front_end", [frontend.ratemap, frontend.mfcc])
def test_front_end_is_invariant_to_level(front_end):
    original = front_end(Audio(BURST, SAMPLE_RATE))
    attenuated = front_end(Audio(1e-3 * BURST, SAMPLE_RATE))
    assert np.allclose(original.values, attenuated.values, atol=0.01)


@pytest.mark.parametrize(
    ("front_end", "tolerance_seconds"), [(frontend.ratemap, 0.03), (frontend.mfcc, 0.006)]
)
def test_front_end_is_time_aligned_with_audio(front_end, tolerance_seconds):
    features = front_end(Audio(BURST, SAMPLE_RATE, start=2))
    assert len(features) == 120
    levels = features.values[:, 0] - features.values[0, 0]
    burst_center = features.times[levels > 0.7 * levels.max()].mean()
    assert burst_center == pytest.approx(2.6, abs=tolerance_seconds)


def test_correlogram_matches_direct_autocorrelation():
    noise = np.random.default_rng(0).normal(size=SAMPLE_RATE)
    audio = Audio(synthesize_harmonics(130) + noise, SAMPLE_RATE)
    correlogram = fragments.correlogram(audio).values
    _, firing_rates = apply_filterbank(normalize_level(audio), 32, firing=True)
    signals = firing_rates - signal.lfilter([0.04], [1, -0.96], firing_rates, axis=0)
    for frame, lag in ((20, 0), (33, 61), (70, 130)):
        start = (frame - 1) * 80 - lag // 2
        early = signals[start : start + 240]
        late = signals[start + lag : start + lag + 240]
        norms = np.linalg.norm(early, axis=0) * np.linalg.norm(late, axis=0)
        assert np.allclose(correlogram[frame, lag], (early * late).sum(axis=0) / norms, atol=1e-3)


LOW_F0 = np.linspace(100, 115, SAMPLE_RATE)
HIGH_F0 = np.linspace(190, 170, SAMPLE_RATE)
TWO_SOURCES = Audio(
    synthesize_harmonics(LOW_F0, 0, 900) + synthesize_harmonics(HIGH_F0, 1500, 5000), SAMPLE_RATE
)


def test_tracker_follows_two_harmonic_sources():
    pitches = fragments.candidates(TWO_SOURCES)
    tracks = TRACKER(pitches).values[5:-5]
    assert (tracks != UNVOICED).all()
    estimated_f0 = np.sort(np.take_along_axis(pitches.hertz.values[5:-5], tracks, axis=1))
    expected_f0 = np.column_stack([LOW_F0, HIGH_F0])[80::160][5:-5]
    assert np.isclose(estimated_f0, expected_f0, rtol=0.04).mean() > 0.95


def test_grouping_gives_each_harmonic_source_one_fragment():
    pitches = fragments.candidates(TWO_SOURCES)
    result = fragments.group(frontend.ratemap(TWO_SOURCES), pitches, TRACKER(pitches))
    numbers = result.numbers.values[50]
    frequencies = compute_center_frequencies(32)
    low_band_numbers = set(numbers[(frequencies > 200) & (frequencies < 800)])
    high_band_numbers = set(numbers[(frequencies > 1900) & (frequencies < 4500)])
    assert len(low_band_numbers) == 1
    assert len(high_band_numbers) == 1
    assert low_band_numbers != high_band_numbers


def test_tracker_labels_white_noise_unvoiced():
    noise = Audio(np.random.default_rng(0).normal(size=SAMPLE_RATE), SAMPLE_RATE)
    tracks = TRACKER(fragments.candidates(noise))
    assert (tracks.values == UNVOICED).mean() > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_tracker_search_matches_path_enumeration(seed):
    rng = np.random.default_rng(seed)
    f0 = Features(rng.uniform(100, 110, (3, 4)), 100)
    strength = Features(rng.uniform(0, 0.5, (3, 4)), 100)
    unary, pairwise = TRACKER.compute_scores(Pitches(f0, strength, None), 0.14, 12)

    def score_path(path):
        return unary[range(3), path].sum() + pairwise[range(2), path[:-1], path[1:]].sum()

    expected_score = max(map(score_path, product(range(21), repeat=3)))
    assert score_path(find_best_chain_path(unary, pairwise)) == pytest.approx(expected_score)


def test_watershed_matches_scikit_image():
    y, x = np.indices((40, 30))
    peaks = ((8.2, 7.1), (30.3, 9.4), (19.1, 23.3))
    distances = [(y - peak_y) ** 2 + (x - peak_x) ** 2 for peak_y, peak_x in peaks]
    heights = np.exp(-np.min(distances, axis=0) / 90)
    mask = heights > 0.3
    labels = segment_by_watershed(heights, mask)
    reference = segmentation.watershed(-heights, mask=mask)
    label_map = np.array([np.bincount(labels[reference == label]).argmax() for label in range(4)])
    assert len(np.unique(labels)) == 4
    assert (labels == label_map[reference]).mean() > 0.98


@given(st.floats(0.05, 1), st.floats(0.02, 0.3), st.floats(0.01, 1.5))
def test_cell_likelihoods_match_numerical_integration(mean, deviation, rate):
    alpha = 0.3
    model = Gaussians(np.ones((1, 1)), np.full((1, 1, 1), mean), np.full((1, 1, 1), deviation**2))
    cells = pack_cells(np.array([[rate]]), np.ones((1, 1)), alpha, 1)
    background, foreground = np.empty((2, 1), np.float32)
    compute_cell_likelihoods(cells[0], pack_model(model, 1, 1.0)[0], background, foreground)

    normal = stats.norm(mean, deviation)
    assert foreground[0] - LIKELIHOOD_FLOOR == pytest.approx(normal.pdf(rate), rel=1e-3, abs=1e-5)
    mass, _ = integrate.quad(normal.pdf, 0, rate, points=[min(mean, rate)])
    expected_background = alpha * mass / rate
    assert background[0] - LIKELIHOOD_FLOOR == pytest.approx(
        expected_background, rel=1e-3, abs=1e-4
    )


def make_decoding_problem(rng):
    """Return a topology for two-word sentences, its state scorer, and a (7, 3) ratemap."""
    grammar = (Slot("w", ("a", "b")),) * 2
    topology = Topology({"sil": 1, "a": 2, "b": 2}, rng.uniform(0.3, 0.7, 5), grammar)
    gaussians = Gaussians(
        rng.dirichlet([1, 1], 5).T,
        rng.uniform(0.1, 1, (2, 5, 3)),
        rng.uniform(0.02, 0.1, (2, 5, 3)),
    )
    return topology, hmm.gmm(topology.names, gaussians), Features(rng.uniform(0.1, 1, (7, 3)), 100)


@given(SEEDS, st.sampled_from(["audio-only", "synchronous", "asynchronous"]))
def test_decoder_matches_enumeration_of_fragment_labelings(seed, mode):
    rng = np.random.default_rng(seed)
    alpha = 0.5
    asynchrony = int(mode == "asynchronous")
    topology, model, ratemap = make_decoding_problem(rng)
    numbers = np.clip(np.arange(7)[:, None] // 2 + rng.integers(0, 3, (7, 3)), 0, 5)
    confidence = np.where(numbers, rng.uniform(0.6, 1, (7, 3)), 0.5)
    video_scores = np.zeros((7, 5))
    video = None
    if mode != "audio-only":
        video_scores = rng.normal(size=(7, 5))
        video = ratemap.with_values(video_scores, topology.names)

    network = topology.network(None, asynchrony)
    normal = stats.norm(model.gaussians.means, np.sqrt(model.gaussians.variances))
    rates = ratemap.values[:, None, None]
    present = normal.pdf(rates) + LIKELIHOOD_FLOOR
    masked = alpha * (normal.cdf(rates) - normal.cdf(0)) / rates + LIKELIHOOD_FLOOR
    hypotheses = []
    for labeling in product((0, 1), repeat=6):
        mask = np.where(np.array(labeling)[numbers], confidence, 1 - confidence)
        cells = mask[:, None, None] * present + (1 - mask[:, None, None]) * masked
        component_scores = np.log(cells).sum(axis=3) + np.log(model.gaussians.weights)
        audio_scores = logsumexp(component_scores, axis=1)
        emissions = audio_scores[:, network.states[:, 0]] + video_scores[:, network.states[:, 1]]
        hypotheses.append((find_viterbi_path(network, emissions), mask))
    path, expected_mask = max(hypotheses, key=lambda hypothesis: hypothesis[0].score)
    expected_words = topology.words_along(network.states[path.nodes, 0], path.word_starts, ratemap)

    explanation = fragments.decode(
        ratemap,
        Fragments(ratemap.with_values(numbers), ratemap.with_values(confidence)),
        model,
        topology,
        video,
        alpha=alpha,
        levels=(0,),
        video_weight=1,
        asynchrony=asynchrony,
        **FORCED,
    )
    assert explanation.labels == expected_words
    assert np.allclose(explanation.mask.values, expected_mask, atol=1e-6)


@given(SEEDS)
def test_decoder_falls_back_to_exact_search_when_beam_prunes_every_sentence(seed):
    rng = np.random.default_rng(seed)
    topology, model, ratemap = make_decoding_problem(rng)
    regions = Fragments(ratemap.with_values(rng.integers(0, 3, (7, 3))), ratemap)
    # These scores keep the best path in silence, where no sentence can end.
    video = ratemap.with_values(np.tile([0.0, -50, -50, -50, -50], (7, 1)), topology.names)
    pruned = fragments.decode(ratemap, regions, model, topology, video, beam=1, **FORCED)
    exact = fragments.decode(ratemap, regions, model, topology, video, beam=None, **FORCED)
    assert len(pruned.labels.spoken) == 2
    assert pruned.labels == exact.labels


@given(SEEDS)
def test_decoder_with_joined_features_and_no_masking_matches_viterbi(seed):
    topology, model, features = make_decoding_problem(np.random.default_rng(seed))
    ratemap = features.with_values(features.values[:, :2])
    joined = features.with_values(features.values[:, 2:])
    one_fragment = Fragments(
        ratemap.with_values(np.ones((7, 2), int)), ratemap.with_values(np.ones((7, 2)))
    )
    explanation = fragments.decode(
        ratemap,
        one_fragment,
        model,
        topology,
        joined=joined,
        alpha=1e-9,
        levels=(0,),
        video_weight=1,
        **FORCED,
    )
    assert explanation.labels == hmm.decode(model(features), topology, **FORCED)


@given(SEEDS, st.integers(1, 4))
def test_active_fragment_limit_is_reached_and_retains_largest_fragment(seed, max_active_count):
    numbers = np.random.default_rng(seed).geometric(0.3, (12, 6))
    retained = limit_active_fragments(numbers, max_active_count)
    first_frames, last_frames = find_fragment_extents(retained)
    frames = np.arange(12)[:, None]
    active_counts = np.sum((first_frames <= frames) & (frames <= last_frames), axis=1)
    assert active_counts.max() == max_active_count
    assert np.bincount(numbers.ravel()).argmax() in retained


@pytest.mark.parametrize(("level_video_weight", "expected_word"), [(None, "loud"), (30, "quiet")])
def test_level_video_weight_selects_quieter_speaker_that_matches_video(
    level_video_weight, expected_word
):
    topology = Topology(
        {"sil": 1, "loud": 2, "quiet": 2}, np.full(5, 0.5), (Slot("w", ("loud", "quiet")),)
    )
    spectra = {"sil": [0.05] * 4, "loud": [1, 1, 1, 0.05], "quiet": [0.05, 0.05, 0.05, 1]}
    means = np.array([[spectra[name.split("/")[0]] for name in topology.names]])
    model = hmm.gmm(topology.names, Gaussians(np.ones((1, 5)), means, np.full((1, 5, 4), 0.002)))
    # The masker dominates three channels at 0 dB, and the target one channel at -12 dB.
    ratemap = Features(np.tile([1, 1, 1, 10 ** (-12 / 60)], (20, 1)), 100)
    numbers = ratemap.with_values(np.tile([1, 1, 1, 2], (20, 1)))
    regions = Fragments(numbers, ratemap.with_values(np.ones((20, 4))))
    video = ratemap.with_values(np.tile([-0.5, -0.5, -0.5, 0, 0], (20, 1)), topology.names)

    explanation = fragments.decode(
        ratemap,
        regions,
        model,
        topology,
        video,
        levels=(0, -12),
        video_weight=1,
        level_video_weight=level_video_weight,
        beam=20,
    )

    assert explanation.labels.spoken == [expected_word]
    is_target = explanation.mask.values[10] > 0.5
    assert is_target.tolist() == [expected_word == "loud"] * 3 + [expected_word == "quiet"]
