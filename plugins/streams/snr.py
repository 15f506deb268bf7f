"""The true and the estimated signal-to-noise ratio (SNR) of each frame, in dB."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import scipy
from annotated_types import Ge, Gt

from avflow import Array, Audio, Features, Many, Topology, node

from ..common.frames import FRAME_RATE, HOP_LENGTH, SAMPLE_RATE
from ..common.hmm_decoding import find_silence_states
from ..common.perceptron import Perceptron
from ..common.training import sample_utterance_indices
from .decoding import align_streams

# The estimator classifies each frame into these bins, and returns the expected value.
SNR_BINS_DB = np.arange(-20, 31, 2.5)
# The estimator's inputs are averaged over each of these windows, and over the whole recording.
WINDOW_FRAME_COUNTS = (3, 11, 41)
# Unscaled Gaussian log-likelihoods give overconfident posteriors.
ACOUSTIC_SCALE = 0.2
MAX_TRAINING_FRAMES = 200_000


@node
def true_snr(audio: Audio, clean: Audio, *, window: Annotated[float, Gt(0)] = 0.1) -> Features:
    """Measure the oracle SNR (time,) at 100 frames a second, clipped to -20 to 30 dB.

    Args:
        audio: The mixture.
        clean: The target speech in the mixture.
        window: The duration in seconds over which power is averaged.
    """
    speech = clean.resample(SAMPLE_RATE)
    noise_samples = audio.resample_like(speech).samples - speech.samples
    signals = np.array([speech.samples, noise_samples], float)
    signals = np.pad(signals, ((0, 0), (0, -len(speech) % HOP_LENGTH)))
    frame_powers = np.square(signals.reshape(2, -1, HOP_LENGTH)).mean(axis=2)
    window_frame_count = max(1, round(window * FRAME_RATE))
    smoothed_powers = scipy.ndimage.uniform_filter1d(frame_powers, window_frame_count)
    speech_power, noise_power = np.maximum(smoothed_powers, 0)
    snr_db = 10 * np.log10((speech_power + 1e-20) / (noise_power + 1e-30))
    return Features(snr_db.clip(SNR_BINS_DB[0], SNR_BINS_DB[-1]), FRAME_RATE, audio.start)


def _measure_confidence(log_posteriors: Array, is_silence: Array) -> list[Array]:
    """Return one stream's negative entropy, best log posterior and silence margin at each frame."""
    negative_entropy = (np.exp(log_posteriors) * log_posteriors).sum(axis=1)
    best_silence = log_posteriors[:, is_silence].max(axis=1)
    best_speech = log_posteriors[:, ~is_silence].max(axis=1)
    return [negative_entropy, log_posteriors.max(axis=1), best_silence - best_speech]


def _compute_reliability_features(
    topology: Topology, audio: Features, video: Features | None
) -> Array:
    """Return (time, size) measures of each stream's confidence, and of the streams' agreement."""
    audio_scores, video_scores = align_streams(topology, audio, video or audio)
    is_silence = find_silence_states(topology.names)
    audio_log_posteriors = scipy.special.log_softmax(ACOUSTIC_SCALE * audio_scores, axis=1)
    columns = [audio_scores.max(axis=1), np.median(audio_scores, axis=1)]
    columns += _measure_confidence(audio_log_posteriors, is_silence)
    if video:
        video_log_posteriors = scipy.special.log_softmax(video_scores, axis=1)
        columns += _measure_confidence(video_log_posteriors, is_silence)
        agreement = scipy.special.logsumexp(audio_log_posteriors + video_log_posteriors, axis=1)
        expected_audio_score = (np.exp(video_log_posteriors) * audio_scores).sum(axis=1)
        columns += [agreement, expected_audio_score]

    measures = np.column_stack(columns)
    means = [scipy.ndimage.uniform_filter1d(measures, size, axis=0) for size in WINDOW_FRAME_COUNTS]
    means.append(np.broadcast_to(measures.mean(axis=0), measures.shape))
    return np.hstack(means, dtype=np.float32)


@node(context=10)
@dataclass(frozen=True)
class estimated_snr:
    """Estimate the SNR (time,) in dB from audio state scores, and optional video state scores."""

    topology: Topology
    mean: Array
    spread: Array
    """The standard deviation of each of the perceptron's inputs."""
    perceptron: Perceptron

    @classmethod
    def fit(
        cls,
        audio: Many[Features],
        snr: Many[Features],
        topology: Topology,
        video: Many[Features] | None = None,
        *,
        rng: np.random.Generator,
        steps: Annotated[int, Ge(1)] = 2000,
    ) -> estimated_snr:
        """Train a perceptron on up to 200,000 frames.

        Args:
            audio: The state scores (time, states) of mixtures over a range of SNRs.
            snr: The mixtures' true SNRs (time,), in dB.
            topology: The word models.
            video: The video stream's state scores (time, states).
            steps: The number of training batches.
        """
        utterance_inputs = []
        utterance_bins = []
        for index in sample_utterance_indices(rng, audio, MAX_TRAINING_FRAMES):
            audio_scores = audio[index]
            video_scores = video[index] if video else None
            reliability = _compute_reliability_features(topology, audio_scores, video_scores)
            utterance_inputs.append(reliability)
            snr_db = snr[index].at(audio_scores.times)
            utterance_bins.append(np.abs(snr_db[:, None] - SNR_BINS_DB).argmin(axis=1))
        inputs = np.concatenate(utterance_inputs)
        bin_indices = np.concatenate(utterance_bins)
        mean = inputs.mean(axis=0)
        deviation = inputs.std(axis=0) + 1e-6

        def sample_batch(batch_size: int) -> tuple[Array, Array]:
            rows = rng.integers(len(inputs), size=batch_size)
            return (inputs[rows] - mean) / deviation, bin_indices[rows]

        layer_sizes = [len(mean), 64, 64, len(SNR_BINS_DB)]
        perceptron = Perceptron.fit(rng, layer_sizes, sample_batch, steps, dropout=0.1)
        return cls(topology, mean, deviation, perceptron)

    def __call__(self, audio: Features, video: Features | None = None) -> Features:
        reliability = _compute_reliability_features(self.topology, audio, video)
        inputs = (reliability - self.mean) / self.spread
        bin_probabilities = np.exp(self.perceptron(inputs.clip(-6, 6)))
        return audio.with_values(bin_probabilities @ SNR_BINS_DB)
