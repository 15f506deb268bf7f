"""Mixers, which add noise or another talker."""

from .noise import add, echo, recordings, white_noise
from .scenes import scene
from .talkers import masker

__all__ = ["add", "echo", "masker", "recordings", "scene", "white_noise"]
