"""Separators based on non-negative matrix factorization (NMF) with exemplar dictionaries."""

from .vsep import exemplars

__all__ = ["exemplars"]
