"""Recognize a results directory by its `run.json`, so that it is not read as part of a corpus."""

import json
from contextlib import suppress
from pathlib import Path

RUN_RECORD = "run.json"
REPORT = "report.html"
# avflow writes and deletes only inside this subdirectory of the cache that the user names.
CACHE_SUBDIRECTORY = "avflow-results"


def list_result_files(directory: Path) -> set[Path]:
    """Return the resolved path of each file that a run saved in `directory`, if one did."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads((directory / RUN_RECORD).read_bytes())
        if record["format"] and record["versions"]["avflow"]:
            names = [*record["files"], REPORT, RUN_RECORD]
            return {(directory / name).resolve() for name in names}
    return set()
