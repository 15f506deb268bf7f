"""The inputs and the built-in systems of the benchmark graphs."""

from .inputs import count_sources, gather_mouths, gather_sources
from .precomputed import precomputed, precomputed_sources
from .systems import model_sources, unprocessed, unprocessed_sources

__all__ = [
    "count_sources",
    "gather_mouths",
    "gather_sources",
    "model_sources",
    "precomputed",
    "precomputed_sources",
    "unprocessed",
    "unprocessed_sources",
]
