"""Front ends for the word recognizers: audio and video features at 100 frames a second."""

from .auditory import ratemap
from .cepstra import mfcc
from .transforms import discriminants, joined, on_clock

__all__ = ["discriminants", "joined", "mfcc", "on_clock", "ratemap"]
