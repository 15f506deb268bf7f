"""The node that denoises speech and separates two speakers, from audio alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt

from avflow import Audio, AvflowError, Features, Many, Requires, Voices, node

from ..common.models import require_fitted_value
from .onnx_separator import OnnxSeparator
from .spectra import SAMPLE_RATE
from .windowing import SWAP_FRAME_RATE


@node(stage="splitter", backend="onnxruntime")
@dataclass(frozen=True)
class separator:
    """Removes noise, music, babble and reverberation, and separates up to two speakers."""

    network: OnnxSeparator

    @classmethod
    def fit(
        cls,
        audio: Annotated[Many[Audio], Requires("avflow[train]")] | None = None,
        talkers: Many[Audio] | None = None,
        noise: Many[Audio] | None = None,
        music: Many[Audio] | None = None,
        rooms: Many[Audio] | None = None,
        *,
        rng: np.random.Generator,
        checkpoint: Path,
        device: str,
        start: Path | None = None,
        personal: bool = True,
        steps: Annotated[int, Ge(1)] | None = None,
        scenes_per_step: Annotated[int, Ge(1)] = 1,
        learning_rate: Annotated[float, Gt(0)] = 0.0002,
        threads: Annotated[int, Ge(1)] = 1,
    ) -> separator:
        """Train on mixtures of clean speech with the other recordings, on a GPU if there is one.

        Each recording of `audio` and `talkers` holds one speaker. `rooms` are impulse responses.

        start: a model file with the initial weights. Without `audio`, they stay as they are.
        personal: `audio` is one speaker, who is in every mixture. Otherwise it joins `talkers`.
        steps: by default 60, and one more for every two seconds of `audio`, up to 1000.
        scenes_per_step: the batch size. A scene gives two mixtures of 5.1 s.
        threads: the number of CPU threads.
        """
        initial = require_fitted_value(start, cls).network if start else None
        if audio is None:
            if initial is None:
                raise AvflowError("it needs the input 'audio', or a model file as 'start'")
            return cls(initial)
        from .separator_fitting import FitOptions, fit_network

        options = FitOptions(personal, steps, scenes_per_step, learning_rate, threads, device)
        corpora = {"talkers": talkers, "noise": noise, "music": music, "rooms": rooms}
        return cls(fit_network(audio, corpora, initial, options, rng, checkpoint))

    def __call__(self, audio: Audio) -> Voices:
        sources, swaps = self.network.separate(audio.resample(SAMPLE_RATE).samples)
        first, second = (Audio(x, SAMPLE_RATE, audio.start).resample_like(audio) for x in sources)
        return Voices(first, second, Features(swaps, SWAP_FRAME_RATE, audio.start))
