"""Prepare the separator's training data from public corpora.

    python recipes/separator_data.py CORPORA_DIRECTORY OUTPUT_DIRECTORY

docs/training.md lists the subdirectories of CORPORA_DIRECTORY. The output has the corpora
`talkers`, `noise` and `music`, each with a `train` and a `dev` split, at 16 kHz.
Each file of `talkers` holds one speaker.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import batched
from pathlib import Path

import av
import numpy as np

SAMPLE_RATE = 16000
FRAME_LENGTH = 320
AUDIO_SUFFIXES = {".flac", ".mp3", ".ogg", ".opus", ".wav"}
BIT_RATES = {"talkers": 32000, "noise": 24000, "music": 24000}
MAX_SPEAKER_SECONDS = 560
MAX_PAUSE_FRAMES = 16
# A speaker is excluded if the pauses are less than this far below the speech.
MIN_DYNAMIC_RANGE_DB, MIN_PHONE_DYNAMIC_RANGE_DB = 25, 36
# Packs of the CC0 collection that hold speech, cries or music, and are therefore not noise.
NON_NOISE_PACKS = ("voiceover", "warfork", "creature", "beast", "2HTC", "MMRetro", "MissLavs")
# Every n-th recording of these corpora goes to the dev split.
DEV_INTERVALS = {"talkers": 12, "noise": 4, "musan_noise": 40, "freepd": 40}

# The output corpus, the source corpus, a loader, and the loader's arguments.
type Task = tuple[str, str, Callable[..., np.ndarray], tuple]


def list_audio_files(directory: Path) -> list[Path]:
    paths = directory.resolve().rglob("*")
    return sorted(path for path in paths if path.suffix.lower() in AUDIO_SUFFIXES)


def read_audio(path: Path, max_seconds: float = 60) -> np.ndarray:
    """Return the first `max_seconds` of a file as mono samples at `SAMPLE_RATE`."""
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
    blocks, sample_count = [np.zeros(0, np.float32)], 0
    with av.open(str(path)) as container:
        for frame in container.decode(audio=0):
            for block in resampler.resample(frame):
                blocks.append(block.to_ndarray()[0])
                sample_count += block.samples
            if sample_count > max_seconds * SAMPLE_RATE:
                break
    return np.concatenate(blocks)


def as_frame(samples: np.ndarray) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
    frame.sample_rate = SAMPLE_RATE
    return frame


def write_opus(path: Path, samples: np.ndarray, bit_rate: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        options = {"compression_level": "1", "b": str(bit_rate)}
        stream = container.add_stream("libopus", SAMPLE_RATE, options, layout="mono")
        container.mux(stream.encode(as_frame(samples)) + stream.encode())


def normalize_rms(samples: np.ndarray) -> np.ndarray:
    return samples / np.sqrt(np.mean(samples**2) + 1e-12)


def load_speaker(paths: list[Path], min_dynamic_range_db: float) -> np.ndarray:
    """Join a speaker's utterances at one level, with long pauses shortened.

    Returns no samples if the recordings are too noisy to serve as a reference.
    """
    utterances, dynamic_ranges_db = [], []
    for path in paths:
        samples = read_audio(path)
        frames = samples[: len(samples) // FRAME_LENGTH * FRAME_LENGTH].reshape(-1, FRAME_LENGTH)
        power_db = 10 * np.log10(frames.var(axis=1) + 1e-12)
        floor_db, speech_db = np.percentile(power_db, [5, 90])
        active = power_db > max(speech_db - 30, min(floor_db + 8, speech_db - 15))
        near_speech = np.convolve(active, np.ones(MAX_PAUSE_FRAMES + 1), "full") > 0
        near_speech = near_speech[MAX_PAUSE_FRAMES // 2 :][: len(frames)]
        utterances.append(normalize_rms(frames[near_speech].ravel() - samples.mean()))
        dynamic_ranges_db.append(speech_db - floor_db)
        if sum(map(len, utterances)) > MAX_SPEAKER_SECONDS * SAMPLE_RATE:
            break
    if np.median(dynamic_ranges_db) < min_dynamic_range_db:
        return np.zeros(0)
    return np.concatenate(utterances)


def load_slowed_speaker(paths: list[Path], min_dynamic_range_db: float) -> np.ndarray:
    """Return a speaker at 0.4 times the tempo. Read speech lacks the held vowels of talk."""
    samples = load_speaker(paths[:12], min_dynamic_range_db)[: 15 * SAMPLE_RATE]
    if not len(samples):
        return samples
    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=SAMPLE_RATE, format="flt", layout="mono")
    stages = [graph.add("atempo", "0.5"), graph.add("atempo", "0.8"), graph.add("abuffersink")]
    graph.link_nodes(source, *stages).configure()
    graph.push(as_frame(samples))
    graph.push(None)
    blocks = []
    with suppress(av.EOFError):
        while True:
            blocks.append(graph.pull().to_ndarray()[0])
    return np.concatenate(blocks)


def load_clips(paths: Iterable[Path], max_seconds: float) -> np.ndarray:
    """Join the first `max_seconds` of each file, at one level."""
    clips = [read_audio(path, max_seconds) for path in paths]
    return np.concatenate([normalize_rms(clip) for clip in clips if len(clip)])


def group_paths(paths: list[Path], get_key: Callable[[Path], str]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[get_key(path)].append(path)
    return groups


def list_speech_tasks(root: Path) -> Iterator[Task]:
    def get_prefix(path: Path) -> str:
        return path.stem.replace("_", "-").split("-")[0]

    speaker_keys: dict[str, Callable[[Path], str]] = {
        "dev-clean": get_prefix,
        "train-clean-5": get_prefix,
        "talkers/train": get_prefix,
        "clean_trainset_28spk_wav": get_prefix,
        "speechocean762": lambda path: path.parent.name,
        "audiomnist": lambda path: path.parent.name,
        "arctic": lambda path: path.parent.name,
        "emodb": lambda path: path.name[:2],
        "picovoice": lambda path: path.stem,  # it has no speaker labels
    }
    test_speakers = set(map(get_prefix, list_audio_files(root / "talkers/test")))
    mini_speakers = set(map(get_prefix, list_audio_files(root / "train-clean-5")))
    for corpus, get_speaker in speaker_keys.items():
        is_phone_audio = corpus in ("speechocean762", "picovoice")
        min_range_db = MIN_PHONE_DYNAMIC_RANGE_DB if is_phone_audio else MIN_DYNAMIC_RANGE_DB
        for speaker, paths in group_paths(list_audio_files(root / corpus), get_speaker).items():
            if speaker in test_speakers or (corpus == "talkers/train" and speaker in mini_speakers):
                continue
            if corpus == "audiomnist":
                paths = [path for path in paths if int(path.stem.split("_")[2]) < 6]
            # Shuffled, so that the limit on a speaker's duration keeps all of their sessions.
            paths = [paths[index] for index in np.random.default_rng(0).permutation(len(paths))]
            yield "talkers", corpus.split("/")[0], load_speaker, (paths, min_range_db)
    for pack in ("kenney_voiceoverfighter", "kenney_voiceoverpack"):
        paths = list_audio_files(root / "cc0_sounds" / pack)
        for speaker_paths in group_paths(paths, lambda path: path.parent.name).values():
            yield "talkers", "kenney", load_speaker, (speaker_paths, 0)


def list_background_tasks(root: Path) -> Iterator[Task]:
    for corpus in ("noise", "events"):
        for path in list_audio_files(root / corpus / "train"):
            yield "noise", corpus, load_clips, ([path], 240)
    for path in list_audio_files(root / "musan_noise"):
        yield "noise", "musan_noise", load_clips, ([path], 30)
    for pack in sorted((root / "cc0_sounds").iterdir()):
        if not any(name in pack.name for name in NON_NOISE_PACKS):
            for paths in batched(list_audio_files(pack), 40, strict=False):
                yield "noise", "cc0_sounds", load_clips, (paths, 8)
    for corpus in ("music/train", "freepd", "tanner_helland"):
        for path in list_audio_files(root / corpus):
            yield "music", corpus.split("/")[0], load_clips, ([path], 35)


def list_slowed_tasks(speech_tasks: list[Task]) -> Iterator[Task]:
    """Every speaker who shouts, and a third of the others that have no dev split."""
    for index, (kind, corpus, _, arguments) in enumerate(speech_tasks):
        is_selected = index % 3 == 0 and corpus not in ("talkers", "picovoice")
        if is_selected or corpus in ("emodb", "kenney"):
            yield kind, f"slowed_{corpus}", load_slowed_speaker, arguments


def run_task(task: Task, index: int, output_directory: Path) -> None:
    kind, corpus, load, arguments = task
    try:
        samples = load(*arguments)
    except av.InvalidDataError:
        print(f"skipped a corrupt recording of {corpus}: {arguments[0]}")
        return
    if len(samples) < 2 * SAMPLE_RATE or not samples.any():
        return
    is_dev = corpus in DEV_INTERVALS and index % DEV_INTERVALS[corpus] == 0
    path = output_directory / kind / ("dev" if is_dev else "train") / f"{corpus}_{index}.opus"
    gain = min(0.05 / np.sqrt(np.mean(samples**2)), 0.95 / np.abs(samples).max())
    write_opus(path, samples * gain, BIT_RATES[kind])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    root = arguments.corpora_directory
    speech_tasks = list(list_speech_tasks(root))
    tasks = [*speech_tasks, *list_background_tasks(root), *list_slowed_tasks(speech_tasks)]
    with ProcessPoolExecutor() as executor:
        futures = [
            executor.submit(run_task, task, index, arguments.output_directory)
            for index, task in enumerate(tasks)
        ]
        for future in futures:
            future.result()


if __name__ == "__main__":
    main()
