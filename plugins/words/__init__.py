"""Transcripts, keyword constraints, and control conditions that mask words."""

from .masking import blank_picture, blank_sound
from .transcripts import attributed, cue, speaker_text, transcript

__all__ = ["attributed", "blank_picture", "blank_sound", "cue", "speaker_text", "transcript"]
