"""python -m benchmarks DATA [PART...]: print each part's table as Markdown."""

import os
from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path

from avflow.support.threads import SINGLE_THREAD_ENVIRONMENT

from .harness import Harness

PARTS = (
    "quality",
    "peers",
    "engine",
    "corpora",
    "commands",
    "scale",
    "voicebank",
    "recognition",
    "unknown_speakers",
)

parser = ArgumentParser(prog="python -m benchmarks")
parser.add_argument("data", type=Path, help="with grid/, faces/, footage/ and voicebank/")
parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
parser.add_argument("--work", type=Path, default=Path(".benchmarks"), help="for scratch files")
parser.add_argument("--only", default="", help="run the measurements whose names contain this")
arguments = parser.parse_args()
# One thread on both sides, and no telemetry from a peer.
os.environ.update(SINGLE_THREAD_ENVIRONMENT, DO_NOT_TRACK="1", KEDRO_DISABLE_TELEMETRY="true")
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0", DAFT_ANALYTICS_ENABLED="0", SCARF_NO_ANALYTICS="true"
)

harness = Harness(arguments.data.resolve(), arguments.work.resolve())
for part in arguments.parts or PARTS:
    module = import_module(f"benchmarks.{'kernels' if part == 'peers' else part}")
    print(f"\n| {' | '.join(module.COLUMNS)} |\n|{'---|' * len(module.COLUMNS)}")
    for measurement in module.MEASUREMENTS:
        if arguments.only not in measurement.__name__:
            continue
        for row in measurement(harness):
            print(f"| {' | '.join(row)} |", flush=True)
