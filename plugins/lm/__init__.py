"""Language models over visemes and over words."""

from .counts import bigram, uniform
from .words import ngram, read

__all__ = ["bigram", "ngram", "read", "uniform"]
