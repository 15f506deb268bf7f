"""Run a network with ONNX Runtime, so that only training needs PyTorch."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from avflow import Array

from ..common.onnx import open_session
from ..common.post_filtering import compute_local_rms
from .spectra import LOW_BIN_COUNT, STFT, compute_spectral_inputs


class OnnxNetwork:
    """The graph `graph_name`.onnx in this package, with `weights` as its initializers."""

    def __init__(self, graph_name: str, weights: Mapping[str, Array]) -> None:
        graph = Path(__file__).with_name(f"{graph_name}.onnx").read_bytes()
        self._session = open_session(graph, weights)
        self._input_names = [graph_input.name for graph_input in self._session.get_inputs()]

    def __call__(self, *inputs: Array) -> list[Array]:
        return self._session.run(None, dict(zip(self._input_names, inputs, strict=True)))

    def estimate_spectrum(self, mixture: Array, *extra_inputs: Array) -> Array:
        """Run a masking network on a complex `mixture` (1, time, bins), and return its estimate."""
        inputs = compute_spectral_inputs(mixture / compute_local_rms(mixture))
        real, imag = self(*inputs, *extra_inputs)
        estimate = real.astype(np.complex64)
        estimate.imag[..., :LOW_BIN_COUNT] = imag
        # This restores the mixture's phase and level.
        return estimate * (mixture / (inputs.magnitude + 1e-9))

    def estimate_samples(self, mixture: Array) -> Array:
        """Run a masking network on 16 kHz samples (time,), and return its estimate."""
        spectrum = self.estimate_spectrum(STFT.forward(mixture)[None])
        return STFT.inverse(spectrum[0], len(mixture))
