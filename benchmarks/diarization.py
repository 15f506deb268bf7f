"""Score the turns of `separate` on simulated, audio-only conversations of LibriSpeech speakers.

Usage: python -m benchmarks.diarization LIBRISPEECH_SUBSET NOISE_DIRECTORY [OPTIONS]

It needs the `diarisation` extra.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from pyannote.core import Annotation, Segment, Timeline
from pyannote.database.util import load_rttm
from pyannote.metrics.diarization import DiarizationErrorRate

import avflow
from avflow.media.mixing import write_float_wav
from avflow_plugins.metrics.diarization import detect_speech

from .harness import AVFLOW, Harness

SAMPLE_RATE = 16000
SPEAKER_COUNTS = (2, 3, 4, 5)
TURN_COUNT = 15
MAX_TURN_SECONDS = 10
OVERLAP_FRACTION = 0.1
SNR_DB = 15
MAX_LEVEL_DEVIATION_DB = 3
ERROR_COMPONENTS = ["missed detection", "false alarm", "confusion"]


@dataclass(frozen=True)
class Turn:
    speaker: str
    audio: avflow.Audio
    speech: avflow.Labels
    """The reference: model-labelled from the level of the clean utterance."""


def sample_turns(rng: np.random.Generator, speaker_directories: list[Path]) -> list[Turn]:
    """Draw utterances from each speaker's directory. Everyone has one or more."""
    speaker_count = len(speaker_directories)
    speakers = list(rng.permutation(speaker_count))
    while len(speakers) < TURN_COUNT:
        speakers.append((speakers[-1] + rng.integers(1, speaker_count)) % speaker_count)
    unused_paths = [list(rng.permutation(sorted(d.rglob("*.flac")))) for d in speaker_directories]
    gains = 10 ** (rng.uniform(-1, 1, speaker_count) * MAX_LEVEL_DEVIATION_DB / 20)
    turns = []
    for speaker in speakers:
        audio = avflow.open_audio(unused_paths[speaker].pop())
        # A longer utterance is cut at a pause.
        segments = detect_speech(audio).segments
        kept = [segment for segment in segments if segment.end < MAX_TURN_SECONDS] or segments[:1]
        samples = audio.slice(0, kept[-1].end + 0.15).samples
        audio = avflow.Audio(0.04 * gains[speaker] * samples / samples.std(), SAMPLE_RATE)
        turns.append(Turn(speaker_directories[speaker].name, audio, avflow.Labels(kept)))
    return turns


def schedule_turns(rng: np.random.Generator, turns: list[Turn]) -> tuple[np.ndarray, Annotation]:
    """Return each turn's start in seconds, and the reference, with `OVERLAP_FRACTION` overlapped.

    A third of the turns follow a pause, and the others interrupt the previous one.
    """
    onsets = np.array([turn.speech.segments[0].start for turn in turns])
    durations = np.array([turn.speech.end for turn in turns]) - onsets
    is_pause = rng.permutation(len(turns) - 1) % 3 == 0
    pauses = rng.uniform(0.1, 1, len(is_pause))
    overlap_weights = rng.uniform(0.2, 1, len(is_pause))
    max_overlaps = np.minimum(durations[:-1], durations[1:]) / 2
    for scale in np.arange(0.5, 6, 0.05):
        gaps = np.where(is_pause, pauses, -np.minimum(scale * overlap_weights, max_overlaps))
        starts = onsets.max() + np.cumsum([0, *(durations[:-1] + gaps)]) - onsets
        reference = Annotation()
        for turn, start in zip(turns, starts, strict=True):
            for segment in turn.speech.shifted(start):
                reference[Segment(segment.start, segment.end), turn.speaker] = turn.speaker
        speech_seconds = reference.get_timeline().duration()
        if reference.get_overlap().duration() >= OVERLAP_FRACTION * speech_seconds:
            break
    return starts, reference


def create_conversation(
    seed: int, speaker_directories: list[Path], noise_paths: list[Path]
) -> tuple[np.ndarray, Annotation]:
    """Return the samples of a noisy conversation, and its reference."""
    rng = np.random.default_rng(seed)
    speaker_count = SPEAKER_COUNTS[seed % len(SPEAKER_COUNTS)]
    turns = sample_turns(rng, list(rng.choice(speaker_directories, speaker_count, replace=False)))
    starts, reference = schedule_turns(rng, turns)
    speech = np.zeros(round((starts[-1] + turns[-1].audio.duration + 0.5) * SAMPLE_RATE))
    for turn, start in zip(turns, starts, strict=True):
        speech[round(start * SAMPLE_RATE) :][: len(turn.audio)] += turn.audio.samples
    noise = np.resize(avflow.open_audio(rng.choice(noise_paths)).samples, len(speech))
    return speech + noise * speech.std() / noise.std() * 10 ** (-SNR_DB / 20), reference


def score_turns(reference: Annotation, turns: avflow.Labels) -> dict[str, float]:
    """Return the seconds of each kind of error, with no collar and including overlapped speech."""
    hypothesis = Annotation()
    for turn in turns:
        hypothesis[Segment(turn.start, turn.end), turn.label] = turn.label
    extent = Timeline([Segment(0, reference.get_timeline().extent().end + 1)])
    scores = DiarizationErrorRate(collar=0)(reference, hypothesis, uem=extent, detailed=True)
    return scores | {
        "speakers": len(reference.labels()),
        "is_count_right": len(hypothesis.labels()) == len(reference.labels()),
        "overlap": reference.get_overlap().duration() / reference.get_timeline().duration(),
    }


def count_utterances(directory: Path) -> int:
    return len(list(directory.glob("*.flac")))


def summarize_scores(scores: pd.DataFrame) -> pd.Series:
    """Return the rates, in percent, over all conversations of `scores`."""
    rates = scores[ERROR_COMPONENTS].sum() / scores["total"].sum()
    means = scores[["is_count_right", "overlap"]].mean()
    return 100 * pd.concat([pd.Series({"error": rates.sum()}), rates, means])


def measure_hour(speaker_directories: list[Path], noise_paths: list[Path], directory: Path) -> None:
    """Print the cost and the error of the command on an hour of the first five speakers."""
    buffers, reference, start = [], Annotation(), 0.0
    while start < 3600:
        seed = len(SPEAKER_COUNTS) * (len(buffers) + 1) - 1
        samples, part = create_conversation(seed, speaker_directories[:5], noise_paths)
        for segment, _, speaker in part.itertracks(yield_label=True):
            reference[Segment(start + segment.start, start + segment.end), speaker] = speaker
        buffers.append(samples[None].astype(np.float32))
        start += len(samples) / SAMPLE_RATE
    write_float_wav(directory / "hour.wav", iter(buffers), SAMPLE_RATE, 1)
    command = (*AVFLOW, "separate", "hour.wav", "-o", "out")
    result = Harness(directory, directory).run(*command, sample_memory=True)
    print(f"{result.cpu_seconds:.0f} s of CPU, {result.total_peak_megabytes:.0f} MB")
    hypothesis = load_rttm(directory / "out/hour/turns.rttm")["hour"]
    error = DiarizationErrorRate(collar=0)(reference, hypothesis, uem=Timeline([Segment(0, start)]))
    print(
        f"error {error:.1%}, seconds of each speaker: {[round(s) for _, s in hypothesis.chart()]}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subset_directory", type=Path)
    parser.add_argument("noise_directory", type=Path)
    parser.add_argument("--conversation-count", type=int, default=40)
    parser.add_argument("--dev", action="store_true", help="only dev-clean's held-out speakers")
    parser.add_argument("--one-chapter", action="store_true", help="each speaker's longest")
    parser.add_argument("--hour", action="store_true", help="one long recording, and its memory")
    parser.add_argument("--set", action="append", default=[], help="as for `avflow separate`")
    arguments = parser.parse_args()
    speaker_directories = sorted(filter(Path.is_dir, arguments.subset_directory.iterdir()))
    if arguments.dev:
        speaker_directories = speaker_directories[::3]
    if arguments.one_chapter:
        speaker_directories = [
            max(sorted(d.iterdir()), key=count_utterances) for d in speaker_directories
        ]
    noise_paths = sorted(arguments.noise_directory.iterdir())

    with TemporaryDirectory() as directory:
        if arguments.hour:
            measure_hour(speaker_directories, noise_paths, Path(directory))
            return
        references = {}
        for seed in range(arguments.conversation_count):
            path = Path(directory, f"{seed}.wav")
            samples, references[path] = create_conversation(seed, speaker_directories, noise_paths)
            write_float_wav(path, iter([samples[None]]), SAMPLE_RATE, 1)
        results = avflow.separate(references, Path(directory, "out"), set=arguments.set, jobs=1)
    scores = pd.DataFrame(score_turns(references[result.file], result.labels) for result in results)
    table = scores.groupby("speakers").apply(summarize_scores)
    table.loc["all"] = summarize_scores(scores)
    print(table.round(1).to_string())


if __name__ == "__main__":
    main()
