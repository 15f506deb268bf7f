"""Maps from phones to visemes."""

from .clustering import learnt
from .mapping import as_decoding, from_phones
from .states import from_states

__all__ = ["as_decoding", "from_phones", "from_states", "learnt"]
