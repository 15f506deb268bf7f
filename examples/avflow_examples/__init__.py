"""Example plugins. The entry point names this module `examples`, so a node is `examples.NAME`."""

from .denoiser import denoise
from .features import pixels
from .scorer import avflow_codecs, classifier
from .sequence import add_one, largest_changes, smoothed
from .tracker import fixed_box
from .words import beam

__all__ = [
    "add_one",
    "avflow_codecs",
    "beam",
    "classifier",
    "denoise",
    "fixed_box",
    "largest_changes",
    "pixels",
    "smoothed",
]
