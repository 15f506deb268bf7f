"""A trained separator network, as a model file stores it and ONNX Runtime applies it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from avflow import Array

from ..common.onnx import open_session
from .fitting import Weights
from .windowing import separate_in_windows

HOP_LENGTH = 320


@dataclass(frozen=True, eq=False)
class OnnxSeparator:
    graph: bytes
    """An ONNX graph from `mixture`, (1, samples) at 16 kHz, to `sources`, (1, 2, samples), and
    their speaker `embeddings`, (1, 2, size). The sample count is an odd multiple of 320."""
    weights: Weights
    """The graph's external initializers. They are kept apart so that training can continue."""

    @cached_property
    def _session(self) -> Any:
        return open_session(self.graph, self.weights)

    def separate_window(self, mixture: Array) -> tuple[Array, Array]:
        """Return the (2, samples) sources and the (2, size) embeddings of up to about 12 s."""
        min_length = max(len(mixture), 3 * HOP_LENGTH)
        padded_length = min_length + (HOP_LENGTH - min_length) % (2 * HOP_LENGTH)
        padded = np.pad(mixture, (0, padded_length - len(mixture))).astype(np.float32)
        sources, embeddings = self._session.run(None, {"mixture": padded[None]})
        return sources[0, :, : len(mixture)], embeddings[0]

    def separate(self, mixture: Array) -> tuple[Array, Array]:
        """Return the sources of a recording of any length, as `separate_in_windows` does."""
        return separate_in_windows(self.separate_window, mixture, HOP_LENGTH)
