"""Audio and lip features on a common timeline, normalized for canonical correlation."""

from functools import cache

import numpy as np

from avflow import Array, Audio, LipCue, Stft

from ..common.filters import compute_moving_mean, stack_frames
from ..common.mouths import LIP_FRAME_RATE, compute_lip_frame_times, count_lip_frames

SAMPLE_RATE = 16000
SAMPLES_PER_FRAME = SAMPLE_RATE // LIP_FRAME_RATE
STFT = Stft(SAMPLES_PER_FRAME, SAMPLES_PER_FRAME // 2)
BAND_COUNT = 16
CEPSTRUM_SIZE = 7
CONTEXT_FRAMES = 2
MEAN_WINDOW_FRAMES = 25
LEVEL_WINDOW_FRAMES = 101
# An orthonormal DCT-II basis. SciPy's would add an import of 0.15 s to every `enhance`.
DCT_BASIS = np.cos(
    np.pi / BAND_COUNT * np.outer(np.arange(BAND_COUNT) + 0.5, np.arange(CEPSTRUM_SIZE))
)
DCT_BASIS /= np.linalg.norm(DCT_BASIS, axis=0)


@cache
def _build_mel_filters() -> Array:
    """Return triangular filters of shape (bins, BAND_COUNT)."""
    mels = np.log1p(np.fft.rfftfreq(SAMPLES_PER_FRAME, 1 / SAMPLE_RATE) / 700)
    centers, spacing = np.linspace(mels[2], mels[-30], BAND_COUNT + 2, retstep=True)
    distances = np.abs(mels[:, None] - centers[1:-1]) / spacing
    return np.maximum(1 - distances, 0).astype(np.float32)


def compute_band_powers(audio: Audio, frame_count: int) -> Array:
    """Return mel band powers (frame_count, BAND_COUNT) at `LIP_FRAME_RATE`."""
    sample_count = frame_count * SAMPLES_PER_FRAME
    samples = audio.resample(SAMPLE_RATE).samples[:sample_count]
    spectrum = STFT.forward(np.pad(samples, (0, sample_count - len(samples))))
    powers = np.square(np.abs(spectrum)) @ _build_mel_filters()
    # Odd STFT frames are centered on the video frames, and even ones on their boundaries.
    return powers[1::2] + (powers[:-1:2] + powers[2::2]) / 2


def compute_audio_features(powers: Array, mixture_powers: Array) -> Array:
    """Return a source's normalized, stacked cepstra (time, size).

    Args:
        powers: The source's band powers (time, BAND_COUNT).
        mixture_powers: Those of all sources. They set a floor that masks separation residue.
    """
    floor = 0.003 * compute_moving_mean(mixture_powers.astype(float), LEVEL_WINDOW_FRAMES)
    cepstra = np.log(powers + np.maximum(floor, 0) + 1e-20) @ DCT_BASIS
    return _normalize_and_stack(cepstra, np.ones(len(powers), bool), min_scale=0.3)


def align_lip_features(cue: LipCue, face_index: int, audio: Audio) -> tuple[Array, Array]:
    """Return one face's normalized, stacked features (time, size) and its movement (time,).

    Both cover the duration of `audio` at `LIP_FRAME_RATE`, and are 0 where the face is not visible.
    """
    times = compute_lip_frame_times(audio.start, count_lip_frames(audio.duration))
    indices = np.floor((times - cue.shape.start) * cue.shape.rate).astype(int)
    is_in_range = (indices >= 0) & (indices < len(cue.shape))
    features = cue.shape.values[:, face_index].take(indices, axis=0, mode="clip")
    is_visible = is_in_range & features.any(axis=1)
    movement = cue.movement.values[:, face_index].take(indices, mode="clip") * is_visible
    return _normalize_and_stack(features, is_visible) * is_visible[:, None], movement


def _normalize_and_stack(values: Array, is_valid: Array, min_scale: float = 0) -> Array:
    """Normalize `values` (time, size) by their local mean and deviation, and stack the frames.

    Without the mean subtraction, the correlation would learn only where the pauses are.
    """
    weights = is_valid[:, None].astype(float)

    def compute_local_mean(series: Array, window_frames: int) -> Array:
        valid_fraction = compute_moving_mean(weights, window_frames)
        return compute_moving_mean(series * weights, window_frames) / (valid_fraction + 1e-9)

    centered = (values - compute_local_mean(values, MEAN_WINDOW_FRAMES)) * weights
    squares = np.square(centered)
    global_deviation = np.sqrt(squares.sum(axis=0) / (weights.sum() + 1e-9))
    local_deviation = np.sqrt(np.maximum(compute_local_mean(squares, LEVEL_WINDOW_FRAMES), 0))
    scale = local_deviation + 0.3 * global_deviation + min_scale + 1e-9
    return stack_frames(np.tanh(centered / scale / 1.5), CONTEXT_FRAMES)
