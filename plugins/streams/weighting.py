"""Learn the stream weights as a function of the signal-to-noise ratio (SNR)."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import scipy

from avflow import Array, Features, Labels, Many, Network, Topology, node

from ..common.hmm_decoding import MAX_DURATION_SECONDS
from ..common.hmm_search import compute_node_posteriors
from ..common.training import sample_utterance_indices
from .decoding import align_streams

MAX_TRAINING_FRAMES = 30_000
# Frames are strongly correlated, so unscaled sentence posteriors would be overconfident.
ACOUSTIC_SCALE = 0.06
CURVE_BOUNDS = [(-4, 4), (-3, 3), (-2, 1.5)]
FINITE_DIFFERENCE_STEP = 1e-6


class _TrainingUtterance(NamedTuple):
    score_differences: Array
    """(time, states): the audio scores minus the video scores."""
    video_scores: Array
    snr_db: Array
    transcript_network: Network


def _compute_audio_weights(curve: Array, snr_db: Array) -> Array:
    """Evaluate the sigmoid with the parameters `curve` at each of `snr_db`."""
    ceiling_logit, midpoint, log_slope = curve
    sigmoid = scipy.special.expit(np.exp(log_slope) * (snr_db / 10 - midpoint))
    return scipy.special.expit(ceiling_logit) * sigmoid


def _pool_snr(snr_db: Array, varying: bool) -> Array:
    """Return `snr_db` if `varying`, and otherwise its mean at every frame."""
    if varying:
        return snr_db
    return np.full(len(snr_db), snr_db.mean())


def _compute_mmi_loss(
    curve: Array, utterances: list[_TrainingUtterance], grammar_network: Network
) -> tuple[float, Array]:
    """Return the transcripts' negative log posterior, and its gradient with respect to `curve`."""
    loss = 0.0
    gradient = np.zeros(len(curve))
    for score_differences, video_scores, snr_db, transcript_network in utterances:
        audio_weights = _compute_audio_weights(curve, snr_db)
        scores = ACOUSTIC_SCALE * (video_scores + audio_weights[:, None] * score_differences)
        weight_derivatives = [
            (_compute_audio_weights(curve + step, snr_db) - audio_weights) / FINITE_DIFFERENCE_STEP
            for step in FINITE_DIFFERENCE_STEP * np.eye(len(curve))
        ]
        for sign, network in ((1, grammar_network), (-1, transcript_network)):
            states = network.states[:, 0]
            result = compute_node_posteriors(network, scores[:, states])
            loss += sign * result.score
            expected_differences = (result.posteriors * score_differences[:, states]).sum(axis=1)
            gradient += sign * ACOUSTIC_SCALE * (weight_derivatives @ expected_differences)
    return loss, gradient


@node(stage="stream_weights", longest=MAX_DURATION_SECONDS)
@dataclass(frozen=True)
class weights:
    """Map the SNR to exponents (time, 2) for the audio and the video, which sum to 1."""

    curve: Array
    """The sigmoid's ceiling as a logit, its midpoint in units of 10 dB, and its log slope."""
    varying: bool

    @classmethod
    def fit(
        cls,
        audio: Many[Features],
        video: Many[Features],
        snr: Many[Features],
        words: Many[Labels],
        topology: Topology,
        *,
        rng: np.random.Generator,
        weighting: Literal["fixed", "varying"] = "varying",
    ) -> weights:
        """Maximize the posterior of the transcripts (MMI), on up to 30,000 frames.

        Args:
            audio: The state scores (time, states) of mixtures that the scorers were not trained on.
            video: The video stream's state scores (time, states).
            snr: The mixtures' SNRs (time,), in dB.
            words: The transcripts. One that has a word without a model is skipped.
            topology: The word models and the grammar.
            weighting: Whether the weights follow each frame's SNR, or the recording's mean SNR.
        """
        varying = weighting == "varying"
        utterances = []
        for index in sample_utterance_indices(rng, audio, MAX_TRAINING_FRAMES):
            audio_scores, video_scores = align_streams(topology, audio[index], video[index])
            transcript = words[index].spoken
            if not set(transcript) <= topology.find_word_states(transcript).keys():
                continue
            snr_db = _pool_snr(snr[index].at(audio[index].times), varying)
            network = topology.network_of(transcript)
            differences = audio_scores - video_scores
            utterances.append(_TrainingUtterance(differences, video_scores, snr_db, network))

        solution = scipy.optimize.minimize(
            _compute_mmi_loss,
            np.zeros(len(CURVE_BOUNDS)),
            args=(utterances, topology.network()),
            jac=True,
            bounds=CURVE_BOUNDS,
            options={"maxfun": 25},
        )
        return cls(solution.x, varying)

    def __call__(self, snr: Features, confidence: Features | None = None) -> Features:
        audio_weights = _compute_audio_weights(self.curve, _pool_snr(snr.values, self.varying))
        if confidence is not None:
            has_face = confidence.at(snr.times) > 0
            audio_weights = np.where(has_face, audio_weights, 1)
        stream_weights = np.column_stack([audio_weights, 1 - audio_weights])
        return snr.with_values(stream_weights, ("audio", "video"))
