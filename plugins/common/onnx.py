"""Create single-threaded ONNX Runtime sessions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from avflow import Array, AvflowError, get_device, per_process

PROVIDER_BY_DEVICE = {"cuda": "CUDAExecutionProvider", "mps": "CoreMLExecutionProvider"}


def open_session(
    model: bytes | Path, weights: Mapping[str, Array] | None = None, device: str | None = None
) -> Any:
    """Return an `onnxruntime.InferenceSession`.

    Args:
        model: A serialized ONNX graph, or its path.
        weights: The values of the graph's external initializers, by name.
        device: By default the running node's. "mps" selects Core ML. The CPU is the fallback.
    """
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    if weights:
        arrays = [weight.astype(np.float32) for weight in weights.values()]
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in arrays]
        options.add_external_initializers(list(weights), values)
    providers = ["CPUExecutionProvider"]
    device = device or get_device()
    if device in PROVIDER_BY_DEVICE:
        providers.insert(0, PROVIDER_BY_DEVICE[device])
    if device == "cuda" and providers[0] in onnxruntime.get_available_providers():
        onnxruntime.preload_dlls()  # Finds the CUDA libraries that pip installed.
    return onnxruntime.InferenceSession(model, options, providers=providers)


@per_process
def load_session(model: Path, device: str) -> Any:
    """Return a session for a user's ONNX file, which is opened once in each process."""
    try:
        # Loading from bytes prevents the graph from referring to other files.
        return open_session(model.read_bytes(), device=device)
    except Exception as error:  # ONNX Runtime's errors have no other common base class
        raise AvflowError(f"{model}: not an ONNX file with embedded weights ({error})") from error
