"""The nodes that the engine inserts into graphs."""

import hashlib
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..support.errors import MediaError
from ..types.many import Many
from ..types.pieces import Piece
from ..types.ratio import Ratio
from .nodes import node


@node(longest=math.inf)
def read(value: Any) -> Any:
    """Read a file in a step of its own, so that a corrupt one fails its item and not a fit."""
    return value


@node
def mean(values: Many[float | None]) -> float:
    """Pool the scores by which `select` compares its candidates, omitting undefined ones."""
    pooled = Ratio.pool(values)
    if math.isnan(pooled):
        raise ValueError("no utterance has a score")
    return float(pooled)


@node(longest=math.inf)
def piece(pieces: list[Piece], number: int) -> Piece:
    """Return the piece at index `number` of a `cut` step's result."""
    return pieces[number]


@node(longest=math.inf)
def fingerprint(file: Path) -> dict[str, Any]:
    """Return the `digest` of a file's bytes, its `duration`, and its fingerprint's `words`.

    `digest` is None for an empty file, `duration` for a corrupt one, and `words` for one without
    decodable audio.
    """
    from ..media.fingerprint import compute_fingerprint
    from ..media.timeline import read_timeline

    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").digest() if stream.peek(1) else None
    duration = words = None
    with suppress(MediaError):
        duration = read_timeline(file).duration
        words = compute_fingerprint(file)
    return {"digest": digest, "duration": duration, "words": words}
