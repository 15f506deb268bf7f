"""The audio-visual observations from which two sources are assigned to speakers."""

from dataclasses import dataclass

import numpy as np

from avflow import Array, LipCue, Voices

from ..common.filters import compute_moving_mean
from ..common.mouths import compute_lip_frame_times, count_lip_frames
from .correlation import OFFSETS, Correlation
from .features import (
    LEVEL_WINDOW_FRAMES,
    align_lip_features,
    compute_audio_features,
    compute_band_powers,
)
from .leakage import compute_leakage
from .pauses import compute_pause_log_ratios

# Across this range of relative power, a source goes from a pause to speech.
SPEECH_POWER_RANGE = (0.02, 0.25)
# Across this range of leakage, the weaker source's power gain falls from its maximum to 1.
BALANCE_LEAKAGE_RANGE = (0.08, 0.2)
MAX_BALANCE_GAIN = 6
BALANCE_WINDOW_FRAMES = 51


@dataclass(frozen=True, eq=False)
class Evidence:
    """Observations at `LIP_FRAME_RATE`. The faces include the low-confidence ones.

    Attributes:
        lips: (faces, 3, time, OFFSETS): the log-likelihood ratios that a face produces the first
            source, the second source, and their sum.
        seen: (faces, time): whether a face is visible.
        movement: (faces, time): the lip movement.
        loudness: (2, time): each source's power.
        swaps: (time,): the probability that the separator permutes its sources.
        copied: (time,): the leakage between the sources.
    """

    lips: Array
    seen: Array
    movement: Array
    loudness: Array
    swaps: Array
    copied: Array

    def compute_balanced_powers(self) -> Array:
        """Return `loudness`, with the weaker source raised where it is not leakage.

        A source that is uncorrelated with the other may be a speaker, although it is far quieter.
        """
        local_powers = compute_moving_mean(self.loudness.T.astype(float), BALANCE_WINDOW_FRAMES).T
        deficits = local_powers.max(axis=0) / (local_powers.clip(0) + 1e-30)
        max_gains = np.interp(self.copied, BALANCE_LEAKAGE_RANGE, (MAX_BALANCE_GAIN, 1))
        return self.loudness * deficits.clip(1, max_gains)

    def compute_speech_weights(self) -> Array:
        """Return each source's soft voice activity (2, time), from 0 in a pause to 1."""
        total_power = self.loudness.sum(axis=0, dtype=float)
        local_power = compute_moving_mean(total_power, LEVEL_WINDOW_FRAMES)
        # The global term keeps residual noise in a long pause from counting as speech.
        reference_power = local_power + 0.1 * total_power.mean() + 1e-20
        relative_powers = self.compute_balanced_powers() / reference_power
        return np.interp(relative_powers, SPEECH_POWER_RANGE, (0, 1))

    def compute_role_weights(self) -> Array:
        """Return the soft voice activity (3, time) of both sources, and of their sum."""
        weights = self.compute_speech_weights()
        return np.array([*weights, weights.max(axis=0)])


def compute_evidence(voices: Voices, cue: LipCue, correlation: Correlation) -> Evidence:
    """Score every face in `cue` against both sources in `voices`, and against their sum."""
    sources = (voices.first, voices.second)
    frame_count = count_lip_frames(voices.first.duration)
    band_powers = [compute_band_powers(audio, frame_count) for audio in (*sources, voices.speech)]
    mixture_bands = band_powers[0] + band_powers[1]
    mixture_power = mixture_bands.sum(axis=1)
    audio_features = [compute_audio_features(bands, mixture_bands) for bands in band_powers]
    powers = [bands.sum(axis=1) for bands in band_powers]

    face_count = cue.movement.values.shape[1]
    log_ratios = np.zeros((face_count, 3, frame_count, len(OFFSETS)), np.float32)
    is_visible = np.zeros((face_count, frame_count), bool)
    movements = []
    for face_index in range(face_count):
        lip_features, movement = align_lip_features(cue, face_index, voices.first)
        movements.append(movement)
        is_visible[face_index] = lip_features.any(axis=1)
        for source_index, power in enumerate(powers):
            cca_ratios = correlation.compute_log_ratios(lip_features, audio_features[source_index])
            pause_ratios = compute_pause_log_ratios(
                movement, is_visible[face_index], power, mixture_power
            )
            log_ratios[face_index, source_index] = cca_ratios + pause_ratios

    return Evidence(
        lips=log_ratios,
        seen=is_visible,
        movement=np.array(movements).reshape(face_count, frame_count),
        loudness=np.array(powers[:2]),
        swaps=voices.swaps.at(compute_lip_frame_times(voices.first.start, frame_count)),
        copied=compute_leakage(voices, frame_count),
    )
