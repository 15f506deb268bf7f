"""Twin-HMM enhancement."""

from .synthesis import spectra

__all__ = ["spectra"]
