"""Small neural networks, and their training."""

from .landmarks import landmarks
from .lip_guided import lip_guided
from .separator import separator
from .speaker_embedder import speaker_embedder
from .stored import stored
from .two_pass import denoiser, splitter

__all__ = [
    "denoiser",
    "landmarks",
    "lip_guided",
    "separator",
    "speaker_embedder",
    "splitter",
    "stored",
]
