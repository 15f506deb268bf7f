"""Two audio-only networks: a denoiser, and a splitter that separates two speakers."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from annotated_types import Ge, Gt

from avflow import Array, Audio, AvflowError, Faces, Features, Many, Requires, Voices, node

from ..common.models import find_fitted_value, require_fitted_value
from .fitting import (
    MIN_TRAINING_SECONDS,
    Weights,
    convert_to_float16,
    interpolate_weights,
    sample_recordings,
)
from .lip_guided import lip_guided
from .runtime import OnnxNetwork
from .spectra import SAMPLE_RATE, STFT
from .windowing import split_into_windows

if TYPE_CHECKING:
    from .scenes import SceneMixer

WINDOW_LENGTH = 5 * SAMPLE_RATE
# A step is 12 examples of 4 s, in micro-batches that fit the CPU cache.
MICRO_BATCH_COUNT, MICRO_BATCH_SIZE = 4, 3
SWAP_FRAME_RATE = 5


@dataclass(frozen=True)
class _Network:
    weights: Weights

    @cached_property
    def _runtime(self) -> OnnxNetwork:
        return OnnxNetwork("voice", self.weights)

    @classmethod
    def fit(
        cls,
        audio: Annotated[Many[Audio], Requires("avflow[train]")] | None = None,
        talkers: Many[Audio] | None = None,
        noise: Many[Audio] | None = None,
        events: Many[Audio] | None = None,
        music: Many[Audio] | None = None,
        *,
        rng: np.random.Generator,
        checkpoint: Path,
        steps: Annotated[int, Ge(1)] | None = None,
        learning_rate: Annotated[float, Gt(0)] = 0.001,
        start: Path | None = None,
        personal: bool = True,
        threads: Annotated[int, Ge(1)] = 1,
    ) -> Self:
        """Train on clean speech, mixed with the other recordings and with synthetic noise.

        steps: by default 100, and one more for each second of speech, up to 2000.
        start: a model file with a node of this kind, or a `lip_guided`, for the initial weights.
            Without `audio`, they are returned unchanged.
        personal: adapt to the speaker in `audio`. Otherwise `talkers` are targets too.
        threads: the number of CPU threads, which does not affect the result.
        """
        if audio is None:
            return require_fitted_value(start, cls)
        from .scenes import SceneMixer
        from .training import create_trainer
        from .voice_network import VoiceNetwork

        recordings = [
            [samples for _, samples in sample_recordings(rng, corpus)]
            for corpus in (audio, talkers, noise, events, music)
        ]
        seconds = sum(map(len, recordings[0])) / SAMPLE_RATE
        if seconds < MIN_TRAINING_SECONDS:
            raise AvflowError(
                f"'audio' must hold at least {MIN_TRAINING_SECONDS} s of speech, "
                f"got {seconds:.0f} s"
            )
        mixer = SceneMixer(0.7 if personal else 0.12, *recordings)

        pretrained = find_fitted_value(start, cls) if start else None
        initial_weights = pretrained.weights if pretrained else {}
        if start and not pretrained:
            audio_visual = find_fitted_value(start, lip_guided)
            if audio_visual is None:
                raise AvflowError(f"{start}: the model holds no neural separator")
            initial_weights = cls._select_transferable_weights(audio_visual.weights)

        train = create_trainer(
            VoiceNetwork, initial_weights, rng, checkpoint, MICRO_BATCH_COUNT, threads
        )
        step_count = steps or min(2000, 100 + round(seconds))
        weights = cls._train(train, mixer, step_count, learning_rate, not pretrained)
        if personal and pretrained:
            weights = interpolate_weights(weights, initial_weights, seconds)
        return cls(convert_to_float16(weights))

    @staticmethod
    def _select_transferable_weights(weights: Weights) -> Weights:
        return weights

    @staticmethod
    def _train(
        train: Any, mixer: SceneMixer, steps: int, learning_rate: float, is_new: bool
    ) -> Weights:
        raise NotImplementedError


@node(stage="separator", context=3, backend="onnxruntime")
@dataclass(frozen=True)
class denoiser(_Network):
    """Removes noise, music, babble and reverberation, and keeps every distinct speaker."""

    def __call__(self, audio: Audio) -> Audio:
        mixture = audio.resample(SAMPLE_RATE).samples
        speech = np.zeros_like(mixture)
        for span, weights in split_into_windows(
            len(mixture), WINDOW_LENGTH, 2 * SAMPLE_RATE, STFT.hop
        ):
            speech[span] += weights * self._runtime.estimate_samples(mixture[span])
        return Audio(speech, SAMPLE_RATE, audio.start).resample_like(audio)

    @staticmethod
    def _train(
        train: Any, mixer: SceneMixer, steps: int, learning_rate: float, is_new: bool
    ) -> Weights:
        from .scenes import compute_batch_spectra
        from .voice_network import compute_enhancement_loss

        def loss(network: Any, rng: np.random.Generator) -> Any:
            mixture, speech = compute_batch_spectra(
                [mixer.sample_noisy_speech(rng) for _ in range(MICRO_BATCH_SIZE)]
            )
            return compute_enhancement_loss(network, mixture, speech)

        return train("denoiser", loss, steps, learning_rate)


@node(stage="splitter", backend="onnxruntime")
@dataclass(frozen=True)
class splitter(_Network):
    """Separates denoised speech into two sources that sum to it. Either may be silent."""

    def __call__(
        self, audio: Audio, faces: Faces | None = None, example: Audio | None = None
    ) -> Voices:
        """faces: if no face is in view, nothing is separated.

        example: enrollment audio of one speaker, who then comes first. If it is empty, nothing
            is separated.
        """
        speech = audio.resample(SAMPLE_RATE).samples
        swaps = np.zeros(max(1, round(audio.duration * SWAP_FRAME_RATE)), np.float32)
        first = speech
        if (faces is None or faces.people) and (example is None or len(example)):
            enrollment = (
                np.zeros(0, np.float32)
                if example is None
                else example.resample(SAMPLE_RATE).samples
            )
            first = self._estimate_first_source(speech, enrollment, swaps)
        first_source = Audio(first, SAMPLE_RATE, audio.start).resample_like(audio)
        second_source = Audio(audio.samples - first_source.samples, audio.rate, audio.start)
        return Voices(first_source, second_source, Features(swaps, SWAP_FRAME_RATE, audio.start))

    def _estimate_first_source(self, speech: Array, enrollment: Array, swaps: Array) -> Array:
        """Return the first source, and write each window's swap probability into `swaps`.

        It tracks the first source minus the second, whose sign is the order of the sources.
        """
        overlap, difference = 2 * SAMPLE_RATE, np.zeros_like(speech)
        reference = enrollment
        for span, weights in split_into_windows(len(speech), WINDOW_LENGTH, overlap, STFT.hop):
            window = np.concatenate([enrollment, speech[span]])
            estimate = 2 * self._runtime.estimate_samples(window) - window
            # The order follows the enrollment audio, or else the previous window.
            shared = estimate[: len(reference)]
            agreement = (
                shared @ reference / np.sqrt((shared @ shared) * (reference @ reference) + 1e-20)
            )
            estimate = estimate[len(enrollment) :] * (-1 if agreement < 0 else 1)
            if span.start:
                center_index = (span.start + overlap // 2) * SWAP_FRAME_RATE // SAMPLE_RATE
                swaps[center_index] = 0.5 * (1 - abs(agreement)) ** 2
            difference[span] += weights * estimate
            reference = enrollment if len(enrollment) else estimate[-overlap:]
        return (speech + difference) / 2

    @staticmethod
    def _select_transferable_weights(weights: Weights) -> Weights:
        """Drop the decoder, which would bias training toward putting all speech in one source."""
        return {k: w for k, w in weights.items() if k.startswith(("sound", "early", "late"))}

    @staticmethod
    def _train(
        train: Any, mixer: SceneMixer, steps: int, learning_rate: float, is_new: bool
    ) -> Weights:
        from .scenes import compute_batch_spectra
        from .voice_network import compute_separation_loss

        def build_loss(even: bool) -> Any:
            return lambda network, rng: compute_separation_loss(
                network,
                *compute_batch_spectra(
                    [mixer.sample_two_speakers(rng, even=even) for _ in range(MICRO_BATCH_SIZE)]
                ),
            )

        if is_new:
            train("even voices", build_loss(True), min(500, steps), learning_rate)
        return train("splitter", build_loss(False), steps, learning_rate)
