"""Training examples for the voice network: one or two speakers, in noise, music and rooms."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from avflow import Array

from . import music, noises, rooms
from .noises import normalize_rms
from .spectra import SAMPLE_RATE, STFT

EXAMPLE_LENGTH = 4 * SAMPLE_RATE
# Excerpt lengths with a fast FFT. Resampling these changes the pitch by up to 20%.
SPEECH_LENGTHS = (54000, 57600, 60000, 61440, 64000, 64000, 67500, 69120, 72000, 76800)
NOISE_LENGTHS = (36000, 45000, 54000, 60000, 64000, 72000, 81000, 96000, 115200)
# Without `talkers`, the interferer is the target speaker at a very different pitch.
PITCH_SHIFTED_LENGTHS = (43200, 48000, 81000, 96000, 108000)
SHOUT_LENGTHS = (86400, 96000, 115200, 128000, 150000)
BACKGROUND_PROBABILITIES = {"ambient": 0.25, "events": 0.14, "music": 0.2, "babble": 0.16}
BACKGROUND_PROBABILITIES |= {"synthetic": 0.08, "white": 0.04, "echo": 0.13}
# Synthesizing a room or a piece of music is slower than mixing it, so each is cached.
ROOM_COUNT, MUSIC_COUNT = 400, 500


@dataclass
class SceneMixer:
    """The lists hold 16 kHz recordings. All but `speech` may be empty."""

    target_probability: float
    """The probability that the first speaker comes from `speech`, and not from `talkers`."""
    speech: list[Array]
    talkers: list[Array]
    noise: list[Array]
    events: list[Array]
    music: list[Array]

    def sample_noisy_speech(self, rng: np.random.Generator) -> list[Array]:
        """Return a mixture, and the speech of its one or two speakers."""
        has_interferer = rng.random() < 0.22
        speech = self._sample_first_speaker(rng)
        if rng.random() < 0.15:
            speech = self._insert_shout(rng, speech)
        if rng.random() < 0.3:
            speech = _sustain_vowel(rng, speech)
        if rng.random() < 0.2:
            # Faint reverberation stays in the target, since removing it distorts speech.
            speech = speech + normalize_rms(
                _sample_reverberation(rng, speech)
            ) * _attenuation_to_gain(rng.uniform(12, 24))
        if has_interferer:
            speech = np.add(
                *_apply_turn_taking(
                    rng,
                    speech,
                    self._sample_second_speaker(rng) * _attenuation_to_gain(rng.uniform(0, 14)),
                )
            )
        elif rng.random() < 0.25:
            speech = speech * _build_gate(rng.uniform(0, 0.35), rng.uniform(0.65, 1))
        background = np.zeros(EXAMPLE_LENGTH, np.float32)
        if rng.random() < (0.6 if has_interferer else 0.92):
            snr_db = (
                rng.uniform(5, 25) if has_interferer or rng.random() < 0.4 else rng.uniform(-4, 10)
            )
            background = self._sample_background(rng, speech, snr_db)
            if rng.random() < 0.2:
                background += self._sample_background(rng, speech, snr_db + rng.uniform(3, 18))
            if rng.random() < 0.015:
                speech = 0 * speech
        return _maybe_limit_bandwidth(rng, [speech + background, speech])

    def sample_two_speakers(self, rng: np.random.Generator, *, even: bool = False) -> list[Array]:
        """Return a mixture with little noise, and its two sources. The second may be silent.

        even: both speakers are equally loud throughout, so one source is never the optimum.
        """
        first, second = self._sample_first_speaker(rng), self._sample_second_speaker(rng)
        if not even:
            attenuation_db = rng.uniform(-3, 4) if rng.random() < 0.65 else rng.uniform(4, 14)
            first, second = _apply_turn_taking(
                rng, first, second * _attenuation_to_gain(attenuation_db) * (rng.random() > 0.08)
            )
        background = np.zeros(EXAMPLE_LENGTH, np.float32)
        if rng.random() < 0.3:
            background = self._sample_background(rng, first + second, rng.uniform(12, 30))
        return _maybe_limit_bandwidth(rng, [first + second + background, first, second])

    def _insert_shout(self, rng: np.random.Generator, speech: Array) -> Array:
        """Replace a segment with loud, high-pitched speech, which read speech lacks."""
        shout = self._sample_speech(
            rng, self.talkers or self.speech, SHOUT_LENGTHS
        ) * _attenuation_to_gain(rng.uniform(-9, 3))
        start = rng.uniform(-0.3, 0.8)
        gate = _build_gate(start, start + rng.uniform(0.2, 1))
        return normalize_rms(speech * (1 - gate) + shout * gate)

    def _sample_first_speaker(self, rng: np.random.Generator) -> Array:
        is_target = not self.talkers or rng.random() < self.target_probability
        return self._sample_speech(rng, self.speech if is_target else self.talkers, SPEECH_LENGTHS)

    def _sample_second_speaker(self, rng: np.random.Generator) -> Array:
        return self._sample_speech(
            rng,
            self.talkers or self.speech,
            SPEECH_LENGTHS if self.talkers else PITCH_SHIFTED_LENGTHS,
        )

    def _sample_speech(
        self, rng: np.random.Generator, signals: list[Array], lengths: tuple[int, ...]
    ) -> Array:
        speech = _sample_resampled_excerpt(rng, signals, lengths, 3.5)
        if rng.random() < 0.25:
            speech = rooms.convolve(speech, rooms.sample_early_response(rng))
        return normalize_rms(speech) * np.exp(
            0.15 * noises.sample_random_curve(rng, EXAMPLE_LENGTH, 4)
        )

    def _sample_background(self, rng: np.random.Generator, speech: Array, snr_db: float) -> Array:
        kind = str(
            rng.choice(list(BACKGROUND_PROBABILITIES), p=list(BACKGROUND_PROBABILITIES.values()))
        )
        if kind == "echo":
            return _sample_reverberation(rng, speech) * _attenuation_to_gain(
                np.clip(snr_db, rng.uniform(0, 4), rng.uniform(4, 8))
            )
        if kind == "babble":
            speakers = self.talkers or self.speech
            excerpts = [
                normalize_rms(noises.sample_excerpt(rng, speakers, EXAMPLE_LENGTH))
                for _ in range(rng.integers(5, 10))
            ]
            signal = noises.apply_random_eq(rng, np.sum(excerpts, axis=0), 2)
            snr_db = max(snr_db, rng.uniform(-1, 5))
        elif kind == "music":
            is_recorded = self.music and rng.random() < 0.4
            tracks = (
                self.music
                if is_recorded
                else [_get_synthetic_music(int(rng.integers(MUSIC_COUNT)))]
            )
            signal = _sample_resampled_excerpt(rng, tracks, NOISE_LENGTHS, 4)
        elif recordings := {"ambient": self.noise, "events": self.events}.get(kind):
            signal = _sample_resampled_excerpt(rng, recordings, NOISE_LENGTHS, 6)
        elif kind == "white":
            signal = rng.standard_normal(EXAMPLE_LENGTH, np.float32)
        else:
            signal = noises.synthesize_noise(rng, EXAMPLE_LENGTH)
        if kind in ("babble", "music", "events") and rng.random() < 0.3:
            signal = signal + _sample_reverberation(rng, signal) * np.float32(rng.uniform(0.2, 1))
        return normalize_rms(signal) * _attenuation_to_gain(snr_db)


@cache
def _get_room_response(seed: int) -> Array:
    return rooms.sample_late_response(np.random.default_rng(seed))


@cache
def _get_synthetic_music(seed: int) -> Array:
    return music.synthesize_music(np.random.default_rng(seed), 8 * SAMPLE_RATE)


def _sample_reverberation(rng: np.random.Generator, signal: Array) -> Array:
    return rooms.convolve(signal, _get_room_response(int(rng.integers(ROOM_COUNT))))


def _sample_resampled_excerpt(
    rng: np.random.Generator, signals: list[Array], lengths: tuple[int, ...], deviation_db: float
) -> Array:
    """Return an excerpt at a random speed, through a random equalizer."""
    return noises.apply_random_eq(
        rng,
        noises.sample_excerpt(rng, signals, int(rng.choice(lengths))),
        deviation_db,
        EXAMPLE_LENGTH,
    )


def _sustain_vowel(rng: np.random.Generator, speech: Array) -> Array:
    """Sustain one vowel, as in "um". Untrained, the network removes that as music."""
    frames = speech[: EXAMPLE_LENGTH // 640 * 640].reshape(-1, 640)
    frame_index = rng.choice(np.argsort(frames[:-20].std(axis=1))[-15:])
    frame, length = frames[frame_index], int(rng.uniform(0.15, 0.7) * SAMPLE_RATE)
    autocorrelation = np.correlate(frame, frame, "full")[639:]
    period = 40 + int(autocorrelation[40:240].argmax())
    if autocorrelation[period] <= 0.5 * autocorrelation[0]:
        return speech
    # Cross-fading two periods gives a cycle that loops without a discontinuity.
    fade = np.arange(period) / period
    cycle = fade * frame[:period] + (1 - fade) * frame[period : 2 * period]
    speed = 1 + rng.uniform(0.003, 0.02) * noises.sample_random_curve(rng, length, 6)
    speed += rng.uniform(-0.06, 0.02) * np.arange(length) / length
    vowel = np.interp(np.cumsum(speed), np.arange(period), cycle, period=period)
    vowel *= np.exp(0.1 * noises.sample_random_curve(rng, length, 6))
    vowel = vowel[: np.searchsorted(np.cumsum(speed), speed.sum() // period * period)]
    return np.insert(speech, 640 * frame_index + period, vowel.astype(np.float32))[:EXAMPLE_LENGTH]


def _apply_turn_taking(
    rng: np.random.Generator, first: Array, second: Array
) -> tuple[Array, Array]:
    """Mostly both speak throughout. Otherwise one follows the other, or speaks briefly."""
    pattern, center = rng.random(), rng.uniform(0.15, 0.85)
    if pattern < 0.1:
        overlap = rng.uniform(-0.05, 0.15)
        return first * _build_gate(0, center + overlap), second * _build_gate(center - overlap, 1)
    if pattern < 0.3:
        half_duration = rng.uniform(0.08, 0.35)
        return first, second * _build_gate(
            center - half_duration, center + half_duration
        ) * _attenuation_to_gain(rng.uniform(-5, 0))
    if pattern < 0.45:
        # One speaker starts alone, as enrollment audio does in the second pass.
        return first, second * _build_gate(rng.uniform(0.25, 0.45), 1)
    return first, second


def _maybe_limit_bandwidth(rng: np.random.Generator, signals: list[Array]) -> list[Array]:
    return noises.limit_bandwidth(rng, signals) if rng.random() < 0.07 else signals


def compute_batch_spectra(examples: list[list[Array]]) -> list[Array]:
    """Return an (examples, frames, bins) array for each signal of the examples."""
    return [np.array([STFT.forward(x) for x in part]) for part in zip(*examples, strict=True)]


def _build_gate(start: float, end: float) -> Array:
    """Return 1 between two fractions of an example's length, with fades of 20 ms outside them."""
    positions = np.linspace(0, 1, EXAMPLE_LENGTH, dtype=np.float32)
    return np.clip(
        1 + 200 * np.minimum(positions - np.float32(start), np.float32(end) - positions), 0, 1
    )


def _attenuation_to_gain(attenuation_db: float) -> np.float32:
    return np.float32(10 ** (-attenuation_db / 20))
