"""Wall time beside other engines. The job reads small files, maps three steps, and sums."""

import os
from pathlib import Path

from .harness import (
    AVFLOW,
    BENCHMARKS_DIRECTORY,
    COMPARISON_COLUMNS,
    CommandResult,
    Harness,
    Rows,
    format_comparison,
)

COLUMNS = COMPARISON_COLUMNS
JOB_DIRECTORY = BENCHMARKS_DIRECTORY / "job"


def write_items(harness: Harness, count: int) -> Path:
    directory = harness.work_directory / f"items-{count}"
    if not (directory / f"{count - 1}.num").exists():
        directory.mkdir(parents=True, exist_ok=True)
        for number in range(count):
            (directory / f"{number}.num").write_text(str(number))
    return directory


def run_cold_and_unchanged(harness: Harness, count: int) -> list[CommandResult]:
    options = (
        "--plugin",
        JOB_DIRECTORY / "job.py",
        "--corpus",
        write_items(harness, count),
        "-o",
        harness.reset_directory("out"),
    )
    command = (
        *AVFLOW,
        "run",
        JOB_DIRECTORY / "job.yaml",
        *options,
        "--cache",
        harness.reset_directory("cache"),
    )
    results = [harness.run(*command) for _ in range(2)]
    assert results[1].stdout.split()[-1] == str(count * count + 2 * count)
    return results


def measure_small_items(harness: Harness) -> Rows:
    count, runs = 10_000, []
    for _ in range(3):
        results = run_cold_and_unchanged(harness, count)
        for storage in ("file_array", "dict"):
            cache = harness.reset_directory("pipefunc")
            results += [
                harness.run_peer("pipefunc", write_items(harness, count), cache, storage)
                for _ in range(2)
            ]
        runs.append([result.wall_seconds for result in results])
    cold, unchanged, *peer_seconds = map(min, zip(*runs, strict=True))
    for peer, peer_cold, peer_unchanged in (
        ("pipefunc", *peer_seconds[:2]),
        ("pipefunc, in memory", *peer_seconds[2:]),
    ):
        yield format_comparison("10,000 items, cold", peer, cold, peer_cold)
        yield format_comparison("10,000 items, unchanged", peer, unchanged, peer_unchanged)
    delayed = harness.run_peer("dask_delayed", write_items(harness, count)).wall_seconds
    yield format_comparison("10,000 items, cold", "dask.delayed", cold, delayed)


def measure_many_items(harness: Harness) -> Rows:
    for count in (100_000, 1_000_000):
        for state, result in zip(
            ("cold", "unchanged"), run_cold_and_unchanged(harness, count), strict=True
        ):
            yield f"{count:,} items, {state}", "", str(result), "", ""


def measure_two_workers(harness: Harness) -> Rows:
    command = (
        *AVFLOW,
        "run",
        "visemes",
        "--corpus",
        harness.grid_manifest,
        "--set=outputs=[lips:face]",
    )
    one_worker, two_workers = (
        harness.run(
            *command,
            "-o",
            harness.reset_directory("out"),
            "--cache",
            harness.reset_directory("cache"),
            f"-j{n}",
        )
        for n in (1, 2)
    )
    yield format_comparison(
        f"Lips of s1, `-j 2` on {os.cpu_count()} cores",
        "`-j 1`",
        two_workers.wall_seconds,
        one_worker.wall_seconds,
    )


def measure_start_up(harness: Harness) -> Rows:
    kedro_seconds = harness.time_command(harness.get_executable("peers", "kedro"), "--help")
    small_run_options = (
        "--plugin",
        JOB_DIRECTORY / "job.py",
        "--corpus",
        write_items(harness, 10),
        "-o",
        harness.reset_directory("out"),
    )
    grid_options = ("--corpus", harness.grid_manifest, "--cache", "graphs", "-o", "results/vsep")
    for label, arguments in (
        ("`--help`", ["--help"]),
        (
            "`check`, one light plugin",
            ["check", JOB_DIRECTORY / "job.yaml", "--plugin", JOB_DIRECTORY / "job.py"],
        ),
        ("`check vsep`", ["check", "vsep"]),
        (
            "An unchanged `run`, 10 items",
            ["run", JOB_DIRECTORY / "job.yaml", *small_run_options, "--cache", "cache"],
        ),
        ("An unchanged `run vsep`, 900 clips", ["run", "vsep", *grid_options]),
    ):
        yield format_comparison(
            label, "`kedro --help`", harness.time_command(*AVFLOW, *arguments), kedro_seconds
        )


MEASUREMENTS = (measure_small_items, measure_many_items, measure_two_workers, measure_start_up)
