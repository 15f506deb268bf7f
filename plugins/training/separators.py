"""Base classes for the stage `separator`, which train on new mixtures in each epoch."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from annotated_types import Ge, Gt

from avflow import Array, Audio, AvflowError, Many, Video, note

from .base import LightningNode
from .mixtures import MixtureDataset, MixtureOptions, align_mouth_frames

type Count = Annotated[int, Ge(1)]


class _Separator(LightningNode):
    sample_rate: ClassVar[int] = 16000

    @classmethod
    def _train_on_mixtures(
        cls,
        training: tuple[Many[Audio], Many[Video] | None],
        validation: tuple[Many[Audio], Many[Video] | None],
        maskers: tuple[Many[Audio] | None, ...],
        mixing: MixtureOptions,
        rng: np.random.Generator,
        **options: Any,
    ) -> Self:
        """`training` and `validation` each hold the speech and the mouth crops."""
        available_maskers = [recordings for recordings in maskers if recordings]
        if not available_maskers:
            note("it has no 'noise' or 'talkers' recordings, so it trains on white noise")
        create_training_set = partial(MixtureDataset, *training, available_maskers, mixing)
        validation_set = MixtureDataset(*validation, available_maskers, mixing, rng)
        return cls.train(create_training_set, validation_set, rng=rng, **options)

    def _separate(self, audio: Audio, device: str, *extra_inputs: Array) -> Audio:
        samples = audio.resample(self.sample_rate).samples
        inputs = [torch.tensor(array[None], device=device) for array in (samples, *extra_inputs)]
        estimate = self.load_module(device)(*inputs)
        if estimate.numel() != estimate.shape[-1]:
            raise AvflowError(
                f"forward must return the shape (batch, samples), got {tuple(estimate.shape)}"
            )
        estimate = estimate.detach().float().reshape(-1).cpu().numpy()
        return Audio(estimate, self.sample_rate, audio.start).resample_like(audio)


class LightningSeparator(_Separator):
    """`module` trains on batches `(mixture, target)`, and `forward(mixture)` returns an estimate.

    Each has the shape (batch, samples), at the class attribute `sample_rate`.
    """

    @classmethod
    def fit(
        cls,
        audio: Many[Audio],
        dev_audio: Many[Audio],
        noise: Many[Audio] | None = None,
        talkers: Many[Audio] | None = None,
        *,
        rng: np.random.Generator,
        checkpoint: Path,
        device: str,
        hyperparameters: dict[str, Any] | None = None,
        snr_db: tuple[float, float] = (-5, 15),
        segment_seconds: Annotated[float, Gt(0)] = 2,
        max_epochs: Count = 100,
        batch_size: Count = 16,
        early_stopping_epochs: Count = 10,
        threads: Count = 1,
        trainer: dict[str, Any] | None = None,
    ) -> Self:
        """Train on clean `audio` mixed with `noise` or `talkers`, and validate on `dev_audio`.

        hyperparameters: the keyword arguments of the module's constructor.
        snr_db: the range of a mixture's signal-to-noise ratio.
        segment_seconds: the duration of an example. An epoch takes one from each utterance.
        early_stopping_epochs: stop after this many epochs without a lower validation loss.
        threads: the number of CPU threads.
        trainer: further arguments of `lightning.Trainer`, such as `gradient_clip_val`.
        """
        return cls._train_on_mixtures(
            (audio, None),
            (dev_audio, None),
            (noise, talkers),
            MixtureOptions(cls.sample_rate, segment_seconds, snr_db),
            rng,
            checkpoint=checkpoint,
            device=device,
            hyperparameters=hyperparameters,
            max_epochs=max_epochs,
            batch_size=batch_size,
            early_stopping_epochs=early_stopping_epochs,
            threads=threads,
            trainer=trainer,
        )

    def __call__(self, audio: Audio, *, device: str) -> Audio:
        return self._separate(audio, device)


class LightningAVSeparator(_Separator):
    """As `LightningSeparator`, with `(mixture, mouth, target)` and `forward(mixture, mouth)`.

    `mouth` has the shape (batch, frames, height, width), from 0 to 1, at 25 frames a second.
    """

    @classmethod
    def fit(
        cls,
        audio: Many[Audio],
        mouth: Many[Video],
        dev_audio: Many[Audio],
        dev_mouth: Many[Video],
        noise: Many[Audio] | None = None,
        talkers: Many[Audio] | None = None,
        *,
        rng: np.random.Generator,
        checkpoint: Path,
        device: str,
        hyperparameters: dict[str, Any] | None = None,
        snr_db: tuple[float, float] = (-5, 15),
        segment_seconds: Annotated[float, Gt(0)] = 2,
        max_epochs: Count = 100,
        batch_size: Count = 16,
        early_stopping_epochs: Count = 10,
        threads: Count = 1,
        trainer: dict[str, Any] | None = None,
    ) -> Self:
        """Train as `LightningSeparator.fit` does, with the target speaker's mouth crops."""
        return cls._train_on_mixtures(
            (audio, mouth),
            (dev_audio, dev_mouth),
            (noise, talkers),
            MixtureOptions(cls.sample_rate, segment_seconds, snr_db),
            rng,
            checkpoint=checkpoint,
            device=device,
            hyperparameters=hyperparameters,
            max_epochs=max_epochs,
            batch_size=batch_size,
            early_stopping_epochs=early_stopping_epochs,
            threads=threads,
            trainer=trainer,
        )

    def __call__(self, audio: Audio, mouth: Video, *, device: str) -> Audio:
        return self._separate(audio, device, align_mouth_frames(mouth, audio))
