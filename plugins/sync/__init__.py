"""Audio-visual synchrony: match lip motion to sources, and select the on-screen speakers."""

from .clipping import clips
from .diarization import cast, evidence, speakers
from .lip_features import motion
from .selection import select
from .speaker_embeddings import speaker_embeddings

__all__ = ["cast", "clips", "evidence", "motion", "select", "speaker_embeddings", "speakers"]
