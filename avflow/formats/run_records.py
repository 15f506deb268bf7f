"""Parse `run.json`, the record of a run."""

import json
from typing import Any

from ..support.errors import UsageError
from . import format1
from .version import FORMAT_VERSION


def parse_run_record(content: bytes, location: object) -> dict[str, Any] | None:
    """Return the record in the current format, or None if `content` is not a run record.

    Args:
        location: The file's path or URL, for error messages.

    Raises:
        UsageError: If a newer avflow wrote it.
    """
    try:
        record = json.loads(content)
    except ValueError:
        return None
    if not isinstance(record, dict) or "versions" not in record:
        return None
    version = record.get("format")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UsageError(f"{location}: run record format {version} needs a newer avflow")
    if version == 1:
        return format1.convert_run_record(record)
    return record if version == FORMAT_VERSION else None
