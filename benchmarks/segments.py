"""Measure how evenly `enhance` treats music, vocal sounds and a voice-over.

Usage: python -m benchmarks.segments DATA VOCAL_SOUND_DIRECTORY
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.io import wavfile

import avflow

SAMPLE_RATE = 16000
SPEECH_SECONDS, MUSIC_SECONDS = 3, 6
# These settings turn the segment detector off.
DISABLED = {f"segments.with.{name}_threshold": 1 for name in ("music", "vocal", "speech")}
DISABLED["segments.with.min_background_duration"] = 1000


def read_clip(path: Path, start: float = 0, end: float | None = None) -> np.ndarray:
    samples = avflow.open_audio(path, start, end).samples
    return 0.03 * samples / samples.std()


def measure_gains_db(output: np.ndarray, reference: np.ndarray, seconds: float) -> np.ndarray:
    """Return the gain of `reference` in `output`, in each window in which it is audible."""
    length = int(seconds * SAMPLE_RATE)
    count = min(len(output), len(reference)) // length
    output, reference = (x[: count * length].reshape(count, length) for x in (output, reference))
    powers = np.square(reference).sum(axis=1)
    is_audible = powers > 0.1 * powers[powers > 0].mean()
    gains = np.abs((output * reference).sum(axis=1)[is_audible]) / powers[is_audible]
    return 20 * np.log10(gains + 1e-6)


def enhance_files(paths: list[Path], settings: dict[str, int]) -> list[np.ndarray]:
    with TemporaryDirectory() as directory:
        results = avflow.enhance(paths, directory, set=settings, jobs=1)
        return [avflow.open_audio(result.output).samples for result in results]


def measure_inserted_sounds(
    label: str, sounds: list[np.ndarray], clips: list[Path], directory: Path
) -> None:
    """Put each sound between two excerpts of speech, and print its gains."""
    paths, references = [], []
    for index, sound in enumerate(sounds):
        speech = read_clip(clips[index % len(clips)], 0, SPEECH_SECONDS)
        paths.append(directory / f"{index}.wav")
        wavfile.write(paths[-1], SAMPLE_RATE, np.concatenate([speech, sound, speech]))
        references.append(np.pad(sound, len(speech)))
    for name, settings in (("model alone", DISABLED), ("with segments", {})):
        outputs = enhance_files(paths, settings)
        gains = [measure_gains_db(*pair, 0.5) for pair in zip(outputs, references, strict=True)]
        kept_count = sum(gains_db.min() > -6 for gains_db in gains)
        removed_count = sum(gains_db.max() < -20 for gains_db in gains)
        print(f"{label}, {name}: of {len(gains)}, {kept_count} kept and {removed_count} removed")


def measure_voice_overs(
    level_db: int, narrators: list[Path], clips: list[Path], directory: Path
) -> None:
    paths, references = [], []
    for index, (clip, narrator) in enumerate(zip(clips, narrators, strict=False)):
        speech = read_clip(clip)
        references.append(np.resize(read_clip(narrator), len(speech)) * 10 ** (level_db / 20))
        wavfile.write(directory / "mixture.wav", SAMPLE_RATE, 0.5 * (speech + references[-1]))
        paths.append(directory / f"{index}.mkv")
        inputs = ("-fflags", "+genpts", "-i", clip, "-i", directory / "mixture.wav")
        streams = ("-map", "0:v", "-map", "1:a", "-c:v", "copy", "-c:a", "flac")
        subprocess.run(["ffmpeg", "-v", "error", "-y", *inputs, *streams, paths[-1]], check=True)
    outputs = enhance_files(paths, {})
    gains = [measure_gains_db(2 * y, x, 1) for y, x in zip(outputs, references, strict=True)]
    kept_count = sum(gains_db.min() > -6 for gains_db in gains)
    removed_count = sum(gains_db.max() < -6 for gains_db in gains)
    print(f"voice at {level_db} dB: of {len(gains)}, {kept_count} kept and {removed_count} removed")


def main(data_directory: Path, vocal_directory: Path) -> None:
    clips = sorted((data_directory / "footage/test").iterdir())
    narrators = sorted((data_directory / "talkers/test").iterdir())
    vocal_sounds = [read_clip(path) for path in sorted(vocal_directory.iterdir())]
    music = [
        read_clip(path, start, start + MUSIC_SECONDS)
        for path in sorted((data_directory / "music/test").iterdir())
        for start in range(0, 7 * MUSIC_SECONDS, MUSIC_SECONDS)
    ]
    with TemporaryDirectory() as directory:
        measure_inserted_sounds("vocal sounds", vocal_sounds, clips, Path(directory))
        measure_inserted_sounds("music", music, clips, Path(directory))
        for level_db in (12, 0):
            measure_voice_overs(level_db, narrators, clips, Path(directory))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
