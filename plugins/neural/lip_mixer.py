"""Training examples for the lip-guided network: a target, a masker, and unreliable lip inputs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from avflow import Array, Features

from ..common.mouths import LIP_FRAME_RATE
from .lip_envelopes import EXAMPLE_FRAMES, EXAMPLE_LENGTH, EnvelopeSimulator, VideoClip
from .lip_inputs import APPEARANCE_SIZE, ENVELOPE_BAND_COUNT, build_lip_inputs
from .noises import (
    add_reverberation,
    apply_random_eq,
    limit_bandwidth,
    normalize_rms,
    resample_to_length,
    sample_excerpt,
    sample_recording_index,
    synthesize_noise,
)
from .spectra import SAMPLE_RATE, STFT

# Excerpts of these lengths are resampled to `EXAMPLE_LENGTH`. All have fast FFTs.
# These change the pitch by up to 20%, and the middle one not at all.
SPEECH_LENGTHS = (40000, 43200, 45000, 48000, 51200, 54000, 57600)
# These change it enough to pass for another speaker.
DISGUISED_SPEECH_LENGTHS = (32000, 36000, 60000, 72000, 81000)
NOISE_LENGTHS = (24000, 36000, *SPEECH_LENGTHS, 72000, 96000)

MASKER_PROBABILITIES = {
    "clean": 0.06,
    "white": 0.12,
    "synthetic": 0.11,
    "ambient": 0.16,
    "babble": 0.15,
    "talker": 0.21,
    "overlap": 0.19,
}
# Here "overlap" is the target's own voice. Only the lips resolve it, so it teaches the most.
PERSONAL_MASKER_PROBABILITIES = {
    "clean": 0.04,
    "white": 0.12,
    "synthetic": 0.08,
    "ambient": 0.11,
    "babble": 0.1,
    "talker": 0.15,
    "overlap": 0.4,
}
SILENT_ENVELOPE = -1.45


@dataclass(frozen=True)
class LipMixer:
    """Draws random examples. Audio is 16 kHz samples.

    Attributes:
        clips: Clean speech with video.
        talkers: Clean speech of other speakers, without video.
        noises: Recorded noise.
        is_personal: Whether the target is always the speaker of `clips`, with little augmentation.
        use_video: If false, all lip inputs are 0.
        misread_probability: The probability that the lip inputs miss a word or two.
    """

    clips: list[VideoClip]
    talkers: list[Array]
    noises: list[Array]
    is_personal: bool
    use_video: bool
    misread_probability: float

    @cached_property
    def _simulator(self) -> EnvelopeSimulator:
        return EnvelopeSimulator(self.clips)

    @cached_property
    def _clip_samples(self) -> list[Array]:
        return [clip.samples for clip in self.clips]

    def sample_batch(self, rng: np.random.Generator, size: int) -> tuple[Array, Array, Array]:
        """Return the mixtures' spectra, the targets' spectra, and the lip inputs at 25 fps."""
        mixtures, targets, lip_inputs = [], [], []
        for _ in range(size):
            mixture, target, lips = self._sample_example(rng)
            mixtures.append(STFT.forward(mixture.astype(np.float32)))
            targets.append(STFT.forward(target.astype(np.float32)))
            lip_inputs.append(lips)
        return np.array(mixtures), np.array(targets), np.array(lip_inputs)

    def _sample_example(self, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        if self.is_personal or not self.talkers or rng.random() < 0.25:
            target, lips = self._sample_video_target(rng)
        else:
            target, lips = self._sample_simulated_target(rng)

        probabilities = PERSONAL_MASKER_PROBABILITIES if self.is_personal else MASKER_PROBABILITIES
        kind = str(rng.choice(list(probabilities), p=list(probabilities.values())))
        if self.misread_probability and rng.random() < 0.1 * self.misread_probability:
            kind = "clean"
        has_interferer = kind in ("talker", "overlap")
        misread_probability = self.misread_probability * (0.3 if has_interferer else 1)
        if misread_probability and rng.random() < misread_probability:
            lips = _drop_words(rng, lips)
        lips = self._corrupt_lips(rng, lips, has_interferer)

        snr_db = rng.uniform(-5, 8) if rng.random() < 0.7 else rng.uniform(5, 22)
        masker = normalize_rms(self._sample_masker(rng, kind)) * np.float32(10 ** (-snr_db / 20))
        mixture: Array = target + masker
        if self.use_video and has_interferer and not lips.any():
            target = mixture  # without a face to select by, both speakers are kept
        if kind != "clean" and rng.random() < 0.2:
            background = normalize_rms(self._sample_masker(rng, "ambient"))
            mixture = mixture + background * rng.uniform(0.03, 0.4)
        if not has_interferer and kind != "clean" and rng.random() < 0.02:
            mixture = mixture - target
            target, lips = np.zeros_like(target), np.zeros_like(lips)
        if rng.random() < 0.06:
            mixture, target = limit_bandwidth(rng, [mixture, target])
        return mixture, target, lips * self.use_video

    def _sample_video_target(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return an augmented excerpt of `clips`, and its real lip inputs."""
        clip = self.clips[sample_recording_index(rng, self._clip_samples)]
        if self.is_personal:
            length_index = rng.integers(2, 5) if rng.random() < 0.3 else 3
        else:
            length_index = rng.integers(len(SPEECH_LENGTHS))
        length = SPEECH_LENGTHS[length_index]
        slack = len(clip.samples) - length
        start = int(rng.integers(min(0, slack) - 3000, max(0, slack) + 3000))
        target = resample_to_length(_slice_reflected(clip.samples, start, length), EXAMPLE_LENGTH)
        if not self.is_personal or rng.random() < 0.3:
            target = apply_random_eq(rng, target, 2 if self.is_personal else 4)

        times = (start + (np.arange(EXAMPLE_FRAMES) + 0.5) * length / EXAMPLE_FRAMES) / SAMPLE_RATE
        envelopes = Features(clip.predicted_envelopes, LIP_FRAME_RATE).at(times)
        appearance = Features(clip.mouth.appearance, LIP_FRAME_RATE).at(times)
        visibility = Features(clip.mouth.visibility, LIP_FRAME_RATE).at(times).round()
        if self.is_personal:
            appearance = appearance * rng.uniform(0.8, 1.25) + rng.normal(0, 0.1, appearance.shape)
        else:
            envelopes = envelopes + self._simulator.sample_errors(rng, 0, 1.5)
            appearance = np.zeros_like(appearance)
        return normalize_rms(target), build_lip_inputs(envelopes, appearance, visibility)

    def _sample_simulated_target(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return another speaker's speech, and simulated lip inputs."""
        target = self._sample_other_speaker(rng)
        if rng.random() < 0.6:
            # Read speech has few pauses, and the lips are most informative in a pause.
            block_length = 80
            leading, trailing = rng.integers(0, EXAMPLE_LENGTH // 3, 2) // block_length
            gate = np.zeros(EXAMPLE_LENGTH // block_length, np.float32)
            gate[leading : len(gate) - trailing] = 1
            gate = scipy.ndimage.gaussian_filter1d(gate, 4).repeat(block_length)
            noise = normalize_rms(synthesize_noise(rng, EXAMPLE_LENGTH))
            target = normalize_rms(target * gate + noise * 10 ** rng.uniform(-3.2, -1.8))
        envelopes = self._simulator.simulate_prediction(rng, target)
        appearance = np.zeros((EXAMPLE_FRAMES, APPEARANCE_SIZE))
        return target, build_lip_inputs(envelopes, appearance, np.ones(EXAMPLE_FRAMES))

    def _sample_other_speaker(self, rng: np.random.Generator, augment: bool = True) -> Array:
        """Return an excerpt of `talkers` or, if there are none, of `clips` at another pitch."""
        length = int(rng.choice(SPEECH_LENGTHS if self.talkers else DISGUISED_SPEECH_LENGTHS))
        if self.talkers and not augment:
            length = EXAMPLE_LENGTH
        speech = sample_excerpt(rng, self.talkers or self._clip_samples, length)
        if length != EXAMPLE_LENGTH:
            speech = resample_to_length(speech, EXAMPLE_LENGTH)
        if augment:
            speech = apply_random_eq(rng, speech, 3)
            if rng.random() < 0.15:
                speech = add_reverberation(rng, speech)
        return normalize_rms(speech)

    def _sample_masker(self, rng: np.random.Generator, kind: str) -> Array:
        match kind:
            case "clean":
                return np.zeros(EXAMPLE_LENGTH, np.float32)
            case "white":
                return rng.standard_normal(EXAMPLE_LENGTH, np.float32)
            case "babble":
                count = rng.integers(4, 9)
                speakers = [self._sample_other_speaker(rng, augment=False) for _ in range(count)]
                babble = np.sum(speakers, axis=0)
                return add_reverberation(rng, babble) if rng.random() < 0.25 else babble
            case "overlap" if self.is_personal:
                return sample_excerpt(rng, self._clip_samples, EXAMPLE_LENGTH, centered=True)
            case "overlap":
                if rng.random() < 0.3:
                    return self._sample_video_target(rng)[0]
                return self._sample_simulated_target(rng)[0]
            case "talker":
                return self._sample_other_speaker(rng)
            case "ambient" if self.noises:
                noise = sample_excerpt(rng, self.noises, int(rng.choice(NOISE_LENGTHS)))
                return apply_random_eq(rng, resample_to_length(noise, EXAMPLE_LENGTH), 6)
        return synthesize_noise(rng, EXAMPLE_LENGTH)

    def _corrupt_lips(self, rng: np.random.Generator, lips: Array, has_interferer: bool) -> Array:
        """Simulate a missing face, a tracking dropout, unrelated or frozen lips, and an offset."""
        choice = rng.random()
        if choice < (0.04 if has_interferer else 0.12):
            return np.zeros_like(lips)
        if choice < 0.2:
            center = rng.integers(EXAMPLE_FRAMES)
            lips[max(0, center - rng.integers(20)) : center + rng.integers(3, 20)] = 0
        elif choice < 0.3 and not has_interferer:
            # A lone speaker must be kept even if the lips disagree, since they may be misread.
            _, unrelated = self._sample_video_target(rng)
            if choice < 0.26:
                return np.roll(unrelated, rng.integers(EXAMPLE_FRAMES), axis=0)
            return np.repeat(unrelated[:1], EXAMPLE_FRAMES, axis=0)
        if rng.random() < 0.25:
            shifted_indices = np.arange(EXAMPLE_FRAMES) + rng.integers(-4, 5)
            lips = lips[shifted_indices.clip(0, EXAMPLE_FRAMES - 1)]
        return lips


def _drop_words(rng: np.random.Generator, lips: Array) -> Array:
    """Fade up to three segments towards still lips, like words spoken without movement."""
    weights = np.zeros(EXAMPLE_FRAMES, np.float32)
    for start in rng.integers(-4, EXAMPLE_FRAMES, rng.integers(1, 4)):
        weight = min(1, rng.uniform(0.5, 1.3))
        weights[max(0, start) : start + rng.integers(5, 16)] = weight
    still_lips = build_lip_inputs(
        np.full((EXAMPLE_FRAMES, ENVELOPE_BAND_COUNT), SILENT_ENVELOPE),
        np.zeros((EXAMPLE_FRAMES, APPEARANCE_SIZE)),
        lips[:, 0],
    )
    return lips + scipy.ndimage.gaussian_filter1d(weights, 1)[:, None] * (still_lips - lips)


def _slice_reflected(samples: Array, start: int, length: int) -> Array:
    """Return `length` samples from `start`, with reflection past either end."""
    excerpt = samples[max(0, start) : start + length]
    if len(excerpt) < 2:
        excerpt = samples[:length]
    padding = length - len(excerpt)
    left_padding = min(max(0, -start), padding)
    return np.pad(excerpt, (left_padding, padding - left_padding), "reflect")
