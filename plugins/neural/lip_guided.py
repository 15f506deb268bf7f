"""The separator that is conditioned on the lips in every frame."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Interval

from avflow import Array, Audio, AvflowError, Features, Many, Requires, Video, node

from ..common.models import find_fitted_value
from ..common.mouths import LIP_FRAME_RATE
from ..common.post_filtering import apply_post_filter
from .fitting import (
    MIN_TRAINING_SECONDS,
    Weights,
    convert_to_float16,
    interpolate_weights,
    sample_recordings,
)
from .lip_inputs import MouthFeatures, build_lip_inputs, extract_mouth_features
from .runtime import OnnxNetwork
from .spectra import SAMPLE_RATE, STFT

MAX_READER_STEPS = 1200
READER_LEARNING_RATE = 0.005
POST_FILTER_SHARPENING = 0.35
POST_FILTER_THRESHOLD_DB = 42


@node(stage="separator", context=6, backend="onnxruntime")
@dataclass(frozen=True)
class lip_guided:
    """A network that the lips condition in every frame. It separates even one speaker's utterances.

    It needs synchronized studio video, and removes any speech that the lips do not show.
    """

    weights: Weights

    @classmethod
    def fit(
        cls,
        audio: Annotated[Many[Audio], Requires("avflow[train]")],
        mouth: Many[Video],
        confidence: Many[Features],
        talkers: Many[Audio] | None = None,
        noise: Many[Audio] | None = None,
        earlier: lip_guided | None = None,
        *,
        rng: np.random.Generator,
        checkpoint: Path,
        steps: Annotated[int, Ge(1)] | None = None,
        learning_rate: Annotated[float, Gt(0)] = 0.004,
        start: Path | None = None,
        personal: bool = True,
        video: bool = True,
        misread: Annotated[float, Interval(ge=0, le=1)] = 0.2,
    ) -> lip_guided:
        """Train on clean speech with video, mixed with `talkers`, `noise` and synthetic noises.

        steps: by default 1000, and 5 more for each second of video, up to 6000.
        start: a model file with the initial weights. The input `earlier` can also provide them.
        personal: train a speaker-dependent model. Otherwise `talkers` are targets too.
        video: false trains the same network on audio only, to measure what the lips add.
        misread: the probability that a training example's lips miss words that must be kept.
        """
        from . import lip_network
        from .lip_envelopes import VideoClip
        from .lip_mixer import LipMixer
        from .training import create_trainer

        recordings, mouths = [], []
        for index, samples in sample_recordings(rng, audio):
            recordings.append(samples)
            mouths.append(extract_mouth_features(mouth[index], confidence[index]))
        visible_seconds = sum(features.visibility.sum() for features in mouths) / LIP_FRAME_RATE
        if visible_seconds < MIN_TRAINING_SECONDS:
            raise AvflowError(
                f"training requires at least {MIN_TRAINING_SECONDS} s of a visible talking face, "
                f"got {visible_seconds:.1f} s"
            )
        steps = steps or min(6000, 1000 + round(5 * visible_seconds))
        if start:
            earlier = find_fitted_value(start, cls)
            if earlier is None:
                raise AvflowError(
                    f"{start}: the model contains no 'lip_guided'; start from lip_guided.model"
                )

        initial_weights: Weights = {}
        if earlier:
            reader_weights, initial_weights = _split_weights(earlier.weights)
        else:
            train = create_trainer(lip_network.LipReader, {}, rng, checkpoint)
            loss = lip_network.create_reader_loss(recordings, mouths)
            reader_steps = min(steps, MAX_READER_STEPS)
            reader_weights = train("reader", loss, reader_steps, READER_LEARNING_RATE)

        reader = OnnxNetwork("lip_reader", reader_weights)
        mixer = LipMixer(
            clips=[
                VideoClip(samples, features, _predict_envelopes(reader, features))
                for samples, features in zip(recordings, mouths, strict=True)
            ],
            talkers=[samples for _, samples in sample_recordings(rng, talkers)],
            noises=[samples for _, samples in sample_recordings(rng, noise)],
            is_personal=personal,
            use_video=video,
            misread_probability=misread,
        )
        train = create_trainer(lip_network.LipGuidedNetwork, initial_weights, rng, checkpoint)
        weights = train("separator", lip_network.create_separator_loss(mixer), steps, learning_rate)
        if personal and earlier:
            weights = interpolate_weights(weights, initial_weights, visible_seconds)
        if not video:
            weights["lips.entry.weight"][:] = 0
        return cls(convert_to_float16(reader_weights | weights))

    @cached_property
    def _reader(self) -> OnnxNetwork:
        return OnnxNetwork("lip_reader", _split_weights(self.weights)[0])

    @cached_property
    def _separator(self) -> OnnxNetwork:
        return OnnxNetwork("lip_guided", _split_weights(self.weights)[1])

    def __call__(self, audio: Audio, mouth: Video, confidence: Features) -> Audio:
        features = extract_mouth_features(mouth, confidence)
        envelopes = _predict_envelopes(self._reader, features)
        lip_inputs = build_lip_inputs(envelopes, features.appearance, features.visibility)
        lips = Features(lip_inputs, LIP_FRAME_RATE, mouth.start)
        mixture = audio.resample(SAMPLE_RATE)
        # The errors of two passes, half a hop apart, partly cancel.
        estimates = [self._separate(mixture, lips, delay) for delay in (0, STFT.hop // 2)]
        return Audio(np.mean(estimates, axis=0), SAMPLE_RATE, audio.start).resample_like(audio)

    def _separate(self, mixture: Audio, lips: Features, delay_samples: int) -> Array:
        """Return the estimate's samples, with the STFT frames shifted by `delay_samples`."""
        samples = np.pad(mixture.samples, (delay_samples, 0))
        padded = Audio(samples, SAMPLE_RATE, mixture.start - delay_samples / SAMPLE_RATE)
        spectrum = STFT.forward(samples)[None]
        estimate = self._separator.estimate_spectrum(spectrum, lips.at(STFT.times(padded))[None])
        estimate = apply_post_filter(
            estimate, spectrum, POST_FILTER_SHARPENING, POST_FILTER_THRESHOLD_DB
        )
        return STFT.inverse(estimate[0], len(samples))[delay_samples:]


def _split_weights(weights: Weights) -> tuple[Weights, Weights]:
    """Return the lip reader's weights and the separator's."""
    reader = {name: weight for name, weight in weights.items() if name.startswith("reader")}
    separator = {name: weight for name, weight in weights.items() if name not in reader}
    return reader, separator


def _predict_envelopes(reader: OnnxNetwork, features: MouthFeatures) -> Array:
    (envelopes,) = reader(features.motion[None])
    return envelopes[0]
