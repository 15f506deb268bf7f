"""The files of a prepared corpus: mouth videos and WAVs."""

from .files import mouth, sound

__all__ = ["mouth", "sound"]
