"""Compare decoded labels with reference labels."""

import numpy as np

from avflow import Array, Labels


def sample_frame_labels(
    estimate: Labels, reference: Labels, frame_rate: float
) -> tuple[Array, Array]:
    """Return the estimated and the reference label at the center of each reference frame."""
    frame_count = max(1, round(reference.end * frame_rate))
    times = (np.arange(frame_count) + 0.5) / frame_rate
    return estimate.at(times), reference.at(times)
