"""Report and fill the frames in which no face is tracked."""

import numpy as np

from avflow import Array, Labels, Segment, Video, note

MIN_REPORTED_GAP_SECONDS = 0.5
# An audio-only recording is read as blank frames no larger than this, and has its own warning.
MAX_PLACEHOLDER_SIDE = 16


def report_gaps(is_tracked: Array, video: Video) -> None:
    """Warn of the long gaps in `is_tracked`, a mask with one value for each frame of `video`."""
    if not is_tracked.any():
        if min(next(video.stream(64)).shape) > MAX_PLACEHOLDER_SIDE:
            note("no face was found")
        return
    gaps = [(gap.start, gap.end) for gap in _find_gaps(is_tracked, video)]
    long_gaps = [(start, end) for start, end in gaps if end - start > MIN_REPORTED_GAP_SECONDS]
    if long_gaps:
        note("no face", at=long_gaps)


def fill_gaps(crops: Array, is_tracked: Array, video: Video) -> None:
    """Fill each gap of `crops` in place with the preceding crop, or else the following one."""
    if not is_tracked.any():
        return
    for gap in _find_gaps(is_tracked, video):
        first, last = video.find_row_range(gap.start, gap.end)
        crops[first:last] = crops[first - 1 if first else last]


def _find_gaps(is_tracked: Array, video: Video) -> list[Segment]:
    frame_labels = np.where(is_tracked, "face", "gap").tolist()
    segments = Labels.from_frames(frame_labels, video.rate, video.start)
    return [segment for segment in segments if segment.label == "gap"]
