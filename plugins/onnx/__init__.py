"""Run a user's ONNX file as a feature extractor, a scorer or a separator."""

from .nodes import features, scorer, separator, source_separator

__all__ = ["features", "scorer", "separator", "source_separator"]
