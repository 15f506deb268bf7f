"""Scorers that give each frame a probability for each label."""

from .multiclass import svm
from .temporal import network

__all__ = ["network", "svm"]
