"""A formant synthesizer with a vocabulary of a dozen words."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ..types.labels import Labels, Segment
from ..types.signals import Array, Seconds
from ..types.spectra import Stft

SAMPLE_RATE = 16000
STFT = Stft(256, 64)
UPPER_FORMANTS_HZ = (3500, 4500)
FRICATION_BANDWIDTH_HZ = 1100
# No word starts later than this before the end of a sentence.
MIN_REMAINING_DURATION: Seconds = 0.95


class Phone(NamedTuple):
    """A phone's acoustic targets, and its mouth shape. Gains and shapes are from 0 to 1."""

    duration: Seconds
    voicing_gain: float
    formants_hz: tuple[int, int, int]
    frication_gain: float
    frication_hz: int
    mouth_opening: float
    mouth_width: float
    teeth_visibility: float


PHONES = {
    "sil": Phone(0, 0, (500, 1500, 2500), 0, 3000, 0.06, 0.55, 0),
    "aa": Phone(0.19, 1, (730, 1090, 2440), 0, 3000, 1, 0.65, 0.2),
    "iy": Phone(0.18, 0.8, (280, 2250, 2950), 0, 3000, 0.45, 1, 0.5),
    "ao": Phone(0.19, 1, (570, 840, 2410), 0, 3000, 0.8, 0.25, 0),
    "uw": Phone(0.18, 0.8, (310, 900, 2250), 0, 3000, 0.3, 0, 0),
    "m": Phone(0.11, 0.25, (250, 1000, 2200), 0, 3000, 0, 0.35, 0),
    "n": Phone(0.11, 0.25, (250, 1600, 2600), 0, 3000, 0.35, 0.65, 0.1),
    "s": Phone(0.14, 0, (400, 1600, 2600), 0.2, 6000, 0.22, 0.9, 1),
    "sh": Phone(0.14, 0, (400, 1900, 2600), 0.3, 3200, 0.4, 0.2, 1),
    "f": Phone(0.12, 0, (400, 1100, 2300), 0.05, 5000, 0.12, 0.6, 1),
}
LEXICON_PATH = Path(__file__).with_name("lexicon.txt")
LEXICON = dict(line.split(maxsplit=1) for line in LEXICON_PATH.read_text("utf-8").splitlines())


def generate_sentence(rng: np.random.Generator, duration: Seconds) -> tuple[Labels, Labels]:
    """Return the word labels and the phone labels of random words between two silences."""
    time = rng.uniform(0.45, 0.6)
    words = [Segment("sil", 0, time)]
    phones = [Segment("sil", 0, time)]
    while time < duration - MIN_REMAINING_DURATION:
        word = str(rng.choice(list(LEXICON)))
        word_start = time
        for phone in LEXICON[word].split():
            phone_end = time + PHONES[phone].duration * rng.uniform(0.85, 1.15)
            phones.append(Segment(phone, time, phone_end))
            time = phone_end
        words.append(Segment(word, word_start, time))
    final_silence = Segment("sil", time, duration)
    return Labels([*words, final_silence]), Labels([*phones, final_silence])


def compute_trajectory(phones: Labels, times: Array, field_name: str, smoothing: Seconds) -> Array:
    """Return one field of `Phone` over time, with smooth transitions between phones.

    Args:
        phones: The phone labels.
        times: Evenly spaced times, in seconds. The result has one row for each.
        field_name: The field to read.
        smoothing: The standard deviation of the Gaussian filter.
    """
    targets = np.array([getattr(PHONES[name], field_name) for name in phones.at(times)], float)
    return gaussian_filter1d(targets, smoothing / (times[1] - times[0]), axis=0)


def synthesize_speech(rng: np.random.Generator, phones: Labels, f0_scale: float = 1.0) -> Array:
    """Return (time,) samples at `SAMPLE_RATE`, peaking at 0.5. F0 is about 125 Hz * `f0_scale`."""
    length = round(phones.end * SAMPLE_RATE)
    voiced_source = STFT.forward(_synthesize_harmonics(rng, length, f0_scale))
    noise_source = STFT.forward(rng.standard_normal(length))
    times = np.arange(len(voiced_source)) * STFT.hop / SAMPLE_RATE
    frequencies = np.fft.rfftfreq(STFT.size, 1 / SAMPLE_RATE)

    vocal_tract = np.ones(voiced_source.shape)
    formants = compute_trajectory(phones, times, "formants_hz", 0.015).T[:, :, None]
    for center in (*formants, *UPPER_FORMANTS_HZ):
        bandwidth = 80 + center / 25
        damping = 1j * frequencies * bandwidth / center**2
        vocal_tract /= np.abs(1 - (frequencies / center) ** 2 + damping)
    voicing_gain = compute_trajectory(phones, times, "voicing_gain", 0.008)[:, None]
    spectrum = 0.4 * voiced_source * vocal_tract * voicing_gain

    frication_hz = compute_trajectory(phones, times, "frication_hz", 0.002)[:, None]
    frication_gain = compute_trajectory(phones, times, "frication_gain", 0.008)[:, None]
    frication_filter = np.exp(-0.5 * ((frequencies - frication_hz) / FRICATION_BANDWIDTH_HZ) ** 2)
    spectrum += noise_source * (1.5 * frication_filter * frication_gain + 0.002)
    samples = STFT.inverse(spectrum, length)
    return 0.5 * samples / np.abs(samples).max()


def _synthesize_harmonics(rng: np.random.Generator, length: int, f0_scale: float) -> Array:
    """Return a band-limited harmonic source whose f0 declines and has a slow vibrato."""
    times = np.arange(length) / SAMPLE_RATE
    base_f0 = rng.uniform(115, 135)
    f0 = base_f0 * (1.1 - 0.08 * times + 0.04 * np.sin(7 * times + rng.random()))
    phase = 2 * np.pi * np.cumsum(f0_scale * f0) / SAMPLE_RATE
    harmonic_numbers = range(1, round(45 / f0_scale))
    return np.sum([np.cos(number * phase) / number for number in harmonic_numbers], axis=0)
