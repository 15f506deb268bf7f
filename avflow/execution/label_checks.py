"""Check label files before any work: their syntax, and their times against their recordings."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from ..corpus.label_files import find_duration_mismatch
from ..graph.instances import Column
from ..storage.locations import is_url
from ..storage.workers import Workers
from ..support.errors import AvflowError, UsageError
from ..types.signals import Seconds
from .columns import ColumnFields
from .fields import SegmentField, read_label_file
from .worker_pool import estimate_read_bytes

# Parsing a label file takes as long as copying this much.
LABEL_FILE_BYTES = 2048


class _LabelCheck(NamedTuple):
    """`duration` is that of `audio_path`. It is None if unknown, and 0 to skip the comparison."""

    field: SegmentField
    audio_path: str
    duration: Seconds | None


class _DurationMismatchError(Exception):
    pass


class LabelChecker:
    """Has `workers` check each distinct pair of labels and recording.

    Attributes:
        durations: Of the recordings that need not be opened, by path; 0 for a corrupt one.
    """

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self.durations: dict[str, Seconds] = {}

    def check_rows(self, fields: ColumnFields, rows: Sequence[int], *, strict: bool) -> list[str]:
        """Read the local label files of `rows`, and return the errors that must stop the run.

        Labels that do not match their recording's duration fail only their utterance, unless most
        do, or `strict` is set.
        """
        corpus = fields.corpus
        audio_paths = corpus.resolve_paths("audio") if rows and "audio" in corpus.columns else []
        row_checks = {}
        for row in rows:
            field = fields.fields[row]
            if isinstance(field, SegmentField) and not is_url(field.path):
                path = audio_paths[row] if audio_paths else ""
                duration = self.durations.get(path) if path and not is_url(path) else 0
                row_checks[row] = _LabelCheck(field, path, duration)
        checks = list(dict.fromkeys(row_checks.values()))
        unmeasured_paths = {check.audio_path for check in checks if check.duration is None}
        size_bytes = LABEL_FILE_BYTES * len(checks) + estimate_read_bytes(unmeasured_paths)
        results = self._workers.map_batches(partial(_run_checks, fields.column), checks, size_bytes)
        results_by_check = dict(zip(checks, results, strict=True))

        errors = []
        mismatches = []
        for row, check in row_checks.items():
            result = results_by_check[check]
            if isinstance(result, UsageError):
                errors += str(result).splitlines()
            elif isinstance(result, _DurationMismatchError):
                mismatches.append(str(result))
                fields.fields[row] = check.field._replace(error=str(result))
        if strict or 2 * len(mismatches) > len(fields.fields):
            errors += mismatches
        return errors


def _run_checks(column: Column, checks: Sequence[_LabelCheck]) -> Iterator[Exception | None]:
    """A corrupt recording gives a `MediaError`. It fails its own utterance when it is read."""
    # The segments of one recording share its labels, and are usually consecutive.
    read_labels = lru_cache(maxsize=1)(partial(read_label_file, column))
    for field, audio_path, duration in checks:
        try:
            labels = read_labels(field._replace(start=0.0, end=None))
            if duration is None:
                from ..media.timeline import read_timeline

                duration = read_timeline(Path(audio_path)).duration
        except AvflowError as error:
            yield error
            continue
        mismatch = None
        if duration:
            path = Path(field.path)
            mismatch = find_duration_mismatch(path, labels, duration, field.start, field.end)
        yield _DurationMismatchError(mismatch) if mismatch else None
