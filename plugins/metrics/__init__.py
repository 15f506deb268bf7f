"""Metrics that score one utterance against its reference."""

from .audio import estoi, pesq, quality, sdr, si_sdr, si_sdr_improvement, stoi
from .benchmark import enhancement, source_separation
from .degradation import harm
from .diarization import separation
from .labels import label_accuracy
from .mos import dnsmos
from .tracks import rms_error
from .transcripts import frequent_word_errors, word_errors
from .words import word_accuracy

__all__ = [
    "dnsmos",
    "enhancement",
    "estoi",
    "frequent_word_errors",
    "harm",
    "label_accuracy",
    "pesq",
    "quality",
    "rms_error",
    "sdr",
    "separation",
    "si_sdr",
    "si_sdr_improvement",
    "source_separation",
    "stoi",
    "word_accuracy",
    "word_errors",
]
