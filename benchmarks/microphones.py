"""Score `separate` on two speakers who each have a microphone in one room.

Usage: python -m benchmarks.microphones CLIP_DIRECTORY ROOM_RESPONSE_DIRECTORY
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.signal import fftconvolve

import avflow
from avflow.media.mixing import write_float_wav
from avflow_plugins import metrics

SAMPLE_RATE = 16000
TURN_SECONDS = 6
BLEED_DB = -12
BLEED_DELAY_SAMPLES = 64
# The second speaker's start in seconds, and their microphone's gain in dB.
CONDITIONS = {"turns": (6, 0), "overlap": (3, 0), "low_gain": (6, -22)}


def create_scene(clips: list[Path], room: Path, condition: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each microphone's own speech and its whole signal, both of shape (2, time)."""
    second_start, gain_db = CONDITIONS[condition]
    sources = np.zeros((2, (second_start + TURN_SECONDS) * SAMPLE_RATE))
    for source, clip, start in zip(sources, clips, (0, second_start), strict=True):
        samples = avflow.open_audio(clip, 0, TURN_SECONDS).samples
        source[start * SAMPLE_RATE :][: len(samples)] = 0.05 * samples / samples.std()
    response = np.pad(avflow.open_audio(room).samples, (BLEED_DELAY_SAMPLES, 0))
    bleed = fftconvolve(sources, response[None], axes=1)[:, : sources.shape[1]]
    bleed *= 10 ** (BLEED_DB / 20) * (sources.std(axis=1) / bleed.std(axis=1))[:, None]
    gains = np.array([[1], [10 ** (gain_db / 20)]])
    return gains * sources, gains * (sources + bleed[::-1])


def main(clip_directory: str, room_directory: str) -> None:
    clips = sorted(Path(clip_directory).iterdir())
    rooms = sorted(Path(room_directory).iterdir())
    for condition in CONDITIONS:
        with TemporaryDirectory() as directory:
            scenes = {}
            for index in range(len(clips) // 2):
                path = Path(directory, f"{index}.wav")
                pair = clips[2 * index : 2 * index + 2]
                scenes[path] = create_scene(pair, rooms[index % len(rooms)], condition)
                write_float_wav(path, iter([scenes[path][1]]), SAMPLE_RATE, 2)
            scores = []
            for result in avflow.separate(scenes, Path(directory, "out"), jobs=1):
                for channel, (source, microphone) in enumerate(
                    zip(*scenes[result.file], strict=True)
                ):
                    reference = avflow.Audio(source, SAMPLE_RATE)
                    track = avflow.open_audio(result.output / f"person{channel + 1}.wav")
                    estimates = avflow.Audio(microphone, SAMPLE_RATE), track
                    scores.append([metrics.si_sdr(estimate, reference) for estimate in estimates])
        before_db, after_db = np.mean(scores, axis=0)
        worst_db = np.min(scores, axis=0)[1]
        print(f"{condition}: {before_db:.1f} dB to {after_db:.1f} dB, at least {worst_db:.1f} dB")


if __name__ == "__main__":
    main(*sys.argv[1:])
