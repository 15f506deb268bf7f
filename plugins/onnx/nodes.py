"""Each node converts its inputs to the graph's shapes in float32, and uses the first output."""

from pathlib import Path
from typing import Annotated, Any

import cv2
import numpy as np
from annotated_types import Ge, Gt

from avflow import Array, Audio, AvflowError, Features, Video, node

from ..common.onnx import load_session

# A dimension is an int, or a str or None if it is dynamic.
type Shape = list[Any]


@node(stage="features", context=2)
def features(
    mouth: Video, *, model: Path, mean: float = 0.0, std: Annotated[float, Gt(0)] = 1.0, device: str
) -> Features:
    """Extract features with a network that outputs (time, ...) or (1, time, ...).

    Its input is (1, channels, time, height, width), (time, channels, height, width) or
    (time, height, width). If the height and the width are fixed, the frames are resized.

    mean, std: the pixels, from 0 to 1, are standardized by these.
    model: the ONNX file.
    """
    session = load_session(model, device)
    (shape,) = _get_input_shapes(session, model, max_count=1)
    frames = (_convert_frames(mouth, shape, model) - mean) / std
    if len(shape) == 5:
        values = _run_session(session, frames)[0]
    elif shape[0] == 1:
        values = np.concatenate([_run_session(session, frame[None]) for frame in frames])
    else:
        values = _run_session(session, frames)
    return Features(values.reshape(len(values), -1), len(values) / mouth.duration, mouth.start)


@node(stage="unary", context=2)
def scorer(
    features: Features, *, model: Path, names: tuple[str, ...], logits: bool = True, device: str
) -> Features:
    """Compute frame posteriors with a network whose input is (time, size) or (1, time, size).

    names: the labels, in the order of the network's outputs.
    logits: whether the outputs need a softmax. Otherwise they are probabilities.
    model: the ONNX file.
    """
    session = load_session(model, device)
    (shape,) = _get_input_shapes(session, model, max_count=1)
    values = features.values.reshape(len(features), -1)
    scores = _run_session(session, values[None] if len(shape) == 3 else values)
    expected_shape = (len(values), len(names))
    if scores.shape[-2:] != expected_shape:
        raise AvflowError(
            f"{model}: the output must be {expected_shape}, frames by names; got {scores.shape}"
        )
    scores = scores.reshape(expected_shape)
    if logits:
        scores = np.exp(scores - scores.max(axis=1, keepdims=True))
    return features.with_values(scores / scores.sum(axis=1, keepdims=True), names)


@node(stage="separator", context=4)
def separator(
    audio: Audio,
    mouth: Video | None = None,
    *,
    model: Path,
    rate: Annotated[int, Ge(1000)] = 16000,
    device: str,
) -> Audio:
    """Enhance audio with a waveform network of (samples,), (1, samples) or (1, 1, samples).

    A second input gets the mouth, as in `onnx.features`. Of several sources, the first is kept.

    model: the ONNX file.
    rate: the network's sample rate in Hz.
    """
    session = load_session(model, device)
    shapes = _get_input_shapes(session, model, max_count=1 if mouth is None else 2)
    return _separate(session, shapes, audio.resample(rate), mouth, model)[0].resample_like(audio)


@node(stage="source_separator")
def source_separator(
    audio: Audio,
    mouths: list[Video] | None = None,
    *,
    model: Path,
    rate: Annotated[int, Ge(1000)] | None = None,
    device: str,
) -> list[Audio]:
    """Separate audio with a waveform network that outputs (..., sources, samples).

    A network with a second input is run once for each mouth, and gives one source each time.

    rate: the network's sample rate. By default the file's, up to 16 kHz.
    model: the ONNX file.
    """
    session = load_session(model, device)
    shapes = _get_input_shapes(session, model, max_count=2 if mouths else 1)
    mixture = audio.at_source_rate()
    if rate:
        mixture = mixture.resample(rate)
    if mouths and len(shapes) == 2:
        return [_separate(session, shapes, mixture, mouth, model)[0] for mouth in mouths]
    return _separate(session, shapes, mixture, None, model)


def _separate(
    session: Any, shapes: list[Shape], mixture: Audio, mouth: Video | None, model: Path
) -> list[Audio]:
    inputs = [mixture.samples.reshape([1] * (len(shapes[0]) - 1) + [-1])]
    if mouth and len(shapes) == 2:
        inputs.append(_convert_frames(mouth, shapes[1], model))
    output = _run_session(session, *inputs)
    if abs(output.shape[-1] - len(mixture)) > mixture.rate / 10:
        raise AvflowError(
            f"{model}: the output must have {len(mixture)} samples, got shape {output.shape}"
        )
    sources = output.reshape(-1, output.shape[-1])
    return [Audio(source, mixture.rate, mixture.start) for source in sources]


def _get_input_shapes(session: Any, model: Path, max_count: int) -> list[Shape]:
    inputs = session.get_inputs()
    if len(inputs) > max_count:
        names = ", ".join(graph_input.name for graph_input in inputs)
        raise AvflowError(f"{model}: this step can supply {max_count} of the inputs {names}")
    return [graph_input.shape for graph_input in inputs]


def _run_session(session: Any, *inputs: Array) -> Array:
    feed = {
        graph_input.name: values.astype(np.float32)
        for graph_input, values in zip(session.get_inputs(), inputs, strict=True)
    }
    return session.run(None, feed)[0]


def _convert_frames(mouth: Video, shape: Shape, model: Path) -> Array:
    """Return the frames in the layout of `shape`, with values from 0 to 1."""
    if len(shape) not in (3, 4, 5):
        raise AvflowError(f"{model}: a video input must have 3 to 5 axes, got {shape}")
    frames = mouth.frames
    height, width = shape[-2:]
    if isinstance(height, int) and isinstance(width, int):
        frames = np.array(
            [cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA) for frame in frames]
        )
    frames = frames / np.float32(255)
    if len(shape) == 3:
        return frames
    channel_count = 3 if shape[1] == 3 else 1
    frames = np.repeat(frames[:, None], channel_count, axis=1)
    return frames if len(shape) == 4 else frames.swapaxes(0, 1)[None]
