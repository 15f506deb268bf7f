"""Write a command's output files, on disk or in a store.

A command replaces or removes only its own earlier, unchanged files, and only after it has
succeeded. It never replaces an input. It replaces any other file only with `overwrite`.
"""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ..support.errors import AvflowError, UsageError, raise_usage_errors
from .files import escape_file_name
from .inputs import InputFiles
from .local import LocalStorage
from .locations import is_url, join_location, parse_location, resolve_local_url
from .output_manifest import MANIFEST_DIRECTORY, Command, OutputManifest
from .remote import RemoteStorage
from .staging import StagingArea, open_staging_area
from .workers import IN_PROCESS, Workers


class OutputDirectory:
    """The files that one command writes in a directory or under a URL.

    Args:
        directory: A path or a URL.
        command: The identity that the files are recorded under.
        inputs: Files that are never replaced or removed.
        overwrite: Also replace files that are not the command's own unchanged output.
        manifest_key: Outputs with different keys share the directory. Default: `command.name`.
        workers: They hash existing files, and write those of `StagingArea.add_files`.
    """

    def __init__(
        self,
        directory: Path | str,
        command: Command,
        inputs: InputFiles,
        *,
        overwrite: bool,
        manifest_key: str | None = None,
        workers: Workers = IN_PROCESS,
    ) -> None:
        self.directory = parse_location(directory)
        self.command, self.inputs, self.overwrite = command, inputs, overwrite
        self._workers = workers
        root = resolve_local_url(self.directory)
        self.storage = (
            LocalStorage(root.resolve()) if isinstance(root, Path) else RemoteStorage(root)
        )
        self._manifest_name = (
            f"{MANIFEST_DIRECTORY}/{escape_file_name(manifest_key or command.name)}.json"
        )

    def locate_file(self, name: str) -> Path | str:
        """Return the path or URL of the file `name`."""
        return join_location(self.directory, name)

    def create_manifest(self, command: Command) -> OutputManifest:
        source_names = command.list_source_names(self.storage.root)
        return OutputManifest(command.name, source_names, command.corpus_fingerprint)

    @cached_property
    def earlier(self) -> OutputManifest:
        """What this command wrote here earlier. It is empty if it wrote nothing."""
        empty, stored = self.create_manifest(self.command), self.read_stored_manifest()
        if stored and stored.has_same_command(empty):
            return replace(stored, sources=empty.sources)
        return empty

    def read_stored_manifest(self) -> OutputManifest | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return OutputManifest.from_bytes(self.storage.read(self._manifest_name, 0))
        return None

    def read_digests(self, versions: Mapping[str, str]) -> dict[str, str | None]:
        """Return the digest of each file in `versions`, or None if it is no regular file."""
        digests: dict[str, str | None] = {}
        for name, version in versions.items():
            if version and version == self.earlier.versions.get(name):
                digests[name] = self.earlier.digests.get(name)
        unknown_versions = {name: versions[name] for name in versions.keys() - digests.keys()}
        return digests | self.storage.compute_digests(unknown_versions, self._workers)

    def check_replaceable(self, names: Collection[str]) -> None:
        """Raise a `UsageError`, before any work, if `names` cannot or must not be written."""
        versions = self.storage.read_versions(names)
        existing = versions.keys()
        replaceable: Collection[str] = existing
        if not self.overwrite:
            own_versions = {name: versions[name] for name in existing & self.earlier.names}
            replaceable = self.earlier.select_unchanged(self.read_digests(own_versions))
        self._raise_conflicts(names, existing, replaceable)

    def list_new_failures(self, failed_ids: Collection[str]) -> list[str]:
        """Return the failed items that the earlier output has a result for.

        Without `overwrite`, an output that lacks such items must not replace that one.
        """
        if self.overwrite or not failed_ids:
            return []
        if not self.storage.read_versions(self.earlier.names):
            return []
        return sorted(set(failed_ids).intersection(self.earlier.succeeded_ids))

    def _raise_conflicts(
        self, names: Iterable[str], existing: Collection[str], replaceable: Collection[str]
    ) -> None:
        errors: list[str] = []
        if isinstance(self.storage, LocalStorage):
            errors += _list_write_errors(self.storage.root, names, existing)
        for name in sorted(existing):
            if self._is_input(name):
                reason = "this is an input, and inputs are never overwritten"
            elif name not in replaceable:
                reason = (
                    "this file exists, and is not an unchanged output of the same command on the "
                    "same input; choose another output, or add --overwrite"
                )
            else:
                continue
            errors.append(f"{self.locate_file(name)}: {reason}")
        raise_usage_errors(errors)

    def _is_input(self, name: str) -> bool:
        return f"{self.directory}/{name}" in self.inputs

    @contextmanager
    def write_files(self, manifest: OutputManifest | None = None) -> Iterator[StagingArea]:
        """Yield a staging area. If the block succeeds, its files replace the earlier output.

        Args:
            manifest: Further fields to store, from `create_manifest`. The block may set them.
        """
        manifest = manifest or self.create_manifest(self.command)
        with open_staging_area(self.storage, self._workers) as staging:
            yield staging
            self._commit(staging, manifest)
        self.earlier = manifest

    def remove_files(self) -> None:
        """Remove the command's unchanged files."""
        if self.earlier.names:
            with self.write_files():
                pass

    def _commit(self, staging: StagingArea, manifest: OutputManifest) -> None:
        earlier = self.earlier
        digests = staging.compute_digests()
        current = self.read_digests(self.storage.read_versions(digests.keys() | earlier.names))
        unchanged = earlier.select_unchanged(current)
        identical = {name for name, digest in digests.items() if current.get(name) == digest}
        existing = current.keys() & digests.keys()
        replaceable = existing if self.overwrite else unchanged.keys() | identical
        self._raise_conflicts(digests, existing, replaceable)

        # Someone else's file that already has the right content stays theirs.
        skipped = set() if self.overwrite else identical - unchanged.keys()
        written = {name: digest for name, digest in digests.items() if name not in skipped}
        obsolete = unchanged.keys() - digests.keys() - staging.retained
        removed = {name for name in obsolete if not self._is_input(name)}
        manifest.digests = {name: unchanged[name] for name in unchanged.keys() - removed} | written
        if not (manifest.digests or earlier.names):
            return
        pending = replace(earlier, digests=unchanged, pending_digests=written, versions={})
        staging.write_bytes(self._manifest_name, pending.as_bytes())
        staging.remove_files(removed)
        # An upload is slow, whereas a move is not, and gives the file the time that `make` expects.
        manifest.digests |= staging.publish_files(
            [n for n in written if not (self.storage.is_remote and n in identical)]
        )
        if not manifest.digests:
            staging.remove_files([self._manifest_name])
            return
        if self.storage.is_remote:
            manifest.versions = self.storage.read_versions(manifest.digests)
        staging.write_bytes(self._manifest_name, manifest.as_bytes())


class OutputFile:
    """One file that a command writes. The constructor checks it, so call that before the work.

    The arguments are those of `OutputDirectory`.
    """

    def __init__(
        self, path: Path | str, command: Command, inputs: InputFiles, *, overwrite: bool
    ) -> None:
        self.path = parse_location(path)
        resolved = resolve_local_url(self.path)
        parent: Path | str
        if isinstance(resolved, Path):
            parent, self.name = resolved.resolve().parent, resolved.resolve().name
        else:
            parent, _, self.name = resolved.rpartition("/")
            if not is_url(parent):
                raise UsageError(f"{path}: the URL of an output file must end with its name")
        self.directory = OutputDirectory(
            parent, command, inputs, overwrite=overwrite, manifest_key=f"file {self.name}"
        )
        self.directory.check_replaceable([self.name])

    @contextmanager
    def write_file(
        self, item_ids: Collection[str] = (), failed_ids: Collection[str] = ()
    ) -> Iterator[Path]:
        """Yield a temporary path, which becomes the file if the block succeeds.

        Args:
            item_ids: The corpus items that the content is made from.
            failed_ids: Those of them that failed.
        """
        if new_failures := self.directory.list_new_failures(failed_ids):
            raise AvflowError(
                f"{self.path}: not replaced, because {len(new_failures):,} items that it was made "
                f"from have now failed, such as '{new_failures[0]}'; fix them, or add --overwrite"
            )
        manifest = self.directory.create_manifest(self.directory.command)
        manifest.succeeded_ids = sorted(set(item_ids).difference(failed_ids))
        with self.directory.write_files(manifest) as staging:
            yield staging.add_file(self.name)


def _list_write_errors(root: Path, names: Iterable[str], existing: Iterable[str]) -> Iterator[str]:
    for name in sorted(existing):
        path = f"{root}/{name}"
        if not os.path.isfile(path) and os.path.exists(path):  # noqa: PTH110, PTH113
            yield f"{path}: an output file goes here, and this is a directory, a device or a pipe"
    for subdirectory in {name.rpartition("/")[0] for name in names}:
        directory = root / subdirectory
        ancestor = next(path for path in (directory, *directory.parents) if path.exists())
        try:
            tempfile.TemporaryFile(dir=ancestor).close()
        except OSError as error:
            yield f"{ancestor}: no file can be created here ({error.strerror})"
