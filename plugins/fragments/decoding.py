"""The fragment decoder's node."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple

import numpy as np
from annotated_types import Ge, Gt, Interval, MinLen

from avflow import (
    Array,
    AvflowError,
    Explanation,
    Features,
    Fragments,
    Gaussians,
    LanguageModel,
    Network,
    Ratemap,
    StateMixtures,
    Topology,
    node,
)

from ..common.hmm_decoding import MAX_DURATION_SECONDS, Asynchrony
from ..common.word_decoding import (
    DEFAULT_LM_WEIGHT,
    DEFAULT_MAX_MISMATCH,
    LmWeight,
    MaxMismatch,
    complete_lexicon,
    decode_words,
)
from ..common.words import normalize_text
from .marginals import compute_dominance_probabilities, pack_cells, pack_model
from .search import Observations, find_best_hypothesis, limit_active_fragments
from .tokens import score_background_states

# Masked cells fit many states equally well, so the other decoders' filler would replace speech.
FILLER_RANK_FRACTION = 0.15
POSTERIOR_SCALE = 0.04
# The search's memory grows with time, so it labels a long input in overlapping chunks.
MAX_CHUNK_SECONDS = 30.0
CHUNK_OVERLAP_SECONDS = 3.0
# The floor on a component's log weight, relative to the best in the frame.
MIN_LOG_WEIGHT = -80


@node(stage="word_decoder", longest=MAX_DURATION_SECONDS)
def decode(
    ratemap: Ratemap,
    fragments: Fragments,
    model: StateMixtures,
    topology: Topology,
    video: Features | None = None,
    joined: Features | None = None,
    cue: str | None = None,
    lm: LanguageModel | None = None,
    *,
    alpha: Annotated[float, Gt(0)] = 1.0,
    masks: Literal["soft", "hard"] = "soft",
    levels: Annotated[tuple[float, ...], MinLen(1)] = (0.0, -4.0, -9.0),
    video_weight: Annotated[float, Ge(0)] = 6.0,
    level_video_weight: Annotated[float, Gt(0)] | None = None,
    asynchrony: Asynchrony = 0,
    most_active: Annotated[int, Interval(ge=1, le=12)] = 7,
    beam: Annotated[float, Gt(0)] | None = 1000.0,
    lm_weight: LmWeight = DEFAULT_LM_WEIGHT,
    continuous: bool = True,
    max_mismatch: MaxMismatch = DEFAULT_MAX_MISMATCH,
) -> Explanation:
    """Search jointly for the target speaker's words and for the fragments that belong to them.

    Args:
        ratemap: (time, channels): the mixture's ratemap.
        fragments: The fragments of `ratemap`.
        model: The fitted `hmm.gmm` or `hmm.words`, trained on clean ratemaps.
        topology: The word models and the grammar.
        video: (time, states): video state scores, which always count as the target's.
        joined: (time, size): video features, for a `model` trained on both streams concatenated.
        cue: A keyword that only the target says. Without video, the dominant speaker is decoded
            first. If that sentence lacks the keyword, the unexplained cells are decoded next.
        lm: A language model, which replaces the grammar.
        alpha: The weight of a masked cell's likelihood, relative to a present cell's.
        masks: `hard` ignores the fragments' confidence.
        levels: The target levels to try, in dB relative to the mixture.
        video_weight: The exponent of the likelihood of `video` or `joined`.
        level_video_weight: The exponent of `video` when the best paths of `levels` are compared,
            by default `video_weight`. The audio favors a louder masker, which 30 outweighs.
        asynchrony: The maximum distance, in states, between the audio and `video` within a word.
        most_active: The maximum number of simultaneous fragments. The smallest others are ignored.
        beam: The beam width, in log score. With None, the search is exact.
        lm_weight: The weight of the language model's log probabilities.
        continuous: Decode any number of sentences. Otherwise there is at most one.
        max_mismatch: A sentence whose states' ranks and durations are less typical than this
            becomes `<unk>`. With None, all speech is forced into the language model.
    """
    rates = ratemap.values.astype(np.float32)
    component_weights = _compute_component_weights(model.gaussians, ratemap, joined, video_weight)
    video_scores = np.zeros((len(rates), len(topology.names)))
    if video is not None:
        video_scores = video_weight * video.with_values(topology.ordered(video)).at(ratemap.times)
    video_scores = np.ascontiguousarray(video_scores, float)
    # A ratemap is the cube root of an amplitude, so a factor of 10 is 60 dB.
    gains = 10 ** (np.array(levels) / 60)
    model_states = topology.find_state_columns(model.names)
    video_factor = 1.0
    if video is not None and video_weight and level_video_weight:
        video_factor = level_video_weight / video_weight
    build_network = partial(
        topology.network,
        asynchrony=asynchrony,
        lm=complete_lexicon(topology, lm),
        lm_weight=lm_weight,
        continuous=continuous,
    )
    has_video = video is not None or joined is not None
    keyword = normalize_text(cue.strip()) if cue and not has_video else None

    chunk_masks = []
    chunk_scores = []
    chunk_predictions = []
    for frames, core in _split_frames(ratemap):
        search = _ChunkSearch(
            model.gaussians,
            model_states,
            gains,
            alpha,
            float(beam or np.inf),
            video_factor,
            rates[frames],
            component_weights if joined is None else component_weights[frames],
            video_scores[frames],
        )
        numbers = limit_active_fragments(fragments.numbers.values[frames], most_active)
        fragment_confidence = fragments.confidence.values[frames] if masks == "soft" else 1
        confidence = np.where(numbers, fragment_confidence, 0.5).astype(np.float32)
        first_network = build_network(None if keyword else cue)
        result = search.label_fragments(first_network, numbers, confidence)
        if keyword and keyword not in result.words:
            result = search.label_unexplained_cells(build_network(cue), result)
        chunk_masks.append(result.mask[core])
        chunk_scores.append(search.score_states(result)[core])
        chunk_predictions.append(search.predict_ratemap(result)[core])

    # With the mask fixed, the words follow from the same search as in the other decoders.
    network = build_network(cue, filler=max_mismatch is not None)
    scores = np.concatenate(chunk_scores)
    words = decode_words(
        topology,
        network,
        scores,
        video_scores,
        ratemap,
        max_mismatch=max_mismatch,
        filler_rank_fraction=FILLER_RANK_FRACTION,
        posterior_scale=POSTERIOR_SCALE / max(1, video_weight / 2 if has_video else 1),
    )
    mask = ratemap.with_values(np.concatenate(chunk_masks))
    return Explanation(words, mask, ratemap.with_values(np.concatenate(chunk_predictions)))


def _split_frames(ratemap: Features) -> list[tuple[slice, slice]]:
    """Return each chunk's frames, and the part of the chunk that is not overlap."""
    chunk_count = max(1, math.ceil(ratemap.duration / MAX_CHUNK_SECONDS))
    overlap = round(CHUNK_OVERLAP_SECONDS * ratemap.rate)
    chunks = []
    for start, end in pairwise(np.linspace(0, len(ratemap), chunk_count + 1, dtype=int).tolist()):
        first_frame = max(0, start - overlap)
        core = slice(start - first_frame, end - first_frame)
        chunks.append((slice(first_frame, end + overlap), core))
    return chunks


class _SearchResult(NamedTuple):
    words: set[str]
    mask: Array
    """(time, channels): the probability that each cell is the target's."""
    states: Array
    """(time,): the state of the audio model at each frame."""
    gain: float


@dataclass(frozen=True)
class _ChunkSearch:
    """The model, the settings and the observations of the search in one chunk."""

    gaussians: Gaussians
    model_states: Array
    """The index in `gaussians` of each state of the topology."""
    gains: Array
    alpha: float
    beam: float
    video_factor: float
    rates: Array
    component_weights: Array
    video_scores: Array

    def label_fragments(self, network: Network, numbers: Array, confidence: Array) -> _SearchResult:
        """Find the best path, gain and labels of the fragments `numbers` (time, channels)."""
        audio_states = self.model_states[network.states[:, 0]]
        node_states = np.column_stack([audio_states, network.states[:, 1]])
        cells = self._pack_cells(confidence)
        observations = Observations(cells, self.component_weights, self.video_scores, node_states)
        models = [self._pack_model(gain) for gain in self.gains]
        best = find_best_hypothesis(
            network, numbers, observations, models, self.beam, self.video_factor
        )
        words = {network.words[index] for index in network.word_indices[best.nodes]}
        mask = np.where(best.is_target[numbers], confidence, 1 - confidence)
        return _SearchResult(words, mask, audio_states[best.nodes], self.gains[best.model_index])

    def label_unexplained_cells(self, network: Network, masker: _SearchResult) -> _SearchResult:
        """Search again, after a first pass that decoded the `masker`.

        With no fragments, every cell is background. It then counts as the target's with the
        probability that the masker does not dominate it.
        """
        masker_probabilities = compute_dominance_probabilities(
            self.gaussians, masker.states, masker.gain, self.rates, self.alpha
        )
        return self.label_fragments(network, np.zeros(self.rates.shape, int), masker_probabilities)

    def score_states(self, result: _SearchResult) -> Array:
        """Return the log-likelihoods (time, topology states) under the result's mask and gain."""
        cells, model = self._pack_cells(1 - result.mask), self._pack_model(result.gain)
        return score_background_states(cells, self.component_weights, model)[:, self.model_states]

    def predict_ratemap(self, result: _SearchResult) -> Array:
        """Return the mean clean ratemap (time, channels) of the result's states, at its gain."""
        means = self.gaussians.means[..., : self.rates.shape[1]]
        state_means = (self.gaussians.weights[..., None] * means).sum(axis=0)
        return (result.gain * state_means[result.states]).astype(np.float32)

    def _pack_cells(self, confidence: Array) -> Array:
        return pack_cells(self.rates, confidence, self.alpha, len(self.gaussians.weights))

    def _pack_model(self, gain: float) -> Array:
        return pack_model(self.gaussians, self.rates.shape[1], gain)


def _compute_component_weights(
    model: Gaussians, ratemap: Features, joined: Features | None, video_weight: float
) -> Array:
    """Return the mixture weights, times each component's likelihood of `joined`.

    The shape is (time, states, components), or (1, states, components) without `joined`.
    """
    channel_count = ratemap.values.shape[1]
    feature_count = channel_count
    if joined is not None:
        feature_count += joined.values.shape[1]
    if model.means.shape[2] != feature_count:
        raise AvflowError(f"trained on {model.means.shape[2]} features, got {feature_count}")
    if joined is None:
        return np.ascontiguousarray(model.weights.T[None], float)

    video_model = Gaussians(
        np.ones_like(model.weights),
        model.means[..., channel_count:],
        model.variances[..., channel_count:],
    )
    statistics = video_model.compute_statistics(joined.at(ratemap.times))
    scores = video_weight * video_model.score_components(statistics).swapaxes(0, 1).astype(float)
    scores = np.maximum(scores - scores.max(axis=(1, 2), keepdims=True), MIN_LOG_WEIGHT)
    return np.ascontiguousarray((model.weights * np.exp(scores)).swapaxes(1, 2))
