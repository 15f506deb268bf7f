"""The two-dimensional discrete cosine transform (DCT) of the mouth region."""

from typing import Annotated

import numpy as np
import scipy
from annotated_types import Ge

from avflow import Features, Video, node


@node(stage="features", context=0)
def dct(mouth: Video, *, keep: Annotated[int, Ge(1)] = 12) -> Features:
    """Compute each crop's low-frequency DCT coefficients, divided by its DC coefficient.

    Args:
        mouth: Grayscale mouth crops.
        keep: The number of coefficients along each axis. The result is (time, keep ** 2 - 1).
    """
    coefficients = scipy.fft.dctn(mouth.frames.astype(np.float32), axes=(1, 2), norm="ortho")
    coefficients = coefficients[:, :keep, :keep].reshape(len(mouth), -1)
    dc_coefficients = coefficients[:, :1]
    return Features(coefficients[:, 1:] / (dc_coefficients + 1), mouth.rate, mouth.start)
