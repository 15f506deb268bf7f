"""Encode a `Video` as H.264."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from ..support.errors import UsageError
from ..types.signals import Video

# Nearly lossless, because the frames are small and are inspected closely.
ENCODER_OPTIONS = {"crf": "12", "preset": "veryfast", "threads": "1"}
MAX_RATE_DENOMINATOR = 1001


def write_mp4(video: Video, path: Path) -> None:
    """Write every frame at the video's rate. An odd width or height is padded by one pixel."""
    if not len(video):
        raise UsageError(f"{path.name}: a video must have at least one frame, got 0")
    frame_rate = Fraction(video.rate).limit_denominator(MAX_RATE_DENOMINATOR)
    # Players need 4:2:0 chroma subsampling, which needs even sides.
    width, height = video.size
    padding = ((0, height % 2), (0, width % 2), (0, 0))
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream: Any = container.add_stream(
            "libx264",
            frame_rate,
            dict(ENCODER_OPTIONS),
            width=width + width % 2,
            height=height + height % 2,
            pix_fmt="yuv420p",
        )
        for frame in video.stream(colour=True):
            padded = np.pad(frame, padding, mode="edge")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(padded, format="rgb24")))
        container.mux(stream.encode(None))
