"""Mirror a remote corpus's text files on the local disk, for the readers.

Every other file is mirrored as an empty placeholder, so no recording is downloaded.
"""

import hashlib
import json
import shutil
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..storage.files import FileInfo, get_user_cache_directory, replace_atomically, write_atomically
from ..storage.remote import RemoteStorage, StorageError, UnreadableObjectError
from ..support.errors import UsageError
from ..support.threads import map_concurrently
from .manifest_files import DEFAULT_MANIFEST_NAMES
from .readers.kaldi import KALDI_FILE_NAMES
from .readers.lhotse import list_companion_names
from .split_names import find_split_suffix
from .splits import PARENT_SEARCH_DEPTH, get_list_split

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".gz")
TEXT_SUFFIXES = (*TABLE_SUFFIXES, ".txt", ".list", ".lst", ".lab", "run.json")


class Mirror(NamedTuple):
    path: Path
    """The local copy of the manifest or the directory."""
    directory_url: str
    entries: dict[str, FileInfo]
    """The remote files whose versions were listed, by URL."""
    warnings: list[str]


def mirror_corpus(url: str, *, prefer_manifest: bool = True) -> Mirror:
    """Create or update the local copy of the manifest or the directory at `url`.

    Args:
        prefer_manifest: Of a directory that has `manifest.csv` or the like, copy only that file.

    Raises:
        UsageError: If there is no file at or below `url`.
    """
    manifest_name = ""
    if url.lower().endswith((*TABLE_SUFFIXES, ".json")):
        url, _, manifest_name = url.rpartition("/")
    remote = RemoteStorage(url)
    entries = (
        _find_http_manifests(remote, manifest_name) if remote.is_http else remote.list_files("")
    )
    if not manifest_name and prefer_manifest:
        manifest_name = next((name for name in DEFAULT_MANIFEST_NAMES if name in entries), "")
    if manifest_name:
        names = {manifest_name, *list_companion_names(manifest_name)}
        required_entries = {name: entries[name] for name in names & entries.keys()}
    else:
        required_entries = entries = remote.list_files_recursively()
    if not required_entries or (manifest_name and manifest_name not in entries):
        raise UsageError(f"{url}/{manifest_name}: no such manifest or directory")

    # The local copy has the same parent directories, since they may define the splits.
    scheme, _, path = url.partition("://")
    depth = min(PARENT_SEARCH_DEPTH + 1, path.strip("/").count("/"))
    top_path, *components = path.rsplit("/", depth)
    top = RemoteStorage(f"{scheme}://{top_path}")
    copied_entries = {
        "/".join([*components, name]): entry for name, entry in required_entries.items()
    }
    if not manifest_name:
        copied_entries |= _list_parent_entries(top.root, components)

    digest = hashlib.sha256(f"{url}/{manifest_name}".encode()).hexdigest()[:24]
    mirror_directory = get_user_cache_directory() / "remote" / digest
    directory = mirror_directory / "files" / (PurePosixPath(top_path).name.strip(". ") or "corpus")
    versions_path = mirror_directory / "versions.json"
    warnings = _synchronize_files(
        top, copied_entries, directory, versions_path, copy_all=bool(manifest_name)
    )
    entries_by_url = {f"{url}/{name}": entry for name, entry in entries.items() if entry.version}
    return Mirror(directory.joinpath(*components, manifest_name), url, entries_by_url, warnings)


def _find_http_manifests(remote: RemoteStorage, manifest_name: str) -> dict[str, FileInfo]:
    """Request `manifest_name` or the default names, since a web server may have no listing."""
    names = list(DEFAULT_MANIFEST_NAMES)
    if manifest_name:
        names = [manifest_name, *list_companion_names(manifest_name)]
    entries = {}
    for name in names:
        try:
            entry = remote.read_file_info(name)
        except UnreadableObjectError:  # Some servers answer 403 for a file that does not exist.
            if name == manifest_name:
                raise
            continue
        if entry:
            entries[name] = entry
    return entries


def _list_parent_entries(top_url: str, components: list[str]) -> dict[str, FileInfo]:
    """Return the split lists above a corpus, and a placeholder for each split directory there.

    The corpus is at `components` below `top_url`, and the names are relative to `top_url`.
    """
    entries = {}
    for index, child in enumerate(components):
        parent = components[:index]
        # The credentials may cover only the corpus's own prefix.
        with suppress(StorageError):
            if len(components) - index <= PARENT_SEARCH_DEPTH:
                for name, entry in RemoteStorage(top_url).list_files("/".join(parent)).items():
                    if get_list_split(name):
                        entries["/".join([*parent, name])] = entry
            if find_split_suffix(child):
                for name in filter(
                    find_split_suffix, RemoteStorage(top_url).list_directories("/".join(parent))
                ):
                    entries["/".join([*parent, name, ".placeholder"])] = FileInfo(0)
    return entries


def _synchronize_files(
    remote: RemoteStorage,
    entries: dict[str, FileInfo],
    directory: Path,
    versions_path: Path,
    *,
    copy_all: bool,
) -> list[str]:
    """Make `directory` contain `entries`, downloading only the files that may have changed.

    Args:
        versions_path: A JSON file with the version of each file in `directory`.
        copy_all: Download every file, and not only text files.

    Returns:
        A warning for each utterance's file that the store does not deliver.
    """
    for name in entries:
        if name.startswith("/") or ".." in name.replace("\\", "/").split("/"):
            raise UsageError(f"{remote.root}: the name '{name}' leads out of the corpus")
    local_versions: dict[str, str] = {}
    if directory.exists():
        with suppress(OSError, ValueError):
            local_versions = json.loads(versions_path.read_bytes())
    if local_versions.keys() - entries.keys():
        shutil.rmtree(directory)
        local_versions = {}

    versions = {name: entry.version for name, entry in entries.items()}
    warnings = []

    def copy_file(name: str) -> None:
        content = b""
        try:
            if copy_all or _is_text_file(name):
                content = remote.read(name)
        except UnreadableObjectError as error:
            if copy_all or not _is_transcript(name):
                raise
            warnings.append(f"{name} counts as empty, since {error}")
            versions[name] = ""
        with replace_atomically(directory / name) as temporary_path:
            temporary_path.write_bytes(content)

    changed_names = [
        name
        for name, version in versions.items()
        if not version or local_versions.get(name) != version
    ]
    if changed_names:
        map_concurrently(copy_file, changed_names)
        write_atomically(versions_path, json.dumps(versions))
    return sorted(warnings)


def _is_transcript(name: str) -> bool:
    """Return whether the text file `name` concerns one utterance, and not the whole corpus."""
    return name.lower().endswith((".txt", ".lab")) and not get_list_split(PurePosixPath(name).name)


def _is_text_file(name: str) -> bool:
    return name.lower().endswith(TEXT_SUFFIXES) or PurePosixPath(name).name in KALDI_FILE_NAMES
