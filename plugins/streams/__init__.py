"""Multistream recognition: audio and video scores, weighted by the signal-to-noise ratio."""

from .decoding import decode, posteriors
from .snr import estimated_snr, true_snr
from .weighting import weights

__all__ = ["decode", "estimated_snr", "posteriors", "true_snr", "weights"]
