"""Band envelopes: the lip reader's target, and a simulation of its predictions."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from avflow import Array, Stft

from ..common.mouths import LIP_FRAME_RATE
from .lip_inputs import MouthFeatures
from .spectra import SAMPLE_RATE

SAMPLES_PER_FRAME = SAMPLE_RATE // LIP_FRAME_RATE
# The length of a training example.
EXAMPLE_FRAMES = 3 * LIP_FRAME_RATE
EXAMPLE_LENGTH = EXAMPLE_FRAMES * SAMPLES_PER_FRAME
BAND_EDGE_BINS = (3, 36, 120, 300)
PEAK_WINDOW_FRAMES = 101
CONTEXT_FRAMES = 4
MAX_SIMULATOR_CLIPS = 1000


@dataclass(frozen=True)
class VideoClip:
    """A clean 16 kHz recording, its mouth features, and the lip reader's predicted envelopes."""

    samples: Array
    mouth: MouthFeatures
    predicted_envelopes: Array


def compute_envelopes(samples: Array) -> Array:
    """Return each band's level (frames, ENVELOPE_BAND_COUNT) relative to its local peak.

    The range from -40 to 0 dB is mapped to -1.5 to 1.5.
    """
    spectrum = Stft(SAMPLES_PER_FRAME, SAMPLES_PER_FRAME // 2).forward(samples)[1::2]
    band_powers = np.add.reduceat(np.square(np.abs(spectrum)), BAND_EDGE_BINS, axis=1)[:, :-1]
    levels_db = 10 * np.log10(band_powers + 1e-9)
    peaks_db = scipy.ndimage.maximum_filter1d(levels_db, PEAK_WINDOW_FRAMES, axis=0)
    return np.maximum(levels_db - peaks_db, -40) * 0.075 + 1.5


class EnvelopeSimulator:
    """Simulates the lip reader for audio without video: a linear filter plus real residuals."""

    def __init__(self, clips: list[VideoClip]) -> None:
        regressors, predictions = [], []
        for clip in clips[:MAX_SIMULATOR_CLIPS]:
            clip_regressors = _build_regressors(clip.samples)[: len(clip.predicted_envelopes)]
            frame_count = len(clip_regressors)
            is_visible = clip.mouth.visibility[:frame_count] > 0
            regressors.append(clip_regressors[is_visible])
            predictions.append(clip.predicted_envelopes[:frame_count][is_visible])
        design, targets = np.concatenate(regressors), np.concatenate(predictions)
        self._filter = np.linalg.lstsq(design, targets)[0]
        self._residuals = targets - design @ self._filter

    def simulate_prediction(self, rng: np.random.Generator, samples: Array) -> Array:
        """Return envelopes (EXAMPLE_FRAMES, ENVELOPE_BAND_COUNT) for one example's `samples`."""
        return _build_regressors(samples) @ self._filter + self.sample_errors(rng, 0.8, 2.2)

    def sample_errors(self, rng: np.random.Generator, min_gain: float, max_gain: float) -> Array:
        """Return `EXAMPLE_FRAMES` consecutive residuals, times a uniformly distributed gain."""
        indices = rng.integers(len(self._residuals)) + np.arange(EXAMPLE_FRAMES)
        return self._residuals.take(indices, axis=0, mode="wrap") * rng.uniform(min_gain, max_gain)


def _build_regressors(samples: Array) -> Array:
    """Return each frame's envelopes with their context, and a constant."""
    envelopes = compute_envelopes(samples)
    padded = np.pad(envelopes, ((CONTEXT_FRAMES, CONTEXT_FRAMES), (0, 0)), "edge")
    windows = sliding_window_view(padded, 2 * CONTEXT_FRAMES + 1, axis=0)
    return np.column_stack([windows.reshape(len(envelopes), -1), np.ones(len(envelopes))])
