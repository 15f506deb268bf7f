"""The short-time Fourier transform."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .signals import Array, Audio


@dataclass(frozen=True)
class Stft:
    """An STFT with a square-root Hann window, and its exact inverse.

    Frame `i` is centered on sample `i * hop`.
    """

    size: int = 512
    """The window and FFT length in samples (`n_fft`): a multiple of `hop`, at least twice it."""
    hop: int = 128
    """The hop length in samples."""

    def __post_init__(self) -> None:
        if self.hop < 1 or self.size % self.hop or self.size < 2 * self.hop:
            raise ValueError(
                "size must be a multiple of hop and at least twice it, "
                f"got size={self.size} and hop={self.hop}"
            )

    @property
    def window(self) -> Array:
        return np.sin(np.pi * np.arange(self.size) / self.size).astype(np.float32)

    def forward(self, samples: Array) -> Array:
        """Return the complex spectrum (frames, size // 2 + 1) of `samples` (time,)."""
        half_size = self.size // 2
        padded = np.pad(samples, (half_size, half_size + -len(samples) % self.hop))
        frames = sliding_window_view(padded, self.size)[:: self.hop] * self.window
        # With its default norm, NumPy works in double precision and takes four times as long.
        spectrum = np.fft.rfft(frames, norm="forward")
        spectrum *= self.size
        return spectrum

    def inverse(self, spectrum: Array, length: int) -> Array:
        """Return the first `length` samples of the signal whose `forward` is `spectrum`."""
        frames = np.fft.irfft(spectrum, self.size) * self.window
        weights = np.broadcast_to(self.window**2, frames.shape)
        unpadded = slice(self.size // 2, self.size // 2 + length)
        return self._overlap_add(frames)[unpadded] / self._overlap_add(weights)[unpadded]

    def times(self, audio: Audio) -> Array:
        """Return the center of each frame of `audio`, in seconds."""
        frame_count = math.ceil(len(audio) / self.hop) + 1
        return audio.start + np.arange(frame_count) * self.hop / audio.rate

    def _overlap_add(self, frames: Array) -> Array:
        hops_per_frame = self.size // self.hop
        total = np.zeros((len(frames) + hops_per_frame - 1, self.hop), frames.dtype)
        for index in range(hops_per_frame):
            columns = slice(index * self.hop, (index + 1) * self.hop)
            total[index : index + len(frames)] += frames[:, columns]
        return total.ravel()
