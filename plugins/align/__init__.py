"""Phone aligners."""

from .equal import equal
from .sphinx import sphinx

__all__ = ["equal", "sphinx"]
