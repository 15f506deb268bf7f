"""Speech fragment decoding: pitch tracking, fragment generation, decoding and resynthesis."""

from .correlograms import correlogram
from .decoding import decode
from .grouping import group, oracle
from .pitch import candidates
from .resynthesis import resynthesise
from .tracking import tracker

__all__ = ["candidates", "correlogram", "decode", "group", "oracle", "resynthesise", "tracker"]
