"""Prepare the sound classifier's training data: the mel band powers of clips of each class.

    python recipes/sound_data.py CORPORA_DIRECTORY SEPARATOR_DATA_DIRECTORY OUTPUT.npz

CORPORA_DIRECTORY holds `esc50` and `cc0_sounds`. SEPARATOR_DATA_DIRECTORY is the output of
`separator_data.py`.
"""

import argparse
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from scipy.signal import fftconvolve, iirpeak, lfilter

from avflow import Audio, open_audio
from avflow_plugins.post.sound_classifier import SAMPLE_RATE, compute_mel_powers

LAUGHTER_CLASS = 26
# Crying, sneezing, breathing and coughing are neither noise nor laughter. Bells may be music.
AMBIGUOUS_CLASSES = {20, 21, 23, 24, 46}
CC0_VOCAL_PATTERNS = (
    *(f"MMRetro*/Vocal/wav/{name}*.wav" for name in ("Attack", "Death", "Falling", "Laugh")),
    "warfork-cc0/sounds/players/*male/*death.ogg",
    "warfork-cc0/sounds/players/*male/pain*.ogg",
)
CLIP_LENGTH = 5 * SAMPLE_RATE

rng = np.random.default_rng(0)


def read_clips(paths: Iterable[Path], max_seconds: float) -> list[np.ndarray]:
    clips = (open_audio(path, 0, max_seconds).samples for path in sorted(paths))
    return [normalize_rms(np.trim_zeros(clip)) for clip in clips if clip.any()]


def list_open_esc50_clips(directory: Path) -> dict[Path, int]:
    """Return the class of each clip whose own license is CC0 or CC BY."""
    licenses = (directory / "LICENSE").read_text("utf-8")
    open_names = set(re.findall(r"^- \[(.*?)\.ogg\].*\[(?:CC0|CC-BY)\]$", licenses, re.MULTILINE))
    classes = {}
    for path in (directory / "audio").glob("*.wav"):
        name, _, class_index = path.stem.rpartition("-")
        if name in open_names:
            classes[path] = int(class_index)
    return classes


def normalize_rms(samples: np.ndarray) -> np.ndarray:
    return (samples / np.sqrt(np.mean(samples**2) + 1e-12)).astype(np.float32)


def choose_clip(clips: list[np.ndarray]) -> np.ndarray:
    return clips[rng.integers(len(clips))]


def change_speed(samples: np.ndarray, min_speed: float, max_speed: float) -> np.ndarray:
    sample_rate = 200 * round(rng.uniform(min_speed, max_speed) * SAMPLE_RATE / 200)
    return Audio(samples, sample_rate).resample(SAMPLE_RATE).samples


def add_reverberation(samples: np.ndarray, probability: float) -> np.ndarray:
    """Convolve with decaying noise, at a direct-to-reverberant ratio from -8 to 12 dB."""
    if rng.random() > probability:
        return samples
    length = int(rng.uniform(0.2, 1.2) * SAMPLE_RATE)
    response = rng.standard_normal(length) * np.geomspace(1, 1e-3, length)
    response *= 10 ** (rng.uniform(-12, 8) / 20) / np.linalg.norm(response)
    response[0] = 1
    return fftconvolve(samples, response.astype(np.float32))[: len(samples) + length // 3]


def mix_crowd(clips: list[np.ndarray], min_count: int, max_count: int) -> np.ndarray:
    crowd = np.zeros(CLIP_LENGTH, np.float32)
    for _ in range(rng.integers(min_count, max_count + 1)):
        clip = choose_clip(clips)
        clip = np.roll(clip, rng.integers(len(clip)))
        crowd += rng.uniform(0.6, 1) * np.resize(normalize_rms(clip), CLIP_LENGTH)
    return crowd


def synthesize_laugh(speech: np.ndarray) -> np.ndarray:
    """Repeat a vowel of `speech` 4 to 6 times a second, with aspiration and a falling pitch."""
    frame_powers = np.square(speech[: len(speech) // 800 * 800]).reshape(-1, 800).mean(axis=1)
    center = 800 * rng.choice(np.argsort(frame_powers)[-6:]) + 400
    vowel = normalize_rms(speech[max(0, center - 1400) : center + 1400])
    period = rng.uniform(0.16, 0.26) * SAMPLE_RATE
    speed, aspiration_gain = rng.uniform(1.1, 1.9), rng.uniform(0.05, 0.6)
    bursts = []
    for index in range(rng.integers(4, 13)):
        voiced = change_speed(vowel, 0.95 * speed, 1.05 * speed)
        length = max(len(voiced), int(period * rng.uniform(0.88, 1.12)))
        noise = fftconvolve(rng.standard_normal(length), np.diff(voiced[600:680]), "same")
        burst = aspiration_gain * normalize_rms(noise) * np.hanning(length)
        burst[-len(voiced) :] += voiced * np.hanning(len(voiced))
        bursts.append(burst * rng.uniform(0.6, 1) * 0.9**index)
        speed = max(0.9, speed * rng.uniform(0.92, 1.02))
    return np.concatenate(bursts).astype(np.float32)


def sample_contour(length: int, frequency_hz: float) -> np.ndarray:
    """Return a random curve of unit variance that changes `frequency_hz` times a second."""
    knots = rng.standard_normal(2 + int(frequency_hz * length / SAMPLE_RATE))
    return np.interp(np.linspace(0, len(knots) - 1, length), np.arange(len(knots)), knots)


def synthesize_shout() -> np.ndarray:
    """Return an open vowel whose high, unsteady f0 rises and falls, from a source-filter model."""
    length = int(rng.uniform(0.5, 2.2) * SAMPLE_RATE)
    progress = np.linspace(0, 1, length)
    arch = np.sin(np.pi * progress ** rng.uniform(0.4, 1)).clip(0) ** rng.uniform(0.15, 0.6)
    log_f0 = np.log(rng.choice([300, 420, 600, 950])) + rng.uniform(-0.2, 0.2)
    log_f0 += rng.uniform(0.15, 0.6) * (arch - 1) - rng.uniform(0, 0.25) * progress
    for frequency_hz, max_deviation in ((3, 0.05), (14, 0.02), (150, 0.05)):
        log_f0 += rng.uniform(0.2, 1) * max_deviation * sample_contour(length, frequency_hz)
    phase = 2 * np.pi * np.cumsum(np.exp(log_f0)) / SAMPLE_RATE
    harmonics = np.arange(1, SAMPLE_RATE / 2 / np.exp(log_f0.max()))
    source = harmonics ** -rng.uniform(0, 1) @ np.sin(np.outer(harmonics, phase))
    source *= 1 + rng.uniform(0, 0.6) * sample_contour(length, 120)
    source += rng.uniform(0.03, 0.6) * rng.standard_normal(length)
    vowel = np.zeros(length)
    for index, formant_hz in enumerate(
        np.array([850, 1450, 2800, 3800]) * rng.uniform(0.8, 1.25, 4)
    ):
        coefficients = iirpeak(formant_hz, rng.uniform(4, 10), SAMPLE_RATE)
        vowel += lfilter(*coefficients, source) * rng.uniform(0.3, 1) * 0.7**index
    return np.tanh(normalize_rms(vowel * arch) * rng.uniform(0.1, 1.5))


def generate_clips(corpora: Path, data: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name of a collection, and the samples of a clip."""
    speech = read_clips((data / "talkers/train").iterdir(), 10)
    for clip in speech:
        clip = change_speed(clip, 0.85, 1.45) if rng.random() < 0.4 else clip
        yield "speech", add_reverberation(clip, 0.4)
    # These speakers shout. Overdrive adds the harmonics of a strained voice.
    shouting_paths = [*data.glob("talkers/train/*emodb*"), *data.glob("talkers/train/*kenney*")]
    for clip in read_clips(shouting_paths, 40):
        for excerpt in np.array_split(clip, max(1, len(clip) // CLIP_LENGTH)):
            excerpt = np.tanh(change_speed(excerpt, 0.95, 1.6) * rng.uniform(0.1, 1))
            yield "speech", add_reverberation(excerpt, 0.5)
    for _ in range(250):
        yield "babble", add_reverberation(mix_crowd(speech, 4, 10), 0.5)

    esc50_classes = list_open_esc50_clips(corpora / "esc50")
    laughs = read_clips((x for x in esc50_classes if esc50_classes[x] == LAUGHTER_CLASS), 5)
    varied_laughs = [change_speed(clip, 0.72, 1.35) for clip in 14 * laughs]
    for clip in varied_laughs:
        yield "vocal", add_reverberation(clip, 0.4)
    for _ in range(120):
        yield "vocal", add_reverberation(mix_crowd(varied_laughs, 2, 16), 0.8)
    for _ in range(250):
        yield "vocal", add_reverberation(synthesize_laugh(choose_clip(speech)), 0.4)
    shout_paths = [path for x in CC0_VOCAL_PATTERNS for path in (corpora / "cc0_sounds").glob(x)]
    for clip in 6 * read_clips(shout_paths, 5):
        yield "vocal", add_reverberation(change_speed(clip, 0.8, 1.6), 0.5)

    excluded_classes = {LAUGHTER_CLASS, *AMBIGUOUS_CLASSES}
    for clip in read_clips(
        (x for x in esc50_classes if esc50_classes[x] not in excluded_classes), 5
    ):
        yield "noise", add_reverberation(clip, 0.15)
    # The `events` recordings are part of ESC-50, and include crying.
    noise_paths = [x for x in (data / "noise/train").iterdir() if not x.name.startswith("events")]
    for clip in read_clips(noise_paths, 12):
        yield "noise", clip
    for clip in read_clips((data / "music/train").iterdir(), 35):
        for excerpt in np.array_split(clip, 3):
            yield "music", add_reverberation(change_speed(excerpt, 0.8, 1.25), 0.2)
    for _ in range(400):
        yield "vocal", add_reverberation(synthesize_shout(), 0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora_directory", type=Path)
    parser.add_argument("separator_data_directory", type=Path)
    parser.add_argument("output_path", type=Path)
    arguments = parser.parse_args()
    clips = generate_clips(arguments.corpora_directory, arguments.separator_data_directory)
    powers = {
        f"{collection}_{index}": compute_mel_powers(samples.astype(np.float32))
        for index, (collection, samples) in enumerate(clips)
    }
    np.savez(arguments.output_path, **powers)


if __name__ == "__main__":
    main()
