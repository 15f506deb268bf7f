"""The quality of the `enhance` command's output files, beside DeepFilterNet3's.

A cell is wide-band PESQ / SI-SDR in dB, each with half of its 95% confidence interval.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.io import wavfile

import avflow
from avflow import Audio, Many
from avflow_plugins import metrics, mix

from .harness import AVFLOW, Harness, Rows

COLUMNS = ("Test", "Files", "Unprocessed", "DeepFilterNet3", "`enhance`")
# Each condition's label, and what is added in turn: a corpus, a recording count and a ratio in dB.
FOOTAGE_CONDITIONS = {
    "Clean": [],
    "Noise, 15 dB": [("noise", 1, 15)],
    "Noise, 5 dB": [("noise", 1, 5)],
    "Music, 10 dB": [("music", 1, 10)],
    "Reverberation, 5 dB": [("rooms", 1, 5)],
    "Babble, 5 dB": [("talkers", 6, 5)],
    "Talker, 10 dB": [("talkers", 1, 10)],
    "Talker, 0 dB": [("talkers", 1, 0)],
}
SHORT_CLIP_CONDITION = [("talkers", 1, 0), ("noise", 1, 0)]
SHORT_CLIP_SECONDS = 2
LIBRISPEECH_PAIR_COUNT, LIBRISPEECH_SECONDS = 100, 8

type Additions = Sequence[tuple[str, int, float]]


def format_mean(values: Sequence[float], digit_count: int) -> str:
    half_interval = 1.96 * np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{np.mean(values):.{digit_count}f} ± {half_interval:.{digit_count}f}"


def score_files(paths: Sequence[Path], references: Sequence[Audio]) -> str:
    pairs = [
        (avflow.open_audio(path, 0, reference.duration), reference)
        for path, reference in zip(paths, references, strict=True)
    ]
    pesq_scores = [metrics.pesq(*pair) for pair in pairs]
    pesq_scores = [score for score in pesq_scores if score is not None]
    si_sdr_scores = [metrics.si_sdr(*pair) for pair in pairs]
    return f"{format_mean(pesq_scores, 2)} / {format_mean(si_sdr_scores, 1)}"


def compare_systems(
    harness: Harness, label: str, inputs: Sequence[Path], references: Sequence[Audio]
) -> tuple[str, ...]:
    peer_directory, output_directory = (
        harness.reset_directory("peer_output"),
        harness.reset_directory("enhanced"),
    )
    harness.run_peer("deepfilternet_files", peer_directory, *inputs)
    harness.run(*AVFLOW, "enhance", *inputs, "-o", output_directory)
    peer_outputs = [peer_directory / f"{path.stem}.wav" for path in inputs]
    outputs = [output_directory / path.name for path in inputs]
    cells = [score_files(paths, references) for paths in (inputs, peer_outputs, outputs)]
    return label, str(len(inputs)), *cells


def add_interference(
    harness: Harness, speech: Audio, additions: Additions, seed: int
) -> np.ndarray:
    rng, mixture = np.random.default_rng(seed), speech.samples
    for corpus, count, snr_db in additions:
        paths = sorted(
            path for path in (harness.data_directory / corpus / "test").rglob("*") if path.is_file()
        )
        others = Many.of([avflow.open_audio(path) for path in paths])
        if corpus == "rooms":
            mixed = mix.echo(speech, others, snr_db=snr_db, rng=rng)
        else:
            mixed = mix.recordings(speech, others, snr_db=snr_db, rng=rng, count=count)
        mixture = mixture + mixed.samples - speech.samples
    return mixture


def write_noisy_videos(
    harness: Harness, additions: Additions, max_seconds: float | None = None
) -> tuple[list[Path], list[Audio]]:
    """Return the test videos with their audio replaced by a mixture, and their clean audio."""
    directory, paths, references = harness.reset_directory("noisy"), [], []
    for index, video in enumerate(sorted((harness.data_directory / "footage" / "test").iterdir())):
        speech = avflow.open_audio(video, 0, max_seconds)
        mixture = add_interference(harness, speech, additions, seed=index)
        gain = 0.7 / np.abs(mixture).max()
        wavfile.write(directory / "mixture.wav", speech.rate, (gain * mixture).astype(np.float32))
        paths.append(directory / f"{video.stem}.mkv")
        references.append(speech)
        inputs = ("-fflags", "+genpts", "-i", video, "-i", directory / "mixture.wav")
        streams = ("-map", "0:v", "-map", "1:a", "-c:v", "copy", "-c:a", "flac")
        harness.run("ffmpeg", "-v", "error", *inputs, *streams, "-t", speech.duration, paths[-1])
    return paths, references


def measure_footage(harness: Harness) -> Rows:
    for label, additions in FOOTAGE_CONDITIONS.items():
        yield compare_systems(harness, label, *write_noisy_videos(harness, additions))


def measure_short_clips(harness: Harness) -> Rows:
    videos = write_noisy_videos(harness, SHORT_CLIP_CONDITION, SHORT_CLIP_SECONDS)
    yield compare_systems(harness, "2 s clips, a talker and noise at 0 dB each", *videos)


def measure_voicebank(harness: Harness) -> Rows:
    directory = harness.data_directory / "voicebank"
    inputs = sorted((directory / "noisy_testset_wav").glob("*.wav"))[::5]
    references = [avflow.open_audio(directory / "clean_testset_wav" / x.name) for x in inputs]
    yield compare_systems(harness, "VoiceBank+DEMAND, every fifth pair", inputs, references)


def measure_speaker_pairs(harness: Harness) -> Rows:
    """The networks alone, since `enhance` needs a face to choose a speaker. SI-SDR only."""
    speakers = sorted((harness.data_directory / "librispeech" / "test-clean").iterdir())
    fitted = avflow.load_model(avflow.GENERAL_MODEL).fitted
    denoiser, splitter = fitted["denoiser"][()], fitted["splitter"][()]
    rng, unprocessed_scores, scores = np.random.default_rng(0), [], []
    for _ in range(LIBRISPEECH_PAIR_COUNT):
        pair = rng.choice(speakers, 2, replace=False)
        paths = [rng.choice(sorted(speaker.rglob("*.flac"))) for speaker in pair]
        utterances = [avflow.open_audio(path, 0, LIBRISPEECH_SECONDS) for path in paths]
        duration = min(utterance.duration for utterance in utterances)
        target, interferer = (utterance.slice(0, duration) for utterance in utterances)
        mixture = mix.add(target, interferer, snr_db=0, rng=rng)
        voices = splitter(denoiser(mixture))
        unprocessed_scores.append(metrics.si_sdr(mixture, target))
        scores.append(max(metrics.si_sdr(x, target) for x in (voices.first, voices.second)))
    label = "Two LibriSpeech speakers at 0 dB, the better source"
    yield label, str(len(scores)), format_mean(unprocessed_scores, 1), "", format_mean(scores, 1)


MEASUREMENTS = (measure_footage, measure_short_clips, measure_voicebank, measure_speaker_pairs)
