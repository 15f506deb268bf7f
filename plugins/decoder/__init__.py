"""Decoders that convert frame posteriors to viseme segments."""

from .baselines import frames, hmm
from .potentials import chain

__all__ = ["chain", "frames", "hmm"]
