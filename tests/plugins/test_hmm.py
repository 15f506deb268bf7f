"""The HMM algorithms against hmmlearn, scikit-learn and path enumeration."""

from itertools import product

import numpy as np
import pytest
from hmmlearn.hmm import GMMHMM
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.mixture import GaussianMixture

from avflow import AvflowError, Features, Gaussians, Labels, Slot, Topology
from avflow_plugins import hmm, streams
from avflow_plugins.common.hmm_search import compute_node_posteriors, find_viterbi_path
from avflow_plugins.common.language_models import read_grammar
from avflow_plugins.common.mixtures import update_mixtures
from avflow_plugins.common.perceptron import Perceptron

SEEDS = st.integers(0, 10**6)
# The options with which a decoder returns exactly one sentence.
FORCED = {"continuous": False, "max_mismatch": None, "lm_weight": 1}


def make_random_topology(rng, words=("a", "b")):
    return Topology({"sil": 1, "a": 2, "b": 3}, rng.uniform(0.2, 0.8, 6), (Slot("w", words),))


def make_random_scores(rng, topology, frame_count):
    scores = rng.normal(0, 2, (frame_count, len(topology.names)))
    return Features(scores, 100, names=topology.names)


@pytest.mark.parametrize("seed", range(3))
def test_forward_backward_and_viterbi_match_hmmlearn(seed):
    rng = np.random.default_rng(seed)
    model = Gaussians(
        rng.dirichlet([1, 1], 5).T, rng.normal(size=(2, 5, 3)), rng.uniform(0.5, 2, (2, 5, 3))
    )
    frames = rng.normal(size=(30, 3))
    self_loops = rng.uniform(0.3, 0.9, 5)

    reference = GMMHMM(5, 2)
    reference.startprob_ = np.eye(5)[0]
    reference.transmat_ = np.diag([*self_loops[:4], 1]) + np.diag(1 - self_loops[:4], 1)
    reference.weights_ = model.weights.T
    reference.means_ = model.means.swapaxes(0, 1).copy()
    reference.covars_ = model.variances.swapaxes(0, 1)
    # hmmlearn may end in any state. To force an exit from the word, append a frame that only a
    # distant fifth state can emit.
    reference.means_[4] += 60
    exit_frame = reference.means_[4, 0]
    reference_frames = np.vstack([frames, exit_frame])
    exit_densities = norm.logpdf(exit_frame, reference.means_[4], np.sqrt(reference.covars_[4]))
    exit_score = logsumexp(np.log(reference.weights_[4]) + exit_densities.sum(axis=1))

    network = Topology({"sil": 1, "w": 4}, np.roll(self_loops, 1), ()).network_of(["w"])
    scores = np.column_stack([np.full(30, -1e9), model.compute_log_likelihoods(frames)[:, :4]])
    emissions = scores[:, network.states[:, 0]]

    result = compute_node_posteriors(network, emissions)
    assert result.score + exit_score == pytest.approx(reference.score(reference_frames), abs=1e-3)
    expected_posteriors = reference.predict_proba(reference_frames)[:-1, :4]
    assert np.allclose(result.posteriors[:, :4], expected_posteriors, atol=1e-4)

    path = find_viterbi_path(network, emissions)
    expected_score, expected_states = reference.decode(reference_frames)
    assert path.score + exit_score == pytest.approx(expected_score, abs=1e-3)
    assert (network.states[path.nodes, 0] - 1).tolist() == expected_states[:-1].tolist()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_em_iteration_matches_scikit_learn():
    rng = np.random.default_rng(0)
    frames = rng.normal(size=(40_000, 2)) + 3 * rng.integers(2, size=(40_000, 1))
    initial = Gaussians(np.array([[0.3], [0.7]]), rng.normal(size=(2, 1, 2)), np.ones((2, 1, 2)))
    statistics = initial.compute_statistics(frames)
    _, responsibilities = initial.score_states(statistics)
    updated = update_mixtures(initial, responsibilities.swapaxes(1, 2).astype(float) @ statistics)

    reference = GaussianMixture(
        2,
        covariance_type="diag",
        max_iter=1,
        weights_init=initial.weights[:, 0],
        means_init=initial.means[:, 0],
        precisions_init=np.ones((2, 2)),
    ).fit(frames)
    assert np.allclose(updated.weights[:, 0], reference.weights_, atol=1e-4)
    assert np.allclose(updated.means[:, 0], reference.means_, atol=1e-3)
    assert np.allclose(updated.variances[:, 0], reference.covariances_, rtol=0.01)


@given(SEEDS, st.integers(1, 2))
def test_product_hmm_matches_enumeration_of_path_pairs(seed, asynchrony):
    rng = np.random.default_rng(seed)
    frame_count = 5
    topology = make_random_topology(rng, words=("b",))
    self_loops = topology.stay[3:]
    audio_scores, video_scores = rng.normal(0, 2, (2, frame_count, 6))
    audio_scores[:, 0] = -1e9  # This excludes silence.

    def compute_transition_weight(states, steps):
        audio_state, video_state = states + steps
        exits_together = (audio_state < 3) == (video_state < 3)
        if abs(audio_state - video_state) > asynchrony or not exits_together:
            return 0
        return np.where(steps, 1 - self_loops[states], self_loops[states]).prod()

    # Each path has a last entry for the exit from the word's three states.
    all_steps = product((0, 1), repeat=frame_count - 1)
    paths = [np.cumsum([0, *steps, 1]) for steps in all_steps if sum(steps) == 2]
    path_scores = []
    for audio_path, video_path in product(paths, repeat=2):
        if np.abs(audio_path - video_path).max() > asynchrony:
            continue
        joint_path = np.column_stack([audio_path, video_path])
        score = 0
        for frame, steps in enumerate(np.diff(joint_path, axis=0)):
            states = joint_path[frame]
            total = sum(compute_transition_weight(states, s) for s in product((0, 1), repeat=2))
            score += np.log(compute_transition_weight(states, steps) / total)
            score += audio_scores[frame, 3 + states[0]] + video_scores[frame, 3 + states[1]]
        path_scores.append(score)

    network = topology.network(asynchrony=asynchrony)
    emissions = audio_scores[:, network.states[:, 0]] + video_scores[:, network.states[:, 1]]
    assert find_viterbi_path(network, emissions).score == pytest.approx(max(path_scores))
    assert compute_node_posteriors(network, emissions).score == pytest.approx(
        logsumexp(path_scores)
    )


@given(SEEDS)
def test_multistream_with_weight_one_or_zero_matches_single_stream(seed):
    rng = np.random.default_rng(seed)
    topology = make_random_topology(rng)
    audio = make_random_scores(rng, topology, 20)
    video = make_random_scores(rng, topology, 20)
    assert streams.decode(audio, video, topology, weight=1, **FORCED) == hmm.decode(
        audio, topology, **FORCED
    )
    assert streams.decode(audio, video, topology, weight=0, **FORCED) == hmm.decode(
        video, topology, **FORCED
    )
    posteriors = streams.posteriors(audio, video, topology, weight=1)
    assert np.allclose(posteriors.values, hmm.posteriors(audio, topology).values)


@pytest.fixture
def decode_letters(write):
    """Decode a string with a letter, or '-' for silence, as each frame's best one-state word."""
    grammar = read_grammar(write("grammar.txt", "# comment\nFirst?: a\nrest+: B | c\nlast: a d"))
    topology = Topology(dict.fromkeys(["sil", *"abcd"], 1), np.full(5, 0.5), grammar)

    def decode(letters, cue=None):
        scores = 20.0 * (np.array([*letters])[:, None] == np.array([*"-abcd"]))
        words = hmm.decode(Features(scores, 100, names=topology.names), topology, cue, **FORCED)
        return "".join(words.spoken)

    return decode


@pytest.mark.parametrize(("letters", "expected"), [("-abb-cbd-", "abcbd"), ("ca", "ca")])
def test_decoder_follows_optional_and_repeating_slots(decode_letters, letters, expected):
    assert decode_letters(letters) == expected


def test_cue_forces_its_word_into_the_sentence(decode_letters):
    assert decode_letters("cca", cue="D") == "cd"


def test_decoder_rejects_recording_shorter_than_any_sentence(decode_letters):
    with pytest.raises(AvflowError, match="too short"):
        decode_letters("a")


def test_decoder_rejects_cue_that_is_in_two_slots(decode_letters):
    with pytest.raises(AvflowError, match="exactly one slot of the grammar, got 2"):
        decode_letters("ca", cue="a")


def test_network_rejects_word_without_model():
    topology = make_random_topology(np.random.default_rng(0))
    with pytest.raises(AvflowError, match="no model of the words 'c'"):
        topology.network_of(["a", "c"])


STATE_MEANS = {"sil": [[0, 0]] * 3, "up": [[3, 0], [6, 0]], "down": [[0, 4], [5, 5]]}


def sample_utterance(rng):
    """Sample three words between silences from `STATE_MEANS`, with self-loop probability 0.8."""
    frame_means = []
    segments = []
    for word in ["sil", *rng.choice(["up", "down"], 3), "sil"]:
        start_frame = len(frame_means)
        extra_frame_count = 4 if word == "sil" else 0
        for mean in STATE_MEANS[word]:
            frame_means += [mean] * (rng.geometric(0.2) + extra_frame_count)
        segments.append((word, start_frame / 100, len(frame_means) / 100))
    frames = np.array(frame_means) + rng.normal(0, 0.5, (len(frame_means), 2))
    return Features(frames, 100), Labels(segments)


@pytest.mark.parametrize("times", [True, False])
def test_embedded_training_recovers_generating_model(write, times):
    rng = np.random.default_rng(0)
    clips, transcripts = zip(*(sample_utterance(rng) for _ in range(150)), strict=True)
    grammar = write("grammar.txt", "words+: *")
    model = hmm.words.fit(
        clips, transcripts, rng=rng, grammar=grammar, states=2, components=1, times=times
    )
    expected_means = STATE_MEANS["down"] + STATE_MEANS["up"]
    assert np.allclose(model.gaussians.means[0, 3:], expected_means, atol=0.15)
    assert np.allclose(model.topology.stay[3:], 0.8, atol=0.05)

    scores = model(clips[0])
    assert hmm.decode(scores, model.topology).spoken == transcripts[0].spoken
    alignment = hmm.align(scores, model.topology, transcripts[0], level="words")
    expected_ends = [segment.end for segment in transcripts[0]]
    assert np.allclose([segment.end for segment in alignment], expected_ends, atol=0.011)


def test_perceptron_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    model = Perceptron([rng.normal(size=shape) for shape in ((4, 5), (6, 3))])
    inputs = rng.normal(size=(7, 3))
    classes = rng.integers(3, size=7)
    for layer_index, gradient in enumerate(model.compute_gradients(inputs, classes, rng, 0)):
        step = 1e-6 * rng.normal(size=gradient.shape)
        layers = list(model.layers)
        layers[layer_index] = layers[layer_index] + step
        differences = model(inputs) - Perceptron(layers)(inputs)
        loss_change = differences[np.arange(7), classes].mean()
        assert loss_change == pytest.approx((gradient * step).sum(), rel=1e-3)


def test_stream_weights_favor_audio_only_at_high_snr():
    rng = np.random.default_rng(0)
    topology = make_random_topology(rng)

    def make_biased_scores(word, margin):
        scores = make_random_scores(rng, topology, 12)
        bias = margin * np.char.startswith(topology.names, word)
        return scores.with_values(scores.values + bias, topology.names)

    audio, video, snrs, transcripts = [], [], [], []
    for snr_db in [-10.0, 20.0] * 30:
        word, masker_word = rng.permutation(["a", "b"])
        audio.append(make_biased_scores(word if snr_db > 0 else masker_word, margin=8))
        video.append(make_biased_scores(word, margin=0.5))
        snrs.append(Features(np.full(12, snr_db), 100))
        transcripts.append(Labels([(word, 0, 0.12)]))
    model = streams.weights.fit(audio, video, snrs, transcripts, topology, rng=rng)
    low_snr_weight, high_snr_weight = model(Features(np.array([-10.0, 20.0]), 100)).values[:, 0]
    assert low_snr_weight < 0.1
    assert high_snr_weight > 0.8
