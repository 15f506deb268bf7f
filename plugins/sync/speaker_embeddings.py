"""The speaker embedding stage: an ONNX network, applied to sliding windows of each source."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge
from numpy.lib.stride_tricks import sliding_window_view

from avflow import Array, AvflowError, Features, Voices, get_device, node

from ..common.onnx import load_session
from .features import SAMPLE_RATE

DEFAULT_MODEL = Path(__file__).with_name("speaker_embedder.onnx")
HOP_LENGTH = 5120
BATCH_SIZE = 16
# A window is embedded if it has these fractions of both sources' power: in it, and on average.
MIN_SOURCE_POWER_FRACTION = 0.003
MIN_RELATIVE_POWER = 1e-4


@node(stage="speaker_embedder", backend="onnxruntime")
def speaker_embeddings(
    voices: Voices,
    *,
    model: Path = DEFAULT_MODEL,
    window_seconds: Annotated[float, Ge(0.4)] = 1.2,
) -> Features:
    """Embed the first source, the second and their sum around each time: (time, 3, size).

    An embedding has unit length, or is 0 where there is no speech.

    model: an ONNX file from 16 kHz samples, (batch, samples), to embeddings, (batch, size).
    """
    first, second = (audio.resample(SAMPLE_RATE).samples for audio in (voices.first, voices.second))
    window_length = round(window_seconds * SAMPLE_RATE)
    signals = np.array([first, second, first + second])
    signals = np.pad(signals, ((0, 0), (0, max(0, window_length - len(first)))))
    centers = np.arange(HOP_LENGTH // 2, len(first) + HOP_LENGTH, HOP_LENGTH)
    starts = np.clip(centers - window_length // 2, 0, signals.shape[1] - window_length)
    windows = sliding_window_view(signals, window_length, axis=1)

    energies = np.array([np.square(windows[:, start]).sum(axis=1) for start in starts])
    has_speech = energies > MIN_SOURCE_POWER_FRACTION * energies[:, 2:]
    has_speech &= energies > MIN_RELATIVE_POWER * energies[:, 2].mean()
    indices = np.argwhere(has_speech)

    session = load_session(model, get_device())
    shapes = [graph_input.shape for graph_input in session.get_inputs()]
    if len(shapes) != 1 or len(shapes[0]) != 2:
        raise AvflowError(f"{model}: expected one input of shape (batch, samples), got {shapes}")
    batch_size = 1 if shapes[0][0] == 1 else BATCH_SIZE
    embedding_size = _embed_windows(session, windows[:1, 0]).shape[1]
    values = np.zeros((len(starts), 3, embedding_size), np.float32)
    for offset in range(0, len(indices), batch_size):
        steps, roles = indices[offset : offset + batch_size].T
        values[steps, roles] = _embed_windows(session, windows[roles, starts[steps]])
    if not np.isfinite(values).all():
        raise AvflowError(f"{model}: the embeddings contain NaN or infinity")
    return Features(normalize_vectors(values), SAMPLE_RATE / HOP_LENGTH, voices.first.start)


def normalize_vectors(vectors: Array) -> Array:
    """Scale `vectors` (..., size) to unit length. A zero vector stays zero."""
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)


def _embed_windows(session: Any, windows: Array) -> Array:
    """Return embeddings (batch, size). Each window is first scaled to a typical speech level."""
    samples = 0.05 * windows / (windows.std(axis=1, keepdims=True) + 1e-12)
    embeddings = session.run(None, {session.get_inputs()[0].name: samples})[0]
    return embeddings.reshape(len(windows), -1)
