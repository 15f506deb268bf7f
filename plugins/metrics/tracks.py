"""Metrics for estimated time series."""

import numpy as np

from avflow import Features, node


@node(stage="metric", better="lower")
def rms_error(estimate: Features, reference: Features) -> float:
    """Compute the root mean square error, at the reference's frames."""
    return float(np.sqrt(np.mean(np.square(estimate.at(reference.times) - reference.values))))
