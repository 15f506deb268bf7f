"""Store the pixels around each mouth while a video is decoded, and crop from them later."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from avflow import Array, MouthRegions

from .poses import EYES_TO_MOUTH, EYES_TO_ORIGIN, compute_scale, transform_points

MOUTH_CENTER = np.array([0, EYES_TO_MOUTH - EYES_TO_ORIGIN])
# In face widths: the side of the standard mouth crop, and the allowance for the pose's error.
CROP_SIDE = 0.68
MARGIN = 0.13
# A large face is downscaled by an integer factor, to at least this many pixels per `CROP_SIDE`.
MIN_CROP_PIXELS = 104
JPEG_OPTIONS = (cv2.IMWRITE_JPEG_QUALITY, 85)


class FramePart(NamedTuple):
    """An image whose pixel at x + iy lies at `origin + scale * (x + iy)` in the frame."""

    image: Array
    origin: complex = 0
    scale: int = 1


class RegionRecorder:
    """Collects `MouthRegions`. Frames must be added in order."""

    def __init__(self) -> None:
        self._boxes: list[tuple[int, ...]] = []
        self._images: list[bytes] = []

    def add_region(self, frame_index: int, frame: Array, pose: Array) -> None:
        """Store the square around the mouth of the face at `pose` in `frame`."""
        face_width = compute_scale(pose)
        rotated_crop_side = CROP_SIDE * (abs(pose[0, 0]) + abs(pose[1, 0]))
        scale = max(1, int(CROP_SIDE * face_width / MIN_CROP_PIXELS))
        stored_side = round((rotated_crop_side + 2 * MARGIN * face_width) / scale)
        side = stored_side * scale
        left, top = (round(value - side / 2) for value in transform_points(MOUTH_CENTER, pose))

        image = np.zeros((side, side), np.uint8)
        visible = frame[max(0, top) : max(0, top + side), max(0, left) : max(0, left + side)]
        image[max(0, -top) :, max(0, -left) :][: len(visible), : visible.shape[1]] = visible
        reduced = cv2.resize(image, (stored_side, stored_side), interpolation=cv2.INTER_AREA)
        self._images.append(cv2.imencode(".jpg", reduced, JPEG_OPTIONS)[1].tobytes())
        self._boxes.append((frame_index, left, top, side, scale))

    def build_regions(self) -> MouthRegions:
        return MouthRegions(np.array(self._boxes, np.int32).reshape(-1, 5), self._images)


def find_frame_parts(
    regions: MouthRegions, frame_indices: Array, centers: Array, edges: Array, crop_pixels: int
) -> Iterator[FramePart] | None:
    """Return a region for each square crop, or None if a crop has none.

    A region must contain its crop, at no less than the crop's resolution or the frame's.

    Args:
        frame_indices: (time,): each crop's frame.
        centers, edges: (time,): each crop's center and its top edge's vector, as x + iy.
        crop_pixels: The side of the resulting crops.
    """
    # Each crop is paired with every region of its frame.
    first_rows = np.searchsorted(regions.boxes[:, 0], frame_indices)
    end_rows = np.searchsorted(regions.boxes[:, 0], frame_indices + 1)
    rows = np.concatenate(list(map(np.arange, first_rows, end_rows, strict=True)))
    crop_indices = np.repeat(np.arange(len(centers)), end_rows - first_rows)
    _, lefts, tops, sides, scales = regions.boxes[rows].T
    pair_edges = edges[crop_indices]
    origins = lefts + 1j * tops
    offsets = centers[crop_indices] - origins - (sides - 1) * (0.5 + 0.5j)
    rotated_sides = np.abs(pair_edges.real) + np.abs(pair_edges.imag)
    required_sides = rotated_sides + 2 * np.maximum(np.abs(offsets.real), np.abs(offsets.imag))
    is_sharp = scales <= np.maximum(1, np.round(np.abs(pair_edges) / crop_pixels))
    usable_pairs = np.flatnonzero((required_sides + scales <= sides) & is_sharp)
    covered_indices, positions = np.unique(crop_indices[usable_pairs], return_index=True)
    if len(covered_indices) < len(centers):
        return None

    def decode_region(pair: int) -> FramePart:
        content = np.frombuffer(regions.images[rows[pair]], np.uint8)
        image = np.asarray(cv2.imdecode(content, cv2.IMREAD_GRAYSCALE))
        scale = int(scales[pair])
        return FramePart(image, origins[pair] + (scale - 1) * (0.5 + 0.5j), scale)

    return map(decode_region, usable_pairs[positions])
