"""The ratemap: an auditory spectrogram."""

import numpy as np

from avflow import Audio, Ratemap, node

from ..common.frames import FRAME_RATE, normalize_level
from ..common.gammatone import ChannelCount, apply_filterbank


@node(stage="front_end")
def ratemap(audio: Audio, *, channels: ChannelCount = 32) -> Ratemap:
    """Compute the cube root (time, channels) of each gammatone channel's envelope.

    Unlike a logarithm, the cube root has the lower bound that missing-data likelihoods need.

    Args:
        audio: The signal. Its level is normalized first.
        channels: The number of filters between 50 and 7500 Hz.
    """
    envelopes, _ = apply_filterbank(normalize_level(audio), channels)
    return Ratemap(np.cbrt(envelopes), FRAME_RATE, audio.start)
