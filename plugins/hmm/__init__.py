"""Word and phone hidden Markov models: training, state scorers and decoding."""

from .decoding import align, decode, posteriors
from .embedded import phones, words
from .scorers import gmm, network

__all__ = ["align", "decode", "gmm", "network", "phones", "posteriors", "words"]
