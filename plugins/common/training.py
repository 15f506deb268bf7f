"""Sample and prepare frames for the trainable frame classifiers."""

from collections.abc import Iterator, Sequence

import numpy as np

from avflow import Array, Features, Labels, Many

# An utterance's frames (time, size), and its frame labels (time,).
Clip = tuple[Array, Array]
MAX_SAMPLED_VALUES = 150_000_000
# A frame is steady if its label is the same for this many frames on either side.
STEADY_CONTEXT_FRAMES = 4
STEADY_SAMPLING_RATE = 0.25


def flatten_frames(features: Features) -> Array:
    """Return the values of `features` as float32, of shape (time, size).

    Raises:
        ValueError: If a value is NaN or infinite.
    """
    frames = features.values.reshape(len(features), -1).astype(np.float32)
    if not np.isfinite(frames).all():
        raise ValueError("'features' must be finite, got NaN or infinity")
    return frames


def check_frame_rate(features: Features, training_frame_rate: float) -> None:
    """Raise ValueError unless `features` has the frame rate that the model was trained at."""
    if not np.isclose(features.rate, training_frame_rate):
        raise ValueError(f"trained at {training_frame_rate} frames a second, got {features.rate}")


def encode_labels(clips: list[Clip]) -> tuple[tuple[str, ...], Array]:
    """Return the sorted label names, and the label index of each frame of all `clips`.

    Raises:
        ValueError: If there is only one label.
    """
    frame_labels = np.concatenate([labels for _, labels in clips])
    names, label_indices = np.unique(frame_labels, return_inverse=True)
    if len(names) < 2:
        raise ValueError(f"every training frame has the label '{names[0]}'")
    return tuple(names.tolist()), label_indices


def subsample_steady_frames(rng: np.random.Generator, label_indices: Array) -> Array:
    """Return a mask of all frames near a label change, and of a random quarter of the others.

    The others are mostly silence, which would dominate training.
    """
    shifts = range(-STEADY_CONTEXT_FRAMES, STEADY_CONTEXT_FRAMES + 1)
    is_steady = np.all([np.roll(label_indices, shift) == label_indices for shift in shifts], axis=0)
    return ~is_steady | (rng.random(len(label_indices)) < STEADY_SAMPLING_RATE)


def limit_utterances[T](values: Many[T], max_count: int | None) -> Many[T]:
    """Return a pseudorandom subset of `max_count` utterances, or all of them if it is None.

    The seed is fixed, so that every step gets the same subset, and a larger subset contains it.
    """
    if max_count is None:
        return values
    indices = np.random.default_rng(0).permutation(len(values))[:max_count]
    return values.take(sorted(indices.tolist()))


def sample_utterance_indices(
    rng: np.random.Generator, features: Sequence[Features], max_frame_count: int
) -> Iterator[int]:
    """Yield indices into `features` in random order, until they total `max_frame_count` frames.

    The limit keeps memory use independent of the corpus size.
    """
    frame_count = 0
    value_count = 0
    for index in rng.permutation(len(features)).tolist():
        yield index
        utterance_features = features[index]
        frame_count += len(utterance_features)
        value_count += utterance_features.values.size
        if frame_count >= max_frame_count or value_count >= MAX_SAMPLED_VALUES:
            return


def sample_clips(
    rng: np.random.Generator,
    features: Sequence[Features],
    labels: Sequence[Labels],
    max_frame_count: int,
) -> list[Clip]:
    """Return the frames and frame labels of random utterances, up to `max_frame_count` frames.

    Raises:
        ValueError: If the features never change.
    """
    clips = []
    for index in sample_utterance_indices(rng, features, max_frame_count):
        utterance_features = features[index]
        frame_labels = labels[index].at(utterance_features.times)
        clips.append((flatten_frames(utterance_features), frame_labels))
    if clips and all((frames == frames[:1]).all() for frames, _ in clips):
        raise ValueError(
            "'features' must change over time, but are constant in every training utterance, "
            "as when no face was found"
        )
    return clips
