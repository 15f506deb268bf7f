"""The conformance kit's checks of a stage's result. Each yields a message for each violation."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from avflow import Array, Audio, Features, Video

type NamedInputs = Mapping[str, Any]
# The field that has the main signal of `Lips`, `Decoding`, `Fragments` and `Voices`.
SIGNAL_FIELDS = ("mouth", "posteriors", "numbers", "first")
MAX_TIME_MISMATCH_SECONDS = 0.1


def check_timeline(inputs: NamedInputs, result: Any) -> Iterator[str]:
    """The result must be finite, and start and end with the first input that is a signal."""
    signal = _find_signal(result)
    input_signal = next(filter(None, map(_find_signal, inputs.values())), None)
    if signal is None or input_signal is None:
        return
    if not np.isfinite(_get_array(signal)).all():
        yield "the result must be finite, got NaN or infinity"
    mismatch = max(abs(signal.start - input_signal.start), abs(signal.end - input_signal.end))
    if mismatch > MAX_TIME_MISMATCH_SECONDS:
        yield (
            f"the result spans {signal.start:.2f}-{signal.end:.2f} s, and the input "
            f"{input_signal.start:.2f}-{input_signal.end:.2f} s; check its rate and its start"
        )


def check_audio_format(inputs: NamedInputs, result: Any) -> Iterator[str]:
    """The result must also have the sample rate and the length of the input `audio`."""
    yield from check_timeline(inputs, result)
    signal, audio = _find_signal(result), inputs.get("audio")
    if audio is not None and (len(signal), signal.rate) != (len(audio), audio.rate):
        yield (
            f"the result must have the input's {len(audio)} samples at {audio.rate} Hz, "
            f"got {len(signal)} at {signal.rate} Hz; use Audio.resample_like"
        )


def check_score_names(inputs: NamedInputs, result: Any) -> Iterator[str]:
    """The result must also have a name for each column."""
    yield from check_timeline(inputs, result)
    scores = _find_signal(result)
    if scores.values.shape[1:] != (len(scores.names),):
        yield (
            "the result must name each column of its scores, "
            f"got {len(scores.names)} names for shape {scores.values.shape}"
        )


def check_probabilities(inputs: NamedInputs, result: Any) -> Iterator[str]:
    """The result's values must also be probabilities."""
    yield from check_timeline(inputs, result)
    yield from _check_range(_find_signal(result).values)


def check_distributions(inputs: NamedInputs, result: Any) -> Iterator[str]:
    """Each frame of the result must also be a distribution over named labels."""
    yield from check_score_names(inputs, result)
    values = _find_signal(result).values
    if not np.allclose(values.sum(axis=1), 1, atol=1e-3):
        yield "each frame's probabilities must sum to 1"
    yield from _check_range(values)


def _check_range(values: Array) -> Iterator[str]:
    if not 0 <= values.min() <= values.max() <= 1 + 1e-6:
        yield f"probabilities must be from 0 to 1, got {values.min():g} to {values.max():g}"


def _find_signal(value: Any) -> Any:
    """Return `value` if it is a signal, or else its main signal, or else None."""
    for candidate in (value, *(getattr(value, name, None) for name in SIGNAL_FIELDS)):
        if isinstance(candidate, Audio | Features | Video):
            return candidate
    return None


def _get_array(signal: Audio | Features | Video) -> Array:
    if isinstance(signal, Audio):
        return signal.samples
    return signal.frames if isinstance(signal, Video) else signal.values
