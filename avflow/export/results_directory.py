"""The output directory of a run."""

import json
import posixpath
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from ..corpus.corpus import Corpus
from ..formats import format1
from ..storage.backends import open_storage
from ..storage.files import compute_bytes_digest, escape_file_name
from ..storage.inputs import InputFiles
from ..storage.locations import join_location
from ..storage.output_manifest import Command, OutputManifest
from ..storage.outputs import OutputDirectory
from ..storage.records import REPORT, RUN_RECORD
from ..storage.workers import Workers
from ..support.errors import UsageError
from .identity import identify_command
from .value_files import OUTPUT_SUFFIXES


def list_result_files(directory: Path | str) -> list[Path | str]:
    """Return the path or URL of each file that the run in `directory` saved."""
    record = json.loads(open_storage(directory, "").read(RUN_RECORD))
    return [join_location(directory, name) for name in (*record["files"], REPORT, RUN_RECORD)]


class ResultsDirectory(OutputDirectory):
    """`item_ids` are those of the run's corpora. The other arguments are `OutputDirectory`'s."""

    def __init__(
        self,
        directory: Path | str,
        command: Command,
        inputs: InputFiles,
        item_ids: Collection[str],
        *,
        overwrite: bool,
        workers: Workers,
    ) -> None:
        super().__init__(directory, command, inputs, overwrite=overwrite, workers=workers)
        self._item_ids = item_ids
        if not self.storage.is_remote and self.storage.root in inputs:
            raise UsageError(
                f"{directory}: the results would be written over the corpus; choose another output"
            )

    def check_output_names(self, output_names: Iterable[str]) -> None:
        """Raise a `UsageError`, before any work, if these outputs could not be saved."""
        names = [RUN_RECORD, REPORT]
        subdirectories = self.storage.list_directories("")
        for stem in map(escape_file_name, output_names):
            if stem == Path(RUN_RECORD).stem:
                raise UsageError(
                    f"an output cannot be called 'run', because {RUN_RECORD} is the record"
                )
            names += [f"{stem}{suffix}" for suffix in OUTPUT_SUFFIXES]
            if stem not in subdirectories:
                continue
            item_stems = set(map(escape_file_name, self._item_ids))
            for name in self.storage.list_tree(stem):
                file_stem, suffix = posixpath.splitext(posixpath.basename(name))
                if suffix in OUTPUT_SUFFIXES and (file_stem in item_stems or "=" in file_stem):
                    names.append(name)
        self.check_replaceable(names)

    def holds_results(self) -> bool:
        """Whether it holds another command's run, or more of this one's than a failure report."""
        names = self.earlier.names
        names = names - {RUN_RECORD, REPORT} if names else {RUN_RECORD}
        return bool(self.storage.read_versions(names))

    def read_stored_manifest(self) -> OutputManifest | None:
        return super().read_stored_manifest() or self._convert_run_record()

    def _convert_run_record(self) -> OutputManifest | None:
        """Return a manifest for results whose record holds the digests of their files."""
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            content = self.storage.read(RUN_RECORD)
            record = json.loads(content)
            digests = format1.get_output_digests(record)
            if digests is None:
                return None
            corpus = Corpus(record["corpus"], Path(), {"id": []})
            command = identify_command("run", record["command"], corpus, step_names=())
            manifest = self.create_manifest(command)
            manifest.digests = digests | {RUN_RECORD: compute_bytes_digest(content)}
            failed_ids = {failure["item"] for failure in record["failures"]}
            manifest.succeeded_ids = sorted(set(self._item_ids) - failed_ids)
            return manifest
        return None
