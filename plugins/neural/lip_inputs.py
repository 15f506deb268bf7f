"""The lip-guided network's visual inputs.

The main one is the voice's envelope in three bands, which the lip reader predicts from
speaker-independent mouth features. It can therefore be simulated for speakers without video. A
speaker-dependent model also gets the mouth's appearance, as DCT coefficients.
"""

from dataclasses import dataclass

import numpy as np

from avflow import Array, Features, Video

from ..common.filters import dilate_mask
from ..common.mouths import compute_mouth_features, downsample_mouth, subtract_baseline

MOTION_SIZE = 12
ENVELOPE_BAND_COUNT = 3
DCT_SIDE = 8
APPEARANCE_SIZE = DCT_SIDE**2
# A row of inputs is the visibility, the envelopes and the appearance.
APPEARANCE_START = 1 + ENVELOPE_BAND_COUNT
LIP_INPUT_SIZE = APPEARANCE_START + APPEARANCE_SIZE
# Video that changes by less than this fraction of its brightness is frozen; sensor noise is larger.
MIN_FRAME_DIFFERENCE = 0.0012


@dataclass(frozen=True)
class MouthFeatures:
    """Features at `LIP_FRAME_RATE`.

    Attributes:
        motion: (time, MOTION_SIZE): the lip reader's input.
        appearance: (time, APPEARANCE_SIZE).
        visibility: (time,): 1.0 where the face is tracked and the video is not frozen, or else 0.
    """

    motion: Array
    appearance: Array
    visibility: Array


def extract_mouth_features(mouth: Video, confidence: Features) -> MouthFeatures:
    """Compute the features of a lip tracker's crop and confidence."""
    from scipy.fft import dctn  # not at the top, since `enhance` starts without SciPy

    crops, differences, is_tracked = downsample_mouth(mouth, confidence)
    is_changing = np.abs(differences).mean(axis=(1, 2)) > MIN_FRAME_DIFFERENCE
    visibility = (is_tracked & dilate_mask(is_changing, 5)).astype(np.float32)
    # Only the horizontally symmetric coefficients are kept, since yaw affects them least.
    coefficients = dctn(crops, axes=(1, 2), norm="ortho")[:, :DCT_SIDE, : 2 * DCT_SIDE : 2]
    appearance = 8 * subtract_baseline(coefficients.reshape(len(crops), -1), visibility)
    motion = compute_mouth_features(crops, differences, visibility)
    return MouthFeatures(motion, appearance, visibility)


def build_lip_inputs(envelopes: Array, appearance: Array, visibility: Array) -> Array:
    """Return the inputs (time, LIP_INPUT_SIZE), which are 0 where the face is not visible."""
    inputs = np.column_stack([np.ones(len(visibility)), envelopes, appearance])
    return (inputs * visibility[:, None]).astype(np.float32)
