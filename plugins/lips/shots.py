"""Shot boundary detection."""

from collections import deque

import cv2

from avflow import Array

# At a cut, the frame difference exceeds this fraction of the contrast, and this multiple of the
# recent differences.
MIN_CUT_DIFFERENCE = 0.35
MIN_CUT_RATIO = 3.0


class CutDetector:
    """Detects hard cuts from the differences between consecutive thumbnails."""

    def __init__(self) -> None:
        self._previous_thumbnail: Array | None = None
        self._recent_differences: deque[float] = deque(maxlen=4)

    def update(self, frame: Array) -> bool:
        """Return whether `frame` starts a new shot. Call it with every frame, in order."""
        # Averaging every pixel of a large frame would take longer than tracking it.
        sampled = cv2.resize(frame, (96, 64), interpolation=cv2.INTER_NEAREST)
        thumbnail = cv2.resize(sampled, (24, 16), interpolation=cv2.INTER_AREA)
        previous = self._previous_thumbnail
        self._previous_thumbnail = thumbnail
        if previous is None:
            return False
        contrast = max(cv2.meanStdDev(image)[1].item() for image in (previous, thumbnail)) + 8
        difference = cv2.norm(thumbnail, previous, cv2.NORM_L1) / thumbnail.size / contrast
        recent_difference = max(self._recent_differences, default=0)
        self._recent_differences.append(difference)
        return difference > max(MIN_CUT_DIFFERENCE, MIN_CUT_RATIO * recent_difference)
