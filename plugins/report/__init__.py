"""Summary tables of a run, figures of single utterances, and the report's plots."""

from .figures import fragments, spectrograms, timeline
from .parts import avflow_report_parts
from .summaries import confusions, mean

__all__ = ["avflow_report_parts", "confusions", "fragments", "mean", "spectrograms", "timeline"]
