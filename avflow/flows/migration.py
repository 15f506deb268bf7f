"""Rewrite a graph or a model in the current format, in place."""

import os
import shutil
import stat
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..formats import format1
from ..formats.model_archive import (
    has_zip_signature,
    read_model_archive,
    report_model_errors,
    write_model_archive,
)
from ..formats.version import FORMAT_VERSION
from ..graph.yaml_reader import MAX_FILE_BYTES, parse_yaml
from ..plugin.registry import Registry
from ..storage.files import replace_atomically
from ..support.errors import UsageError
from ..support.text import read_text

# These codecs keep a byte-order mark as a character, so that it is written back.
ENCODINGS_BY_BOM = {BOM_UTF16_LE: "utf-16-le", BOM_UTF16_BE: "utf-16-be"}


def migrate_file(path: Path, registry: Registry) -> bool:
    """Convert the graph or model at `path`. After any error, the file is unchanged.

    Args:
        path: A local file. A symbolic link is followed, and stays a link.
        registry: Has the plugins that a model was fitted with.

    Returns:
        Whether the file was rewritten; False if it already had the current format.

    Raises:
        UsageError: If it is neither a graph nor a model, is invalid, or is read-only.
    """
    if not path.is_file():
        raise UsageError(f"{path}: expected a graph or a model, but no such file exists")
    if has_zip_signature(path):
        return _migrate_model(path, registry)
    return _migrate_graph(path)


def _migrate_model(path: Path, registry: Registry) -> bool:
    header, members = read_model_archive(path)
    if header["format"] == FORMAT_VERSION:
        return False
    with report_model_errors(path):
        header, members = format1.convert_model(header, members, registry)
    with _replace_file(path) as temporary_path:
        write_model_archive(temporary_path, header, members)
    return True


def _migrate_graph(path: Path) -> bool:
    name = str(path)
    document = parse_yaml(read_text(path, MAX_FILE_BYTES), name, path.parent, lines=True)
    if not isinstance(document, dict) or "avflow" not in document:
        raise UsageError(f"{path}: expected a model, or a graph with the key 'avflow'")
    version = document["avflow"]
    if version == FORMAT_VERSION:
        return False
    if version != 1:
        raise UsageError(f"{path}: 'avflow' must be 1 or {FORMAT_VERSION}, got {version!r}")

    content = path.read_bytes()
    encoding = ENCODINGS_BY_BOM.get(content[:2], "utf-8")
    try:
        text = format1.convert_graph_text(content.decode(encoding))
        is_equivalent = parse_yaml(text, name, path.parent) == format1.convert_graph(document)
    except UsageError, UnicodeDecodeError:
        is_equivalent = False
    if not is_equivalent:  # The version has an anchor, is merged in, or is in a compressed file.
        raise UsageError(
            f"{path}: cannot change the version alone; set 'avflow: {FORMAT_VERSION}' in an editor"
        )
    with _replace_file(path) as temporary_path:
        temporary_path.write_bytes(text.encode(encoding))
    return True


@contextmanager
def _replace_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path`, with the same permissions."""
    target_path = path.resolve()
    if not (target_path.stat().st_mode & stat.S_IWUSR and os.access(target_path, os.W_OK)):
        raise UsageError(f"{path}: the file is read-only")
    with replace_atomically(target_path) as temporary_path:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        shutil.copymode(target_path, temporary_path)
