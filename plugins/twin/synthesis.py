"""The twin-HMM's synthesis model: a clean magnitude spectrum for each recognition state."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from avflow import Array, Audio, Features, Labels, Many, Stft, node

from ..common.amplitude import MAX_POSTERIOR_SNR, MIN_PRIOR_SNR, compute_log_mmse_gain
from ..common.back_off import ACOUSTIC_AGREEMENT_RAMP, Guide, apply_back_off
from ..common.frames import FRAME_RATE, HOP_LENGTH, SAMPLE_RATE, normalize_level
from ..common.hmm_decoding import MAX_DURATION_SECONDS, find_silence_states

STFT = Stft(3 * HOP_LENGTH, HOP_LENGTH)
BIN_COUNT = STFT.size // 2 + 1


@node(stage="separator", longest=MAX_DURATION_SECONDS)
@dataclass(frozen=True)
class spectra:
    """Enhance by log-MMSE, with the speech variance predicted from HMM state posteriors."""

    names: tuple[str, ...]
    magnitudes: Array
    """(states, bins): each state's mean magnitude spectrum, at the normalized level."""

    @classmethod
    def fit(cls, audio: Many[Audio], labels: Many[Labels]) -> spectra:
        """Average the magnitude spectra of each state.

        Args:
            audio: Clean speech.
            labels: Its state alignments, from `hmm.align`.
        """
        magnitude_sums: dict[str, Array] = defaultdict(lambda: np.zeros(BIN_COUNT))
        frame_counts: Counter[str] = Counter()
        for recording, alignment in zip(audio, labels, strict=True):
            speech = Audio(normalize_level(recording), SAMPLE_RATE, recording.start)
            magnitudes = np.abs(STFT.forward(speech.samples))
            frame_states = alignment.at(STFT.times(speech))
            for state in np.unique(frame_states).tolist():
                state_magnitudes = magnitudes[frame_states == state]
                magnitude_sums[state] += state_magnitudes.sum(axis=0)
                frame_counts[state] += len(state_magnitudes)
        names = tuple(sorted(magnitude_sums))
        means = [magnitude_sums[name] / frame_counts[name] for name in names]
        return cls(names, np.array(means, np.float32))

    def __call__(self, audio: Audio, states: Features, *, back_off: bool = True) -> Audio:
        """Estimate the speech in a mixture.

        Args:
            audio: The mixture.
            states: (time, states): its state posteriors.
            back_off: Where the recording contradicts `states`, use a speaker-independent
                estimate instead. Without it, an unknown speaker is erased.
        """
        mixture = audio.resample(SAMPLE_RATE)
        spectrum = STFT.forward(mixture.samples)
        power = np.square(np.abs(spectrum), dtype=float)
        if not power.any():
            return audio

        name_matches = np.array(states.names)[:, None] == self.names
        posteriors = states.at(STFT.times(mixture)) @ name_matches
        is_silence = find_silence_states(self.names)
        speech_magnitudes = posteriors[:, ~is_silence] @ self.magnitudes[~is_silence]
        speech_power = np.square(speech_magnitudes)
        silence_probabilities = posteriors[:, is_silence].sum(axis=1)
        noise_power = np.average(power, axis=0, weights=silence_probabilities + 1e-6)
        noise_power += 1e-12 * power.mean()

        # The model's spectra have a normalized level. Scale them to the power above the noise.
        excess_power = max(power.mean() - noise_power.mean(), 0.01 * power.mean())
        speech_scale = excess_power / (speech_power.mean() + 1e-20)
        prior_snr = np.maximum(speech_scale * speech_power / noise_power, MIN_PRIOR_SNR / 10)
        posterior_snr = np.minimum(power / noise_power, MAX_POSTERIOR_SNR)
        gains = np.minimum(compute_log_mmse_gain(prior_snr, posterior_snr), 1)
        estimate = Audio(STFT.inverse(spectrum * gains, len(mixture)), SAMPLE_RATE, audio.start)
        if back_off:
            prediction = Features(speech_magnitudes, FRAME_RATE, audio.start - 0.5 / FRAME_RATE)
            estimate = apply_back_off(mixture, estimate, Guide(prediction, ACOUSTIC_AGREEMENT_RAMP))
        return estimate.resample_like(audio)
