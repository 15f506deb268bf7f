"""Locations: a `Path` for a local file, and a `str` for an fsspec URL."""

import re
from pathlib import Path

from ..support.errors import UsageError

URL_PREFIX = re.compile(r"[A-Za-z][\w+.-]+://")
# `Path("s3://bucket")` collapses the two slashes into one.
COLLAPSED_URL_PREFIX = re.compile(r"(s3|gs|gcs|az|abfs|https?):[/\\]")


def is_url(value: object) -> bool:
    return isinstance(value, str) and "://" in value and URL_PREFIX.match(value) is not None


def parse_location(path_or_url: Path | str) -> Path | str:
    """Return a remote URL as a `str` without a trailing slash, and anything else as a `Path`.

    Raises:
        UsageError: If a URL is given as a `Path`, is chained, or has credentials or a query.
    """
    text = str(path_or_url)
    if isinstance(path_or_url, Path) and COLLAPSED_URL_PREFIX.match(text):
        raise UsageError(f"{text}: give a URL as text, since a Path loses one of its slashes")
    if "::" in text and "://" in text:
        raise UsageError("chained URLs are not supported; name the store itself")
    if not is_url(text):
        return Path(path_or_url)
    scheme, _, address = text.partition("://")
    authority = address.partition("/")[0]
    if "@" in authority or "?" in address:
        raise UsageError(
            f"a URL must hold no credentials or query, since results record it; give those for "
            f"{scheme}:// in the environment or in fsspec's configuration"
        )
    return Path(address) if scheme == "file" else text.rstrip("/")


def join_location(directory: Path | str, name: str) -> Path | str:
    """Return the path or URL of `name` within `directory`."""
    parent = parse_location(directory)
    return parent / name if isinstance(parent, Path) else f"{parent}/{name}"


def resolve_local_url(path: Path | str) -> Path | str:
    """Return the path of a URL that names a file on this machine, and anything else unchanged."""
    if isinstance(path, str) and path.startswith(("local://", "file://")):
        return Path(path.partition("://")[2])
    return path
