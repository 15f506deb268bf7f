"""Read video frames from NumPy files, in which lipreading corpora store their mouth crops."""

import zipfile
from pathlib import Path

import numpy as np

from ..support.errors import MediaError
from ..types.signals import Array

ARRAY_SUFFIXES = (".npy", ".npz")
# The name of the frames in an `.npz` file that has several arrays.
FRAMES_KEY = "data"
RGB_TO_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def read_frame_array(path: Path) -> Array:
    """Return uint8 frames (time, height, width).

    The file has (time, height, width), or RGB as a fourth axis, from 0 to 255 or from 0 to 1.

    Raises:
        MediaError: If the file is unreadable, or has another shape or range.
    """
    frames = _load_array(path)
    is_rgb = frames.ndim == 4 and frames.shape[-1] == 3
    if not (frames.ndim == 3 or is_rgb) or not frames.size or frames.dtype.kind not in "uif":
        raise MediaError(
            f"{path}: the frames must be numbers of shape (time, height, width) or "
            f"(time, height, width, 3), got {frames.dtype} of shape {frames.shape}"
        )
    if not 0 <= frames.min() <= frames.max() <= 255:
        raise MediaError(
            f"{path}: the pixels must be from 0 to 255, got {frames.min():g} to {frames.max():g}"
        )
    if frames.dtype.kind == "f" and frames.max() <= 1:
        frames = frames * 255
    if is_rgb:
        frames = frames @ RGB_TO_LUMA
    return np.round(frames).astype(np.uint8)


def _load_array(path: Path) -> Array:
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return content
            if len(content.files) == 1:
                return content[content.files[0]]
            return content[FRAMES_KEY]
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise MediaError(f"{path}: not a NumPy file of video frames ({error})") from error
