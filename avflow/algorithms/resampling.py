"""Change the sample rate of audio."""

import math
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

# The resampler drops an input that is shorter than its filter, so silence is appended.
PADDING_SECONDS = 0.05


def resample(samples: NDArray[Any], sample_rate: int, target_rate: int) -> NDArray[Any]:
    """Return (time,) `samples` at `target_rate` as float32, without delay.

    The length is rounded up, so that the result covers the input.
    """
    padded = np.pad(samples.astype(np.float32), (0, int(sample_rate * PADDING_SECONDS)))
    frame = av.AudioFrame.from_ndarray(padded[None], format="flt", layout="mono")
    frame.sample_rate = int(sample_rate)
    resampler = av.AudioResampler("flt", "mono", int(target_rate))
    output_frames = [*resampler.resample(frame), *resampler.resample(None)]
    resampled = np.concatenate([output.to_ndarray()[0] for output in output_frames])
    return resampled[: math.ceil(len(samples) * target_rate / sample_rate)]
