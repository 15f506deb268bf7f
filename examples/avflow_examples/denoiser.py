"""A separator that wraps a denoiser from PyPI."""

import numpy as np

from avflow import Audio, node


@node(stage="separator", context=5)
def denoise(audio: Audio, *, stationary: bool = False) -> Audio:
    """Apply spectral gating, with the package noisereduce. It does not use the lips."""
    from noisereduce import reduce_noise

    enhanced = reduce_noise(audio.samples, audio.rate, stationary=stationary)
    # The package returns NaN for digital silence.
    return Audio(np.nan_to_num(enhanced), audio.rate, audio.start)
