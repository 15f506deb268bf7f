"""Wall time of `benchmark_enhancement` on the test set in DATA/voicebank, beside a plain script."""

import io
import os
import sys

import pandas as pd

from .harness import (
    AVFLOW,
    BENCHMARKS_DIRECTORY,
    COMPARISON_COLUMNS,
    Harness,
    Rows,
    format_comparison,
)

COLUMNS = COMPARISON_COLUMNS
SCRIPT_PATH = BENCHMARKS_DIRECTORY / "peers" / "with_plain_script.py"
ADDED_SYSTEM = "enhance.log_mmse"


def measure_enhancement(harness: Harness) -> Rows:
    """Time a cold run, and then the same run with one more system. The tables must agree."""
    corpus = harness.data_directory / "voicebank"
    pair_count = len(list(corpus.glob("noisy_testset_wav/*.wav")))
    output_directory = harness.reset_directory("out")
    options = ("--corpus", corpus, "--cache", harness.reset_directory("cache"))
    command = (*AVFLOW, "run", "benchmark_enhancement", *options, "-o", output_directory)
    runs = {f"{pair_count} pairs": [], f"Then with {ADDED_SYSTEM}": [ADDED_SYSTEM]}
    for label, systems in runs.items():
        result = harness.run(*command, f"--set=systems=[{','.join(systems)}]")
        script_result = harness.run(sys.executable, SCRIPT_PATH, corpus, *systems)
        expected = pd.read_csv(io.StringIO(script_result.stdout))
        table = pd.read_csv(output_directory / "table.csv")
        pd.testing.assert_frame_equal(table[expected.columns], expected, atol=1e-3)
        yield format_comparison(
            f"{label}, on {os.process_cpu_count()} cores",
            "Plain script",
            result.wall_seconds,
            script_result.wall_seconds,
        )
        yield format_comparison(
            f"{label}, CPU time", "Plain script", result.cpu_seconds, script_result.cpu_seconds
        )


MEASUREMENTS = [measure_enhancement]
