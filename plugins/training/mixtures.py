"""A dataset that mixes clean speech with noise or another speaker as it is read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from avflow import Array, Audio, Many, Seconds, Video

from ..common.mixing import mix_at_snr, sample_excerpt

MOUTH_FRAME_RATE = 25


@dataclass(frozen=True)
class MixtureOptions:
    """The SNR is uniform over the range `snr_db`, and is measured over the whole utterance."""

    sample_rate: int
    segment_seconds: Seconds
    snr_db: tuple[float, float]


class MixtureDataset:
    """One segment of each utterance, as `(mixture, target)` or `(mixture, mouth, target)`.

    Args:
        speech: The targets.
        mouths: The mouth crops. Utterances that lack one are left out.
        maskers: Collections that are equally likely to supply a mixture's interference. If there
            are none, it is white noise.
        rng: Determines every example, in whatever order they are read.
    """

    def __init__(
        self,
        speech: Many[Audio],
        mouths: Many[Video] | None,
        maskers: Sequence[Sequence[Audio]],
        options: MixtureOptions,
        rng: np.random.Generator,
    ) -> None:
        if mouths is not None:
            _, speech_indices, mouth_indices = np.intersect1d(
                speech.column("id"), mouths.column("id"), return_indices=True
            )
            speech = speech.take(speech_indices.tolist())
            mouths = mouths.take(mouth_indices.tolist())
        self._speech = speech
        self._mouths = mouths
        self._maskers = maskers
        self._options = options
        self._seed = int(rng.integers(2**63))

    def __len__(self) -> int:
        return len(self._speech)

    def __getitem__(self, index: int) -> tuple[Array, ...]:
        options = self._options
        rng = np.random.default_rng([self._seed, index])
        speech = self._speech[index].resample(options.sample_rate)
        length = round(options.segment_seconds * options.sample_rate)
        offset = int(rng.integers(max(0, len(speech) - length) + 1))
        noisy = mix_at_snr(speech, self._sample_masker(speech, rng), rng.uniform(*options.snr_db))
        mixture = _extract_segment(noisy.samples, offset, length)
        target = _extract_segment(speech.samples, offset, length)
        if self._mouths is None:
            return mixture, target
        segment = Audio(target, speech.rate, speech.start + offset / speech.rate)
        return mixture, align_mouth_frames(self._mouths[index], segment), target

    def _sample_masker(self, speech: Audio, rng: np.random.Generator) -> Array:
        if not self._maskers:
            return rng.standard_normal(len(speech))
        recordings = self._maskers[int(rng.integers(len(self._maskers)))]
        return sample_excerpt(recordings[int(rng.integers(len(recordings)))], speech, rng)


def _extract_segment(samples: Array, offset: int, length: int) -> Array:
    segment = samples[offset : offset + length]
    return np.pad(segment, (0, length - len(segment)))


def align_mouth_frames(mouth: Video, audio: Audio) -> Array:
    """Return float32 (time, height, width) from 0 to 1, at 25 frames a second over `audio`."""
    frame_count = max(1, round(audio.duration * MOUTH_FRAME_RATE))
    times = audio.start + (np.arange(frame_count) + 0.5) / MOUTH_FRAME_RATE
    indices = np.floor((times - mouth.start) * mouth.rate).astype(int)
    return np.asarray(mouth.frames)[indices.clip(0, len(mouth) - 1)] / np.float32(255)
