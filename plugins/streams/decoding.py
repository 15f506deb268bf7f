"""The multistream HMM, and the product HMM, which allows asynchrony between the streams."""

from typing import Annotated

import numpy as np
from annotated_types import Interval

from avflow import Array, Features, Labels, LanguageModel, Topology, node

from ..common.hmm_decoding import MAX_DURATION_SECONDS, Asynchrony, compute_state_posteriors
from ..common.word_decoding import (
    DEFAULT_LM_WEIGHT,
    DEFAULT_MAX_MISMATCH,
    Emissions,
    LmWeight,
    MaxMismatch,
    complete_lexicon,
    decode_words,
)

StreamWeight = Annotated[float, Interval(ge=0, le=1)]


def align_streams(topology: Topology, audio: Features, video: Features) -> tuple[Array, Array]:
    """Return both streams' scores as (audio frames, states), in the order of `topology.names`."""
    ordered_video = video.with_values(topology.ordered(video))
    return topology.ordered(audio), ordered_video.at(audio.times)


def _weight_streams(
    topology: Topology,
    audio: Features,
    video: Features,
    weights: Features | None,
    default_audio_weight: float,
) -> tuple[Array, Array]:
    """Return both streams' weighted scores, as (audio frames, states)."""
    audio_scores, video_scores = align_streams(topology, audio, video)
    if weights is None:
        frame_weights = np.array([[default_audio_weight, 1 - default_audio_weight]])
    else:
        frame_weights = weights.at(audio.times)
    return frame_weights[:, :1] * audio_scores, frame_weights[:, 1:] * video_scores


@node(stage="word_decoder", longest=MAX_DURATION_SECONDS)
def decode(
    audio: Features,
    video: Features,
    topology: Topology,
    weights: Features | None = None,
    cue: str | None = None,
    lm: LanguageModel | None = None,
    *,
    weight: StreamWeight = 0.5,
    asynchrony: Asynchrony = 0,
    lm_weight: LmWeight = DEFAULT_LM_WEIGHT,
    continuous: bool = True,
    max_mismatch: MaxMismatch = DEFAULT_MAX_MISMATCH,
) -> Labels:
    """Find the most probable sentences, with word confidences, from both streams' state scores.

    Args:
        audio: (time, states): the audio stream's log-likelihoods.
        video: (time, states): the video stream's log-likelihoods, at any frame rate.
        topology: The word models and the grammar.
        weights: (time, 2): each frame's exponents for the audio and the video.
        cue: A keyword that each sentence must contain.
        lm: A language model, which replaces the grammar.
        weight: Without `weights`, the audio's exponent. The video's is `1 - weight`.
        asynchrony: The maximum distance, in states, between the streams within a word.
        lm_weight: The weight of the language model's log probabilities.
        continuous: Decode any number of sentences. Otherwise there is at most one.
        max_mismatch: A sentence whose states' ranks and durations are less typical than this
            becomes `<unk>`. With None, all speech is forced into the language model.
    """
    network = topology.network(
        cue,
        asynchrony,
        lm=complete_lexicon(topology, lm),
        lm_weight=lm_weight,
        continuous=continuous,
        filler=max_mismatch is not None,
    )
    stream_scores = _weight_streams(topology, audio, video, weights, weight)
    return decode_words(topology, network, *stream_scores, audio, max_mismatch=max_mismatch)


@node(longest=MAX_DURATION_SECONDS)
def posteriors(
    audio: Features,
    video: Features,
    topology: Topology,
    weights: Features | None = None,
    cue: str | None = None,
    lm: LanguageModel | None = None,
    *,
    weight: StreamWeight = 0.5,
    asynchrony: Asynchrony = 0,
) -> Features:
    """Compute the posteriors (time, states) of the audio stream's states, given both streams.

    The arguments are those of `streams.decode`.
    """
    network = topology.network(cue, asynchrony, lm=complete_lexicon(topology, lm))
    emissions = Emissions(network.states, *_weight_streams(topology, audio, video, weights, weight))
    state_posteriors = compute_state_posteriors(topology, network, emissions[:])
    return audio.with_values(state_posteriors, topology.names)
