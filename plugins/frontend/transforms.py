"""Resample, concatenate and project features."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Interval

from avflow import Features, Labels, Many, node

from ..common.frames import FRAME_RATE, append_deltas, resample_features
from ..common.projection import Projection
from ..common.training import flatten_frames, limit_utterances, sample_clips

MAX_TRAINING_FRAMES = 150_000


@node(context=1)
def on_clock(
    features: Features,
    *,
    rate: Annotated[float, Gt(0)] = FRAME_RATE,
    deltas: Annotated[int, Interval(ge=0, le=2)] = 1,
) -> Features:
    """Interpolate features to another frame rate, and append deltas.

    Args:
        features: (time, ...). Each frame is flattened.
        rate: The new frame rate, in frames a second.
        deltas: The highest order of delta features to append.
    """
    resampled = resample_features(features.with_values(flatten_frames(features)), rate)
    return resampled.with_values(append_deltas(resampled.values, deltas))


@node(context=1)
def joined(first: Features, second: Features) -> Features:
    """Concatenate the columns of `first` and `second`, at the frame times of `first`."""
    return first.with_values(np.hstack([first.values, second.at(first.times)], dtype=np.float32))


@node(context=2)
@dataclass(frozen=True)
class discriminants:
    """Stack neighboring frames, and project them by linear discriminant analysis (LDA)."""

    projection: Projection

    @classmethod
    def fit(
        cls,
        features: Many[Features],
        labels: Many[Labels],
        *,
        rng: np.random.Generator,
        context: Annotated[int, Ge(0)] = 4,
        keep: Annotated[int, Ge(1)] = 48,
        max_utterances: Annotated[int, Ge(1)] | None = None,
    ) -> discriminants:
        """Train on up to 150,000 frames.

        Args:
            features: Each utterance's features (time, size).
            labels: The classes to discriminate, such as state alignments.
            context: The number of frames that are stacked on either side. After interpolation,
                four cover 200 ms of video.
            keep: The output size.
            max_utterances: Train on a fixed subset of this size, as for a learning curve.
        """
        features = limit_utterances(features, max_utterances)
        labels = limit_utterances(labels, max_utterances)
        clips = sample_clips(rng, features, labels, MAX_TRAINING_FRAMES)
        return cls(Projection.fit(clips, context, keep))

    def __call__(self, features: Features) -> Features:
        return features.with_values(self.projection(flatten_frames(features)))
