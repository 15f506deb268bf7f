"""Encode a clip's audio, and its mouth crop as pretrained lipreading models expect it."""

import io
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import av
import cv2
import numpy as np
from annotated_types import Ge, Interval, MultipleOf
from numpy.lib.stride_tricks import sliding_window_view

from avflow import Array, Audio, Features, File, MouthRegions, Seconds, node, open_video

from ..common.mouths import LIP_FRAME_RATE
from ..common.regions import FramePart, find_frame_parts

# The eyes, the nose and the mouth of the reference face, as x + iy in a 256x256 image.
REFERENCE_LANDMARKS = np.array([102.1 + 94.3j, 156.4 + 93.6j, 129.0 + 135.9j, 129.3 + 157.8j])
# The crop's default side in that image, in pixels.
REFERENCE_CROP_SIDE = 96
SMOOTHING_RADIUS_FRAMES = 6


def compute_crop_poses(
    landmarks: Array, crop_side: float = REFERENCE_CROP_SIDE
) -> tuple[Array, Array]:
    """Return each crop's center and its top edge's vector, both (time,), as x + iy in the frame.

    Args:
        landmarks: (time, 4, 2), in the frame's pixels.
        crop_side: The crop's side in the reference image.
    """
    points = landmarks @ [1, 1j]
    centered = points - points.mean(axis=1, keepdims=True)
    radius = SMOOTHING_RADIUS_FRAMES
    padded = np.pad(centered, ((radius, radius), (0, 0)), mode="edge")
    smoothed = sliding_window_view(padded, 2 * radius + 1, axis=0).mean(axis=2)
    # The least-squares scale and rotation, as one complex factor.
    reference = REFERENCE_LANDMARKS - REFERENCE_LANDMARKS.mean()
    frame_to_reference = smoothed.conj() @ reference / np.square(np.abs(smoothed)).sum(axis=1)
    return points[:, 3], crop_side / frame_to_reference


@node
def mouth(
    video: Path,
    start: float,
    offset: float,
    points: Features,
    regions: MouthRegions | None = None,
    piece_start: float = 0.0,
    *,
    size: Annotated[int, Ge(16), MultipleOf(2)] = 96,
    colour: bool = False,
    view: Annotated[float, Ge(8)] = REFERENCE_CROP_SIDE,
    quality: Annotated[int, Interval(ge=1, le=51)] = 18,
) -> File:
    """Encode the mouth as H.264 video at 25 fps, synchronized with the clip's audio.

    regions: the tracker's, for the utterance in which the clip starts at `piece_start`. The video
        is decoded only if they lack a crop's color, area or resolution.
    size: the crop's side in pixels.
    view: the crop's side on a face whose eyes are 54 apart.
    quality: x264's constant rate factor. Lower is better and larger.
    """
    centers, edges = compute_crop_poses(points.values, view)
    parts = None
    if regions is not None and not colour:
        # Outside the video, its first or last frame is repeated.
        file_indices = (start - offset) * LIP_FRAME_RATE + np.arange(len(centers))
        file_indices = file_indices.clip(0, len(open_video(video)) - 1)
        frame_indices = np.round(file_indices - (start - piece_start) * LIP_FRAME_RATE).astype(int)
        parts = find_frame_parts(regions, frame_indices, centers, edges, size)
    if parts is None:
        parts = map(FramePart, _decode_frames(video, start - offset, len(centers), colour))
    typical_side = float(np.median(np.abs(edges)))
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        options = {"crf": str(quality), "preset": "superfast", "threads": "1"}
        stream: Any = container.add_stream(
            "libx264", LIP_FRAME_RATE, options, width=size, height=size
        )
        for part, center, edge in zip(parts, centers, edges, strict=True):
            crop = _extract_crop(part, center, edge, size, typical_side)
            container.mux(stream.encode(_convert_to_yuv_frame(crop)))
        container.mux(stream.encode(None))
    return File(".mp4", buffer.getvalue())


def _decode_frames(path: Path, start: Seconds, count: int, is_color: bool) -> Iterator[Array]:
    """Yield `count` frames from `start`. Outside the video, its first or last frame is repeated."""
    repeated_frame_count = max(0, round(-start * LIP_FRAME_RATE))
    clip = open_video(path, max(0, start), start + count / LIP_FRAME_RATE + 1)
    frames = clip.stream(colour=is_color)
    frame = next(frames)
    for index in range(count):
        if index > repeated_frame_count:
            frame = next(frames, frame)
        yield frame


def _extract_crop(
    part: FramePart, center: complex, edge: complex, size: int, typical_side: float
) -> Array:
    """Return the square at `center`, whose side in the frame is about `typical_side`."""
    # A large face is supersampled and then averaged, so that it does not alias.
    sampled_size = size * max(1, round(typical_side / part.scale / size))
    step = edge / part.scale / sampled_size
    corner = (center - part.origin) / part.scale - step * (sampled_size - 1) * (0.5 + 0.5j)
    crop_to_part = np.array(
        [[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]]
    )
    # Without supersampling, linear interpolation would blur the crop.
    interpolation = cv2.INTER_CUBIC if sampled_size == size else cv2.INTER_LINEAR
    flags = interpolation | cv2.WARP_INVERSE_MAP
    crop = cv2.warpAffine(part.image, crop_to_part, (sampled_size, sampled_size), flags=flags)
    return cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA)


def _convert_to_yuv_frame(crop: Any) -> Any:
    rgb: Any = crop if crop.ndim == 3 else cv2.cvtColor(crop, cv2.COLOR_GRAY2RGB)
    yuv: Any = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    return av.VideoFrame.from_ndarray(yuv, format="yuv420p")


@node
def sound(
    audio: Audio, points: Features | None = None, *, rate: Annotated[int, Ge(1000)] = 16000
) -> File:
    """Encode the audio as a 16-bit mono WAV. Given `points`, it has exactly their duration."""
    samples = audio.resample(rate).samples
    sample_count = len(samples) if points is None else round(points.duration * rate)
    samples = np.pad(samples[:sample_count], (0, max(0, sample_count - len(samples))))
    samples = samples / max(1, np.abs(samples).max(initial=0))
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, rate, sample_count, "NONE", ""))
        file.writeframes(np.round(samples * 32767).astype("<i2").tobytes())
    return File(".wav", buffer.getvalue())
