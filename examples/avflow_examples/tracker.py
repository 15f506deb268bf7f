"""A lip tracker for videos that already show only a face, as many corpora do."""

import cv2
import numpy as np

from avflow import Features, Lips, Video, node

CROP_WIDTH, CROP_HEIGHT = 64, 48


@node(stage="lip_tracker")
def fixed_box(video: Video, *, centre: float = 0.7, width: float = 0.36) -> Lips:
    """Crop the same box from every frame.

    centre: the y of the box's center, as a fraction of the frame's height.
    width: the box's width, as a fraction of the frame's.
    """
    crops = []
    for frame in video.stream(longest_side=320):
        frame_height, frame_width = frame.shape
        size = round(width * frame_width), round(width * frame_width * CROP_HEIGHT / CROP_WIDTH)
        box = cv2.getRectSubPix(frame, size, (frame_width / 2, centre * frame_height))
        crops.append(cv2.resize(box, (CROP_WIDTH, CROP_HEIGHT), interpolation=cv2.INTER_AREA))
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    points = np.column_stack([32 + 19 * np.cos(angles), 24 + 9 * np.sin(angles)]).astype(np.float32)
    return Lips(
        Video(np.array(crops), video.rate, video.start),
        Features(np.tile(points, (len(crops), 1, 1)), video.rate, video.start),
        Features(np.ones(len(crops)), video.rate, video.start),
    )
