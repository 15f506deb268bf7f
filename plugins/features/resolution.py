"""Reduce the resolution of mouth crops, to simulate a distant face."""

from typing import Annotated

import numpy as np
from annotated_types import Ge

from avflow import Video, node


@node(context=0)
def downscale(mouth: Video, *, width: Annotated[int, Ge(2)] | None = None) -> Video:
    """Downscale each crop by averaging over areas, and keep its aspect ratio.

    Args:
        mouth: Grayscale mouth crops.
        width: The maximum width in pixels. With None, the crops are unchanged.
    """
    import cv2

    original_width, original_height = mouth.size
    if width is None or width >= original_width:
        return mouth
    height = max(1, round(width * original_height / original_width))
    frames = np.empty((len(mouth), height, width), np.uint8)
    for index, frame in enumerate(mouth.frames):
        frames[index] = cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA)
    return Video(frames, mouth.rate, mouth.start)
