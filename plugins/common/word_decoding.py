"""The search that all word decoders share, with word confidences and rejection."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated

import numpy as np
from annotated_types import Gt

from avflow import (
    REJECTED,
    SILENCES,
    Array,
    Features,
    Labels,
    LanguageModel,
    Network,
    Topology,
    note,
)

from .hmm_search import ViterbiPath, compute_node_posteriors, find_viterbi_path
from .lexicon import find_dictionary_pronunciations

LmWeight = Annotated[float, Gt(0)]
MaxMismatch = Annotated[float, Gt(0)] | None
DEFAULT_LM_WEIGHT = 6.0
DEFAULT_MAX_MISMATCH = 0.8
DURATION_MISMATCH_WEIGHT = 0.5
# A posterior compares only the language model's sentences, so it is multiplied by a falling sigmoid
# of the sentence's mismatch. These values minimize the cross-entropy on GRID's dev split.
CONFIDENCE_MIDPOINT = 0.6
CONFIDENCE_WIDTH = 0.08
MIN_FILLER_RANK = 4
MAX_NOTED_WORD_COUNT = 20
MIN_NOTED_SECONDS = 0.5
# Posteriors are computed in windows of six margins, so that their memory does not grow with time.
MARGIN_FRAME_RANGE = (20, 100)
MAX_MARGIN_CELL_COUNT = 2_000_000


@dataclass(frozen=True)
class Emissions:
    """The emissions (time, emitting nodes) of a network, gathered for one slice of time at once."""

    node_states: Array
    """`Network.states`."""
    audio: Array
    """(time, states): weighted log scores."""
    video: Array | None = None
    """(time, states)"""

    def __len__(self) -> int:
        return len(self.audio)

    def __getitem__(self, frames: slice) -> Array:
        emissions = self.audio[frames][:, self.node_states[:, 0]].astype(float)
        if self.video is not None:
            emissions += self.video[frames][:, self.node_states[:, 1]]
        return emissions


def complete_lexicon(topology: Topology, lm: LanguageModel | None) -> LanguageModel | None:
    """Add CMUdict's pronunciations for the words of `lm` that phone HMMs lack. Note the rest."""
    if lm is None:
        return None
    unknown_words = _list_unknown_words(topology, lm)
    if unknown_words and topology.lexicon is not None:
        lm = replace(lm, lexicon=find_dictionary_pronunciations(unknown_words) | lm.lexicon)
        unknown_words = _list_unknown_words(topology, lm)
    note_unknown_words(topology, unknown_words)
    return lm


def _list_unknown_words(topology: Topology, lm: LanguageModel) -> list[str]:
    known_words = topology.find_word_states(lm.words, lm.lexicon)
    return [word for word in lm.words if word not in known_words]


def note_unknown_words(topology: Topology, words: list[str]) -> None:
    """Report that `topology` has no model of `words`, so that they cannot be recognized."""
    if not words:
        return
    reason = "no training transcript has them (phone HMMs need only a pronunciation)"
    if topology.lexicon is not None:
        reason = "they have no pronunciation in 'lexicon' whose phones were all trained"
    listed_words = " ".join(words[:MAX_NOTED_WORD_COUNT])
    if len(words) > MAX_NOTED_WORD_COUNT:
        listed_words += f" and {len(words) - MAX_NOTED_WORD_COUNT} more"
    note(f"removed from the grammar, as {reason}: {listed_words}")


def decode_words(
    topology: Topology,
    network: Network,
    audio_scores: Array,
    video_scores: Array | None,
    timeline: Features,
    *,
    max_mismatch: float | None,
    filler_rank_fraction: float = 0.04,
    posterior_scale: float = 0.08,
) -> Labels:
    """Return the words of the Viterbi path, each with its confidence.

    Args:
        network: The network of `topology`. It has a filler model unless `max_mismatch` is None.
        audio_scores: (time, states): weighted log scores.
        video_scores: (time, states): those of a second stream.
        timeline: Any features with the scores' frame rate and start time.
        max_mismatch: A sentence whose mismatch is higher becomes `REJECTED`. If `network` requires
            a sentence, the best one remains.
        filler_rank_fraction: In each frame, the filler model scores as well as the state at this
            rank, as a fraction of all states.
        posterior_scale: The factor of a path's log score in the posteriors. It is below 1, since
            frames are correlated.
    """
    joint_scores = audio_scores if video_scores is None else audio_scores + video_scores
    if max_mismatch is not None:
        state_count = joint_scores.shape[1]
        filler_rank = max(MIN_FILLER_RANK, round(filler_rank_fraction * state_count))
        filler_scores = np.sort(joint_scores, axis=1)[:, -min(filler_rank, state_count)]
        audio_scores = np.column_stack([audio_scores, filler_scores])
        if video_scores is not None:
            video_scores = np.pad(video_scores, ((0, 0), (0, 1)))
    emissions = Emissions(network.states, audio_scores, video_scores)
    path = find_viterbi_path(network, emissions)
    frame_confidences = _compute_word_posteriors(network, emissions, path, posterior_scale)
    sentences = _measure_sentences(topology, network, path, joint_scores)
    for frames, mismatch in sentences:
        frame_confidences[frames] /= 1 + np.exp((mismatch - CONFIDENCE_MIDPOINT) / CONFIDENCE_WIDTH)

    nodes = path.nodes.copy()
    if max_mismatch is not None:
        if np.isneginf(network.initial_scores[network.finals]).all():
            sentences = sorted(sentences, key=lambda sentence: sentence[1])[1:]
        filler_node = np.argmax(network.word_indices == network.words.index(REJECTED))
        for frames, mismatch in sentences:
            if mismatch > max_mismatch:
                nodes[frames] = filler_node
                frame_confidences[frames] = 1
    labels = network.words_along(nodes, path.word_starts, timeline)
    rejected_times = [
        (start, end)
        for label, start, end in labels
        if label == REJECTED and end - start >= MIN_NOTED_SECONDS
    ]
    if rejected_times:
        note("no sentence of the language model fits the speech", at=rejected_times)
    start_frames = [round((segment.start - timeline.start) * timeline.rate) for segment in labels]
    confidences = np.maximum.reduceat(frame_confidences, start_frames).clip(0, 1)
    return replace(labels, confidences=confidences.tolist())


def _measure_sentences(
    topology: Topology, network: Network, path: ViterbiPath, scores: Array
) -> list[tuple[Array, float]]:
    """Return the frames of the words of each sentence of `path`, and the sentence's mismatch.

    To fit other speech, a path skips through most states in one frame, where they score badly, and
    stays long in a few. So the mismatch is a mean over the visited states, not over frames, of two
    terms that do not depend on the scale of `scores` (time, states): the log of the state's rank,
    from 0 to 1, and the absolute log ratio of its duration to the mean duration in training.
    """
    is_word = ~np.isin(network.words, [REJECTED, *SILENCES])[network.word_indices[path.nodes]]
    sentences = []
    for start, end in pairwise([0, *(np.flatnonzero(path.sentence_ends) + 1).tolist()]):
        frames = start + np.flatnonzero(is_word[start:end])
        if not len(frames):
            continue
        states = network.states[path.nodes[frames], 0]
        ranks = 1 + (scores[frames] > scores[frames, states, None]).sum(axis=1)
        log_ranks = np.log(ranks) / np.log(scores.shape[1])
        visit_starts = np.flatnonzero((np.diff(states, prepend=-1) != 0) | path.word_starts[frames])
        durations = np.diff(visit_starts, append=len(frames))
        rank_terms = np.add.reduceat(log_ranks, visit_starts) / durations
        duration_terms = np.abs(np.log(durations * (1 - topology.stay[states[visit_starts]])))
        mismatches = rank_terms + DURATION_MISMATCH_WEIGHT * duration_terms
        sentences.append((frames, float(mismatches.mean())))
    return sentences


def _compute_word_posteriors(
    network: Network, emissions: Emissions, path: ViterbiPath, scale: float
) -> Array:
    """Return, for each frame, the posterior probability of the word that `path` is in.

    Each window sums over the paths that agree with `path` in its first and in its last frame.
    """
    frame_count = len(emissions)
    node_count = len(network.initial_scores)
    margin = int(np.clip(MAX_MARGIN_CELL_COUNT // node_count, *MARGIN_FRAME_RANGE))
    weights = scale * network.weights
    word_posteriors = np.empty(frame_count)
    for core_start in range(0, frame_count, 4 * margin):
        core = slice(core_start, core_start + 4 * margin)
        start, end = max(0, core.start - margin), min(frame_count, core.stop + margin)
        window_emissions = scale * emissions[start:end]
        initial_scores, finals = scale * network.initial_scores, network.finals
        if start > 0:
            initial_scores = np.zeros(node_count)
            window_emissions[0] = -np.inf
            window_emissions[0, path.nodes[start]] = 0
        if end < frame_count:
            finals = path.nodes[end - 1 : end]
        window = replace(network, weights=weights, initial_scores=initial_scores, finals=finals)
        posteriors = compute_node_posteriors(window, window_emissions).posteriors
        is_same_word = network.word_indices[path.nodes[core], None] == network.word_indices
        core_posteriors = posteriors[core.start - start : core.stop - start]
        word_posteriors[core] = core_posteriors.sum(axis=1, where=is_same_word)
    return word_posteriors
