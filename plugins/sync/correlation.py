"""Canonical correlation analysis (CCA) between lip features and audio features."""

from dataclasses import dataclass

import numpy as np

from avflow import Array

from ..common.mouths import LIP_FRAME_RATE

# The candidate delays of the audio, in frames: up to 400 ms early or late.
OFFSETS = np.arange(-10, 11)
COMPONENT_COUNT = 4
RIDGE = 0.3
ALIGNMENT_ITERATIONS = 3
# A clip shows one face, so its weight grows only with the square root of its length beyond this.
FULL_WEIGHT_FRAMES = 300
# When training continues from a model, that model weighs as much as this many new frames.
INITIAL_MODEL_FRAMES = 60 * LIP_FRAME_RATE
# The canonical correlations of an unseen face, as a fraction of the training faces'.
GENERALIZATION_FACTOR = 0.6


def shift_frames(values: Array, offset_frames: int) -> Array:
    """Return an array whose row `t` is `values[t + offset_frames]`, or 0 if out of range."""
    padding = abs(offset_frames)
    padded = np.pad(values, ((padding, padding), (0, 0)))
    return padded[padding + offset_frames :][: len(values)]


@dataclass(frozen=True)
class Correlation:
    """A regularized CCA model.

    Attributes:
        mouth: The projection of the lip features (lip size, components).
        sound: The projection of the audio features (audio size, components).
        strengths: The canonical correlations (components,).
        moments: The second moments of the concatenated features, from which training continues.
    """

    mouth: Array
    sound: Array
    strengths: Array
    moments: Array

    @classmethod
    def from_moments(cls, moments: Array, lip_size: int) -> Correlation:
        """Solve the CCA. The first `lip_size` rows and columns of `moments` are the lips'."""
        lip_moments = moments[:lip_size, :lip_size]
        audio_moments = moments[lip_size:, lip_size:]
        cross_moments = moments[:lip_size, lip_size:]
        lip_whitening = _compute_whitening(lip_moments)
        audio_whitening = _compute_whitening(audio_moments)
        u, _, vt = np.linalg.svd(lip_whitening @ cross_moments @ audio_whitening.T)
        lip_projection = _normalize_variance(lip_whitening.T @ u[:, :COMPONENT_COUNT], lip_moments)
        audio_projection = _normalize_variance(
            audio_whitening.T @ vt[:COMPONENT_COUNT].T, audio_moments
        )
        correlations = np.diag(lip_projection.T @ cross_moments @ audio_projection).copy()
        return cls(lip_projection, audio_projection, correlations, moments)

    @classmethod
    def fit(
        cls, clips: list[tuple[Array, Array]], initial_model: Correlation | None
    ) -> Correlation:
        """Alternate between estimating each clip's offset and solving the CCA.

        Args:
            clips: Each clip's lip features and audio features, both (time, size).
            initial_model: A model to adapt, or None to train from scratch.
        """
        lip_size = clips[0][0].shape[1]
        offsets = np.zeros(len(clips), int)
        model = initial_model
        for _ in range(ALIGNMENT_ITERATIONS):
            if model:
                offsets = np.array([model.estimate_offset(*clip) for clip in clips])
                if not initial_model:
                    # The offsets are only relative, so assume that the median clip is in sync.
                    offsets -= int(np.median(offsets))
            moments, frame_weight = _compute_moments(clips, offsets.tolist())
            if initial_model:
                new_fraction = frame_weight / (frame_weight + INITIAL_MODEL_FRAMES)
                moments = new_fraction * moments + (1 - new_fraction) * initial_model.moments
            model = cls.from_moments(moments, lip_size)
        assert model is not None
        return model

    def estimate_offset(self, lip_features: Array, audio_features: Array) -> int:
        """Return the most likely delay of the audio, in frames."""
        scores = self.compute_log_ratios(lip_features, audio_features).sum(axis=0)
        return int(OFFSETS[scores.argmax()])

    def compute_log_ratios(self, lip_features: Array, audio_features: Array) -> Array:
        """Return the log-likelihood ratios (time, OFFSETS) that the lips produce the audio.

        The alternative is independence. The ratio is 0 where the face is not visible.
        """
        x = lip_features @ self.mouth
        projected_audio = audio_features @ self.sound
        r = GENERALIZATION_FACTOR * self.strengths
        is_visible = lip_features.any(axis=1)
        log_ratios = []
        for offset in OFFSETS.tolist():
            y = shift_frames(projected_audio, offset)
            # Twice the log ratio of standard bivariate normals with correlations r and 0.
            terms = (2 * r * x * y - r**2 * (x**2 + y**2)) / (1 - r**2) - np.log(1 - r**2)
            log_ratios.append(is_visible * terms.sum(axis=1) / 2)
        return np.stack(log_ratios, axis=1)


def _compute_whitening(moments: Array) -> Array:
    ridge = RIDGE * moments.diagonal().mean() + 1e-9
    return np.linalg.inv(np.linalg.cholesky(moments + ridge * np.eye(len(moments))))


def _normalize_variance(projection: Array, moments: Array) -> Array:
    return projection / np.sqrt(np.diag(projection.T @ moments @ projection) + 1e-12)


def _compute_moments(clips: list[tuple[Array, Array]], offsets: list[int]) -> tuple[Array, float]:
    """Return the weighted second moments of the visible frames, and the total frame weight."""
    weighted_sum = np.zeros((1, 1))
    total_weight = 0.0
    for (lip_features, audio_features), offset in zip(clips, offsets, strict=True):
        frames = np.hstack([lip_features, shift_frames(audio_features, offset)])
        frames = frames[lip_features.any(axis=1)]
        weight = min(1, FULL_WEIGHT_FRAMES / len(frames)) ** 0.5
        weighted_sum = weighted_sum + weight * frames.T @ frames
        total_weight += weight * len(frames)
    return weighted_sum / total_weight, total_weight
