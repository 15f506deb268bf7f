"""Time and peak memory at a typical input size, and at ten times that or more."""

import sys
from itertools import cycle
from pathlib import Path

import numpy as np
from scipy.io import wavfile

from .engine import JOB_DIRECTORY, write_items
from .harness import AVFLOW, CommandResult, Harness, Rows
from .videos import build_one_speaker_video, build_two_face_video

COLUMNS = ("Work", "Typical size", "Cost", "Large size", "Cost")
SAMPLE_RATE = 16000


def format_cost(result: CommandResult) -> str:
    return f"{result}, {result.cpu_seconds:.1f} s of CPU"


def measure_training(harness: Harness) -> Rows:
    """Each recording has ten ids. It is tracked once, so only the fits are measured."""
    cache, results = harness.work_directory / "graphs", {}
    for copy_count in (1, 10):
        lines = ["id,speaker,split,video,alignment"]
        lines += [
            f"{index}{row['id']},{row['speaker']},{row['split']},{row['video']},{row['alignment']}"
            for index in range(copy_count)
            for row in harness.grid_rows
        ]
        manifest = harness.reset_directory("copies") / "manifest.csv"
        manifest.write_text("\n".join(lines))
        for graph in ("vsep", "av_fragments"):
            command = (
                "fit",
                graph,
                "--corpus",
                manifest,
                "--cache",
                cache,
                "-j1",
                "-o",
                "scale.model",
                "--overwrite",
            )
            results[graph, copy_count] = str(harness.run(*AVFLOW, *command))
    for graph in ("vsep", "av_fragments"):
        yield f"`fit {graph}`", "s1", results[graph, 1], "ten times s1", results[graph, 10]


def measure_long_recordings(harness: Harness) -> Rows:
    short, long = (
        harness.run(
            *AVFLOW,
            "enhance",
            build_one_speaker_video(harness, seconds, 1080),
            "-o",
            "clean.mkv",
            "--overwrite",
        )
        for seconds in (120, 3600)
    )
    yield "`enhance`, 1080p", "2 minutes", str(short), "1 hour", str(long)


def measure_long_conversation(harness: Harness) -> Rows:
    """The memory is that of all its processes together."""

    def run_separate(seconds: int) -> str:
        video, output_directory = (
            build_two_face_video(harness, seconds),
            harness.reset_directory("people"),
        )
        result = harness.run(*AVFLOW, "separate", video, "-o", output_directory, sample_memory=True)
        return f"{result.wall_seconds:.0f} s, {result.total_peak_megabytes:.0f} MB"

    yield "`separate`, two faces", "2 minutes", run_separate(120), "1 hour", run_separate(3600)


def measure_large_graphs(harness: Harness) -> Rows:
    def check_sweep(point_count: int) -> str:
        return str(harness.run(*AVFLOW, "check", "vsep", f"--set=snr={list(range(point_count))}"))

    yield "`check`, a sweep", "300 points", check_sweep(100), "3,000 points", check_sweep(1000)


def check_manifest(harness: Harness, row_count: int, *, has_distinct_files: bool) -> list[str]:
    """Check twice. The rows repeat s1, by the same paths or by a symbolic link for each file."""
    directory = harness.reset_directory("rows")
    lines = ["id,split,video,alignment"]
    for index, row in zip(range(row_count), cycle(harness.grid_rows)):
        paths = [row["video"], row["alignment"]]
        if has_distinct_files:
            links = [directory / f"{index}{path.suffix}" for path in paths]
            for link, path in zip(links, paths, strict=True):
                link.symlink_to(path)
            paths = links
        lines.append(f"{index},{row['split']},{paths[0]},{paths[1]}")
    manifest = directory / "manifest.csv"
    manifest.write_text("\n".join(lines))
    command = (*AVFLOW, "check", "visemes", "--corpus", manifest, "--cache", directory / "cache")
    return [format_cost(harness.run(*command)) for _ in range(2)]


def compare_manifest_sizes(harness: Harness, label: str, *, has_distinct_files: bool) -> Rows:
    small, large = (
        check_manifest(harness, row_count, has_distinct_files=has_distinct_files)
        for row_count in (3400, 34_000)
    )
    for state, small_cost, large_cost in zip(("cold", "again"), small, large, strict=True):
        yield f"`check`, {label}, {state}", "3,400 rows", small_cost, "34,000 rows", large_cost


def measure_repeated_labelled_rows(harness: Harness) -> Rows:
    return compare_manifest_sizes(harness, "labels of 900 recordings", has_distinct_files=False)


def measure_distinct_labelled_rows(harness: Harness) -> Rows:
    return compare_manifest_sizes(harness, "a recording for each row", has_distinct_files=True)


def write_noise_corpus(harness: Harness, file_count: int) -> Path:
    """Return the manifest of WAV files that each hold 3 s of different white noise."""
    directory = harness.reset_directory("wavs")
    rng = np.random.default_rng(0)
    lines = ["id,speaker,split,audio"]
    for index in range(file_count):
        samples = rng.integers(-3000, 3000, 3 * SAMPLE_RATE, np.int16)
        wavfile.write(directory / f"{index}.wav", SAMPLE_RATE, samples)
        lines.append(f"{index},{index % 50},{'train' if index % 10 else 'test'},{index}.wav")
    (directory / "manifest.csv").write_text("\n".join(lines))
    return directory / "manifest.csv"


def measure_corpus_commands(harness: Harness) -> Rows:
    """The graph trains, so its first run also computes each file's fingerprint."""

    def run_commands(file_count: int) -> dict[str, str]:
        manifest = write_noise_corpus(harness, file_count)
        graph, plugin = JOB_DIRECTORY / "levels.yaml", JOB_DIRECTORY / "levels.py"
        cache, out, exported = map(harness.reset_directory, ("cache", "out", "exported"))
        job = (graph, "--plugin", plugin, "--corpus", manifest, "--cache", cache)
        flow = f"avflow.load('{graph}', plugins=['{plugin}'], cache='{cache}')"
        script = f"import avflow; {flow}.run('{manifest}').compute()['centered']"
        commands = {
            "`check`, with the fingerprints": (*AVFLOW, "check", *job),
            "`run`, cold": (*AVFLOW, "run", *job, "-o", out),
            "`run`, cached": (*AVFLOW, "run", *job, "-o", out),
            "The same in Python, to a DataFrame": (sys.executable, "-c", script),
            "`verify`": (*AVFLOW, "verify", *job),
            "`compare`": (*AVFLOW, "compare", out, out),
            "`export`": (*AVFLOW, "export", manifest, "--format=lhotse", "-o", exported),
        }
        return {label: format_cost(harness.run(*command)) for label, command in commands.items()}

    small, large = run_commands(100), run_commands(10_000)
    for label in small:
        yield label, "100 WAV files", small[label], "10,000 WAV files", large[label]


def measure_saving(harness: Harness) -> Rows:
    """The cost is the driver's alone, for a run that saves a file for each item."""

    def run_twice(item_count: int, item_bytes: int) -> list[str]:
        command = (
            *(sys.executable, JOB_DIRECTORY / "measure_driver.py"),
            *("run", JOB_DIRECTORY / "arrays.yaml", f"--plugin={JOB_DIRECTORY / 'arrays.py'}"),
            *("--corpus", write_items(harness, item_count), f"--set=size={item_bytes}"),
            *("--cache", harness.reset_directory("cache"), "-o", harness.reset_directory("out")),
        )
        return [harness.run(*command).stdout.strip() for _ in range(2)]

    typical = run_twice(500, 100_000)
    for label, costs in (
        ("500 files of 2 MB", run_twice(500, 2_000_000)),
        ("20,000 files of 2 kB", run_twice(20_000, 2000)),
    ):
        for state, *pair in zip(("cold", "cached"), typical, costs, strict=True):
            yield f"The driver of `run`, {state}", "500 files of 100 kB", pair[0], label, pair[1]


MEASUREMENTS = (
    measure_training,
    measure_long_recordings,
    measure_long_conversation,
    measure_large_graphs,
    measure_repeated_labelled_rows,
    measure_distinct_labelled_rows,
    measure_corpus_commands,
    measure_saving,
)
