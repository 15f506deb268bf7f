"""Audio-only separators."""

from .spectral import log_mmse, unprocessed

__all__ = ["log_mmse", "unprocessed"]
