"""Apply time-varying gains to a rendered track."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..media.timeline import TimeRange
from ..types.signals import Array, Features, Seconds

# The crossfades lie outside a restored segment, so that all its samples are unchanged.
CROSSFADE_DURATION: Seconds = 0.05

# Consecutive (channels, time) buffers of the original and of the enhanced track, from time 0.
type BufferPairs = Iterator[tuple[Array, Array]]


def amplify_channels(
    pairs: BufferPairs, sample_rate: int, gains: Mapping[int | None, Features]
) -> BufferPairs:
    """Multiply the enhanced track by `gains`, whose keys are channel indices, or None for all."""
    position = 0
    for original, enhanced in pairs:
        for channel, gain in gains.items():
            times = (position + np.arange(enhanced.shape[1])) / sample_rate
            enhanced[slice(None) if channel is None else channel] *= gain.at(times)
        position += enhanced.shape[1]
        yield original, enhanced


def restore_segments(
    pairs: BufferPairs, sample_rate: int, segments: Sequence[TimeRange]
) -> BufferPairs:
    """Replace the enhanced track by the original within `segments`."""
    position = 0
    for original, enhanced in pairs:
        if segments:
            times = (position + np.arange(enhanced.shape[1])) / sample_rate
            distances = np.full(len(times), CROSSFADE_DURATION)
            for start, end in segments:
                distances = np.minimum(distances, np.maximum(start - times, times - end))
            weights = (distances.clip(0) / CROSSFADE_DURATION).astype(np.float32)
            enhanced = weights * enhanced + (1 - weights) * original
        position += enhanced.shape[1]
        yield original, enhanced
