"""Convert state scores to words, state posteriors and forced alignments."""

from typing import Annotated, Literal

from annotated_types import Gt

from avflow import Features, Labels, LanguageModel, Topology, node

from ..common.hmm_decoding import (
    MAX_DURATION_SECONDS,
    compute_state_posteriors,
    decode_emissions,
    gather_emissions,
)
from ..common.hmm_search import find_viterbi_path
from ..common.word_decoding import (
    DEFAULT_LM_WEIGHT,
    DEFAULT_MAX_MISMATCH,
    LmWeight,
    MaxMismatch,
    complete_lexicon,
    decode_words,
)


@node(stage="word_decoder", longest=MAX_DURATION_SECONDS)
def decode(
    scores: Features,
    topology: Topology,
    cue: str | None = None,
    lm: LanguageModel | None = None,
    *,
    scale: Annotated[float, Gt(0)] = 1.0,
    lm_weight: LmWeight = DEFAULT_LM_WEIGHT,
    continuous: bool = True,
    max_mismatch: MaxMismatch = DEFAULT_MAX_MISMATCH,
) -> Labels:
    """Find the most probable sentences, as timed words with confidences.

    Args:
        scores: (time, states): state log-likelihoods.
        topology: The word models and the grammar.
        cue: A keyword that each sentence must contain, such as the target speaker's color.
        lm: A language model, which replaces the grammar.
        scale: The weight of `scores` relative to the transition log probabilities.
        lm_weight: The weight of the language model's log probabilities.
        continuous: Decode any number of sentences. Otherwise there is at most one.
        max_mismatch: A sentence whose states' ranks and durations are less typical than this
            becomes `<unk>`. With None, all speech is forced into the language model.
    """
    network = topology.network(
        cue,
        lm=complete_lexicon(topology, lm),
        lm_weight=lm_weight,
        continuous=continuous,
        filler=max_mismatch is not None,
    )
    state_scores = scale * topology.ordered(scores)
    return decode_words(topology, network, state_scores, None, scores, max_mismatch=max_mismatch)


@node(longest=MAX_DURATION_SECONDS)
def posteriors(
    scores: Features,
    topology: Topology,
    cue: str | None = None,
    lm: LanguageModel | None = None,
    *,
    scale: Annotated[float, Gt(0)] = 1.0,
) -> Features:
    """Compute state posteriors (time, states) over all sentences of the grammar.

    The arguments are those of `hmm.decode`.
    """
    network = topology.network(cue, lm=complete_lexicon(topology, lm))
    emissions = scale * gather_emissions(topology, network, scores)
    state_posteriors = compute_state_posteriors(topology, network, emissions)
    return scores.with_values(state_posteriors, topology.names)


@node(longest=MAX_DURATION_SECONDS)
def align(
    scores: Features,
    topology: Topology,
    words: Labels,
    *,
    level: Literal["states", "words"] = "states",
) -> Labels:
    """Force-align a transcript.

    Args:
        scores: (time, states): state log-likelihoods.
        topology: The word models.
        words: The transcript. Its times are ignored.
        level: Whether the segments are words, or states with names such as `seven/3`.
    """
    network = topology.network_of(words.spoken)
    emissions = gather_emissions(topology, network, scores)
    if level == "words":
        return decode_emissions(network, emissions, scores)
    path = find_viterbi_path(network, emissions)
    state_names = [topology.names[state] for state in network.states[path.nodes, 0]]
    return Labels.from_frames(state_names, scores.rate, scores.start)
