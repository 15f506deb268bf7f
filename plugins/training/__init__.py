"""Base classes that make a `LightningModule` a trainable node. They need the `lightning` extra."""

from .base import LightningNode
from .separators import LightningAVSeparator, LightningSeparator

__all__ = ["LightningAVSeparator", "LightningNode", "LightningSeparator"]
