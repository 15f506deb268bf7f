"""The viseme recognizer's components, each against an independent calculation."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from avflow import Bigram, Features, Labels, Video
from avflow_plugins import boundary, decoder, features, lm, unary, visemes
from avflow_plugins.boundary.intersection import compute_intersection_kernel
from avflow_plugins.common.calibration import fit_platt_sigmoid
from avflow_plugins.common.chains import compute_chain_marginals
from avflow_plugins.features.histograms import HOG_SIZE, compute_descriptors, compute_optical_flow
from avflow_plugins.features.strings import compute_ngram_map
from avflow_plugins.unary.kernel_map import Landmarks

NAMES = ("A", "B", "S")
FRAME_RATE = 25


def make_labels(label_indices):
    return Labels.from_frames([NAMES[index] for index in label_indices], FRAME_RATE)


def compute_literal_potential(i, j, boundary_probability, joint, c=0.76):
    """Evaluate equations 5 and 6 as the paper prints them."""
    score = np.log(boundary_probability / (1 - boundary_probability)) / 1.4
    activation = 1 / (1 + np.exp(-1.4 * (score - joint[i, j])))
    if i == j:
        return 1 - activation
    return c * activation + (1 - c) * joint[i, j]


def compute_markov_potential(i, j, boundary_probability, joint, c=0.76):
    if i == j:
        return 1 - boundary_probability
    return boundary_probability * (c / 2 + (1 - c) * joint[i, j] / joint[i].sum())


POTENTIALS = {"literal": compute_literal_potential, "normalised": compute_markov_potential}


@pytest.mark.parametrize("inference", ["sum-product", "max-product"])
@given(st.integers(0, 10**6), st.integers(1, 5), st.sampled_from(list(POTENTIALS)))
def test_chain_decoder_matches_path_enumeration(inference, seed, frame_count, potential):
    rng = np.random.default_rng(seed)
    scores = rng.dirichlet(np.ones(3), frame_count)
    boundaries = rng.uniform(0.05, 0.95, frame_count)
    joint = rng.random((3, 3)) * (1 - np.eye(3))
    joint /= joint.sum()

    frames = np.arange(frame_count)
    path_weights = {}
    marginals = np.zeros((frame_count, 3))
    for path in product(range(3), repeat=frame_count):
        weight = scores[frames, path].prod()
        for frame in frames[1:]:
            weight *= POTENTIALS[potential](path[frame - 1], path[frame], boundaries[frame], joint)
        path_weights[path] = weight
        marginals[frames, path] += weight
    marginals /= sum(path_weights.values())
    expected_paths = {
        "sum-product": marginals.argmax(axis=1),
        "max-product": max(path_weights, key=path_weights.get),
    }

    decoding = decoder.chain(
        Features(scores, FRAME_RATE, names=NAMES),
        Features(boundaries, FRAME_RATE),
        Bigram(NAMES, joint),
        potential=potential,
        inference=inference,
        weight=1,
    )
    assert np.allclose(decoding.posteriors.values, marginals, atol=1e-4)
    assert decoding.labels == make_labels(expected_paths[inference])


def test_chain_marginals_keep_relative_precision_over_an_hour_of_frames():
    probabilities = np.random.default_rng(0).dirichlet(np.ones(3), 90_000) ** 8
    # With a constant pairwise potential, the frames are independent.
    pairwise = np.full((len(probabilities) - 1, 3, 3), -5.0)
    marginals = compute_chain_marginals(np.log(probabilities), pairwise)
    expected = probabilities / probabilities.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(marginals, expected, rtol=1e-6)


def test_boundary_lookup_tables_match_svm_decision_function():
    rng = np.random.default_rng(0)
    training_frames = rng.random((200, 5))
    test_frames = 1.4 * rng.random((100, 5))
    gram = np.minimum(training_frames[:, None], training_frames).sum(axis=2)
    assert np.allclose(compute_intersection_kernel(training_frames, training_frames), gram)

    is_boundary = training_frames[:, 0] + rng.normal(0, 0.2, 200) > 0.5
    reference = SVC(kernel="precomputed").fit(gram, is_boundary)
    model = boundary.svm.from_support_vectors(
        training_frames[reference.support_], reference.dual_coef_[0], reference.intercept_[0]
    )
    test_gram = np.minimum(test_frames[:, None], training_frames).sum(axis=2)
    expected = expit(1.4 * reference.decision_function(test_gram))
    assert np.allclose(model(Features(test_frames, FRAME_RATE)).values, expected, atol=1e-5)


def test_platt_sigmoid_matches_logistic_regression_on_smoothed_targets():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=400)
    is_positive = rng.random(400) < expit(2 * scores - 1)
    positive_count, negative_count = is_positive.sum(), (~is_positive).sum()
    positive_target = (positive_count + 1) / (positive_count + 2)
    targets = np.where(is_positive, positive_target, 1 / (negative_count + 2))
    reference = LogisticRegression(C=1e12, tol=1e-10).fit(
        np.tile(scores, 2)[:, None], np.repeat([1, 0], 400), np.concatenate([targets, 1 - targets])
    )
    expected = (-reference.coef_[0, 0], -reference.intercept_[0])
    assert fit_platt_sigmoid(scores, is_positive) == pytest.approx(expected, abs=1e-3)


def test_nystroem_map_reproduces_rbf_kernel_at_landmarks():
    points = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
    kernel_map = Landmarks(points, 0.5)
    mapped = kernel_map(points) @ kernel_map.compute_whitening()
    assert np.allclose(mapped @ mapped.T, rbf_kernel(points, gamma=0.5), atol=1e-3)


def test_unary_svm_approximates_bayes_posteriors_of_gaussian_classes():
    rng = np.random.default_rng(0)
    means = np.array([[0, 0], [2, 0], [0, 2]])
    references = [rng.integers(3, size=100) for _ in range(25)]
    clips = [
        Features(means[reference] + rng.normal(size=(100, 2)), FRAME_RATE)
        for reference in references
    ]
    labels = [make_labels(reference) for reference in references]
    model = unary.svm.fit(clips[1:], labels[1:], rng=rng, context=0, dimensions=0, landmarks=0)

    likelihoods = np.exp(-0.5 * np.square(clips[0].values[:, None] - means).sum(axis=2))
    expected = likelihoods / likelihoods.sum(axis=1, keepdims=True)
    assert np.abs(model(clips[0]).values - expected).mean() < 0.07


@pytest.mark.parametrize(
    ("lead_frames", "min_accuracy", "max_accuracy"), [(5, 0.9, np.inf), (6, 0, 0.45)]
)
def test_unary_network_context_is_five_frames(lead_frames, min_accuracy, max_accuracy):
    rng = np.random.default_rng(0)
    references = rng.integers(3, size=(12, 200))
    one_hot = np.eye(3)[np.roll(references, -lead_frames, axis=1)]
    clips = [Features(frames, FRAME_RATE) for frames in one_hot + rng.normal(0, 0.1, one_hot.shape)]
    labels = [make_labels(reference) for reference in references]
    scores = unary.network.fit(clips[1:], labels[1:], rng=rng, hidden=(32,))(clips[0])

    hypothesis = np.array(scores.names)[scores.values.argmax(axis=1)]
    accuracy = np.mean(hypothesis == labels[0].at(scores.times))
    assert min_accuracy < accuracy < max_accuracy
    assert np.allclose(scores.values.sum(axis=1), 1, atol=1e-4)


@given(st.lists(st.integers(0, 2), min_size=4, max_size=9), st.integers(1, 2))
def test_ngram_map_dot_product_equals_normalized_string_kernel(symbols, order):
    def list_ngrams(frame):
        window = symbols[frame - 1 : frame + 2]
        return [window[start : start + order] for start in range(4 - order)]

    def count_matches(first_frame, second_frame):
        pairs = product(list_ngrams(first_frame), list_ngrams(second_frame))
        return sum(first == second for first, second in pairs)

    last = len(symbols) - 2
    expected = count_matches(1, last) / np.sqrt(count_matches(1, 1) * count_matches(last, last))
    ngram_map = compute_ngram_map(np.array(symbols), 3, order, 3)
    assert ngram_map[1] @ ngram_map[last] == pytest.approx(expected, abs=1e-6)


def compute_histograms(frames):
    """Return the HOG (cells, 4) and the HOF (cells, 5) at one point of the second frame."""
    points = Features(np.full((len(frames), 1, 2), 24.0), FRAME_RATE)
    descriptor = compute_descriptors(Video(frames, FRAME_RATE), points)[1, 0]
    return descriptor[:HOG_SIZE].reshape(-1, 4), descriptor[HOG_SIZE:].reshape(-1, 5)


@pytest.mark.parametrize(
    ("dx", "dy", "expected_bin"), [(1, 0, 0), (1, 1, 1), (0, 1, 2), (-1, 1, 3)]
)
def test_static_ramp_fills_one_orientation_bin_and_no_motion_bin(dx, dy, expected_bin):
    y, x = np.indices((48, 64))
    hog, hof = compute_histograms(np.tile(100 + dx * x + dy * y, (3, 1, 1)).astype(np.uint8))
    assert np.allclose(hog, np.eye(4)[expected_bin] / np.sqrt(18), atol=1e-5)
    assert np.allclose(hof, np.eye(5)[4] / np.sqrt(18), atol=1e-5)


@pytest.mark.parametrize(
    ("dx", "dy", "expected_bin"), [(1, 0, 0), (0, 1, 1), (-1, 0, 2), (0, -1, 3)]
)
def test_translation_fills_one_flow_bin(dx, dy, expected_bin):
    t, y, x = np.indices((4, 48, 64))
    texture = np.sin((x - dx * t) / 2) + np.sin((y - dy * t) / 2)
    frames = (128 + 50 * texture).astype(np.uint8)
    mean_flow = [flow[2, 10:-10, 10:-10].mean() for flow in compute_optical_flow(frames)]
    assert mean_flow == pytest.approx([dx, dy], abs=0.1)
    _, hof = compute_histograms(frames)
    assert set(hof.argmax(axis=1)) == {expected_bin}


def test_dct_of_cosine_has_one_coefficient():
    row = 128 + 100 * np.cos(np.pi * (np.arange(64) + 0.5) * 2 / 64)
    video = Video(np.tile(row.round(), (1, 48, 1)).astype(np.uint8), FRAME_RATE)
    expected = np.eye(15)[1] * 100 / 128 / np.sqrt(2)
    assert features.dct(video, keep=4).values[0] == pytest.approx(expected, abs=2e-3)


def test_bigram_is_smoothed_pair_counts():
    labels = Labels.from_frames(list("SAABAS"), FRAME_RATE)
    bigram = lm.bigram.fit([labels], dictionary=0, smoothing=1)()
    assert bigram.names == NAMES
    assert np.allclose(bigram.joint, np.array([[0, 2, 2], [2, 0, 1], [2, 1, 0]]) / 10)


def test_dictionary_bigram_peaks_at_vowel_followed_by_alveolar():
    bigram = lm.bigram.fit([Labels.from_frames(list("SAABAS"), FRAME_RATE)], dictionary=1)()
    most_frequent_pair = np.unravel_index(bigram.joint.argmax(), bigram.joint.shape)
    assert [bigram.names[index] for index in most_frequent_pair] == ["I", "J"]


PHONES = Labels([("sil", 0, 1), ("B", 1, 2), ("m", 2, 3), ("IY1", 3, 4)])


def test_from_phones_applies_jeffers_map_and_merges_repeats():
    assert visemes.from_phones(PHONES) == Labels([("S", 0, 1), ("C", 1, 3), ("I", 3, 4)])


def test_from_phones_applies_custom_map(write):
    table = write("map.txt", "S sil\nstop: b\nother: m, iy")
    assert visemes.from_phones(PHONES, table=table).spoken == ["stop", "other"]


def test_learnt_map_merges_confused_phones():
    names = ("b", "f", "p", "sil", "v")
    bilabial, labiodental, silence = [0.5, 0, 0.4, 0.1, 0], [0.1, 0.5, 0, 0, 0.4], [0, 0, 0, 1, 0]
    posteriors = np.array([bilabial, labiodental, bilabial, silence, labiodental])
    scores = Features(posteriors, FRAME_RATE, names=names)
    model = visemes.learnt.fit([Labels.from_frames(names, FRAME_RATE)], [scores], visemes=2)
    assert model.viseme_of == {"b": "A", "p": "A", "f": "B", "v": "B"}


def test_from_states_weights_viseme_frequencies_by_state_posteriors():
    states = Labels([("a/0", 0, 1), ("a/1", 1, 2)])
    model = visemes.from_states.fit([states], [Labels([("X", 0, 1.25), ("Y", 1.25, 2)])])
    posteriors = Features(np.array([[0, 1], [1, 0], [0.5, 0.5]]), 100, names=("a/1", "a/0"))
    decoding = model(posteriors)
    expected = [[1, 0], [0.25, 0.75], [0.625, 0.375]]
    np.testing.assert_allclose(decoding.posteriors.values, expected, atol=1e-3)
    assert [segment.label for segment in decoding.labels] == ["X", "Y", "X"]
