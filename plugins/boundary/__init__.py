"""Detectors of the boundaries between labels."""

from .intersection import svm, uniform

__all__ = ["svm", "uniform"]
