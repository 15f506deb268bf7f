"""Read and write a model file: a zip archive of `model.json`, `values/` and `files/`."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..plugin.registry import Registry
from ..support.errors import AvflowError, UsageError
from . import format1
from .version import FORMAT_VERSION

type ModelHeader = dict[str, Any]
# The content of each archive member other than the header, by name.
type ArchiveMembers = dict[str, bytes]

HEADER_NAME = "model.json"
MAX_MODEL_BYTES = 2_000_000_000
MAX_HEADER_BYTES = 20_000_000
# What reading an archive raises, and interpreting a header or a value of the wrong structure.
ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
STRUCTURE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, RecursionError)


@contextmanager
def report_model_errors(model_name: object) -> Iterator[None]:
    """Turn an error from the model's content into a `UsageError` that names the model."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{model_name}: {error}") from error
    except STRUCTURE_ERRORS as error:
        raise UsageError(f"{model_name}: the model is corrupt ({error})") from error


def has_zip_signature(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def read_model_archive(path: Path) -> tuple[ModelHeader, ArchiveMembers]:
    """Return the header and the other members, in the format that they are stored in.

    Raises:
        UsageError: If the file is missing, not a model, corrupt, too large or of a newer format.
    """
    with report_model_errors(path):
        if not path.is_file():
            raise UsageError("no such model file")
        if not has_zip_signature(path):
            raise UsageError("not an avflow model")
        try:
            with zipfile.ZipFile(path) as archive:
                return _read_members(archive)
        except ARCHIVE_ERRORS as error:
            raise UsageError(f"the model is corrupt ({error})") from error


def _read_members(archive: zipfile.ZipFile) -> tuple[ModelHeader, ArchiveMembers]:
    sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
    if HEADER_NAME not in sizes:
        raise UsageError("not an avflow model")
    if sum(sizes.values()) > MAX_MODEL_BYTES or sizes[HEADER_NAME] > MAX_HEADER_BYTES:
        raise UsageError(f"unpacks to more than the limit of {MAX_MODEL_BYTES:,} bytes")

    def read_member(name: str) -> bytes:
        # The explicit size bounds the memory if the member is larger than its entry states.
        with archive.open(name) as member:
            return member.read(sizes[name] + 1)

    header = json.loads(read_member(HEADER_NAME))
    if not isinstance(header, dict) or "avflow" not in header:
        raise UsageError("not an avflow model")
    if header["format"] > FORMAT_VERSION:
        raise UsageError(
            f"made by a newer avflow ({header['avflow']}, model format {header['format']}); "
            "upgrade avflow to use it"
        )
    return header, {name: read_member(name) for name in sizes if name != HEADER_NAME}


def load_model_archive(path: Path, registry: Registry) -> tuple[ModelHeader, ArchiveMembers]:
    """Return the header and the other members in the current format. See `read_model_archive`."""
    header, members = read_model_archive(path)
    if header["format"] == FORMAT_VERSION:
        return header, members
    with report_model_errors(path):
        return format1.convert_model(header, members, registry)


def write_model_archive(path: Path, header: ModelHeader, members: Mapping[str, bytes]) -> None:
    """Write the archive without timestamps, so that equal models are equal files.

    Raises:
        AvflowError: If it would be too large to load.
    """
    contents = {HEADER_NAME: json.dumps(header, indent=1).encode(), **members}
    byte_count = sum(map(len, contents.values()))
    if byte_count > MAX_MODEL_BYTES:
        raise AvflowError(
            f"a model may unpack to at most {MAX_MODEL_BYTES:,} bytes, got {byte_count:,}"
        )
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
