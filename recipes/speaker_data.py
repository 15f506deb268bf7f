"""Write the manifests that the graph `speaker_embedder` trains on.

    python recipes/speaker_data.py DATA_DIRECTORY OUTPUT_DIRECTORY

DATA_DIRECTORY is the output of `separator_data.py`. The manifests `speakers.csv`, `noise.csv` and
`music.csv` list parts of its `train` recordings.
"""

import argparse
import csv
from collections.abc import Iterable
from pathlib import Path

import av

MAX_SECONDS = {"speakers": 200, "noise": 10, "music": 10}
# Their files are not one speaker each: Picovoice has no labels, and the others repeat a speaker.
EXCLUDED_PREFIXES = ("picovoice", "slowed", "kenney")
# Every third speaker of LibriSpeech's dev-clean, in the order of their directory names, is held
# out. `benchmarks/diarization.py --dev` tunes on them.
HELD_OUT_NAMES = {f"dev-clean_{index}" for index in range(0, 40, 3)}


def write_manifest(path: Path, recordings: Iterable[Path]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "audio", "split", "start", "end"])
        for recording in recordings:
            with av.open(str(recording)) as container:
                whole_seconds = int((container.duration or 0) / av.time_base - 0.1)
            end = min(whole_seconds, MAX_SECONDS[path.stem])
            writer.writerow([recording.stem, recording.resolve(), "train", 0, end])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    speakers = [
        path
        for path in sorted(arguments.data_directory.glob("talkers/train/*.opus"))
        if not path.name.startswith(EXCLUDED_PREFIXES) and path.stem not in HELD_OUT_NAMES
    ]
    write_manifest(arguments.output_directory / "speakers.csv", speakers)
    for corpus in ("noise", "music"):
        recordings = sorted(arguments.data_directory.glob(f"{corpus}/train/*.opus"))
        write_manifest(arguments.output_directory / f"{corpus}.csv", recordings[::2])


if __name__ == "__main__":
    main()
