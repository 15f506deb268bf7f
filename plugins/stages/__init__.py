"""The built-in stages. They are a separate plugin, so that looking one up imports no node."""

from .contracts import avflow_stages

__all__ = ["avflow_stages"]
