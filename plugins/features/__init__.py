"""Visual features of the mouth region."""

from .cosine import dct
from .histograms import hog_hof, hog_hof_change
from .resolution import downscale
from .strings import string_kernel

__all__ = ["dct", "downscale", "hog_hof", "hog_hof_change", "string_kernel"]
