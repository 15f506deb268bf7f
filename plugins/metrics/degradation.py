"""Metrics for an enhancer's degradation of the target speech."""

from typing import TypedDict

import numpy as np

from avflow import Array, Audio, Ratio, node

from .audio import si_sdr

# A segment is speech if its energy exceeds this fraction of the mean.
MIN_SPEECH_ENERGY_FRACTION = 0.05
# A segment is lost if the target's amplitude gain is below this.
MIN_RETAINED_GAIN = 0.5
MAX_SI_SDR_DROP_DB = 0.5


class Harm(TypedDict):
    lost: Ratio
    worse: Ratio
    fall_db: float


@node(better="lower")
def harm(estimate: Audio, reference: Audio, noisy: Audio) -> Harm:
    """Measure how much an enhancer degrades the target speech.

    `lost` is the fraction of half-second speech segments that are attenuated by 6 dB. `fall_db` is
    the drop in SI-SDR from `noisy` to `estimate`, and `worse` is whether it exceeds 0.5 dB.
    """
    reference_segments = _split_half_seconds(reference)
    estimate_segments = _split_half_seconds(estimate.resample_like(reference))
    energies = np.square(reference_segments).sum(axis=1)
    is_speech = energies > MIN_SPEECH_ENERGY_FRACTION * energies.sum() / max(1, len(energies))
    projections = (reference_segments * estimate_segments).sum(axis=1)
    is_lost = is_speech & (projections < MIN_RETAINED_GAIN * energies)
    drop_db = (si_sdr(noisy, reference) or 0) - (si_sdr(estimate, reference) or 0)
    return Harm(
        lost=Ratio(int(is_lost.sum()), int(is_speech.sum())),
        worse=Ratio(int(drop_db > MAX_SI_SDR_DROP_DB), 1),
        fall_db=drop_db,
    )


def _split_half_seconds(audio: Audio) -> Array:
    """Return (segments, samples), without the incomplete last segment."""
    segment_length = round(audio.rate / 2)
    sample_count = len(audio) // segment_length * segment_length
    return audio.samples[:sample_count].reshape(-1, segment_length).astype(float)
