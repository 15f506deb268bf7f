"""The output manifest: the files that one command wrote in a directory, and their digests."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from .locations import resolve_local_url

# It holds a file for each output, so that concurrent commands need no lock.
MANIFEST_DIRECTORY = ".avflow-outputs"


@dataclass(frozen=True)
class Command:
    """The identity under which files are written. A rerun has the same identity.

    Attributes:
        name: The command, with the options that select a different output.
        sources: What the output is made from: local files as paths, and URLs and names as text.
        corpus_fingerprint: Recognizes the last source, a corpus, after it has been moved.
    """

    name: str
    sources: Sequence[Path | str] = ()
    corpus_fingerprint: str | None = None

    def list_source_names(self, directory: Path | str) -> list[list[str]]:
        """Return each source's absolute path, and its path from the output `directory`.

        Either identifies it, so the outputs can be moved alone or together with their sources.
        """
        source_names = []
        for source in map(resolve_local_url, self.sources):
            if isinstance(source, str):
                source_names.append([source])
                continue
            path = source.resolve()
            names = [str(path)]
            if isinstance(directory, Path) and directory.anchor == path.anchor:
                names.append(os.path.relpath(path, directory))
            source_names.append(names)
        return source_names


@dataclass
class OutputManifest:
    """File names are POSIX paths, relative to the output directory."""

    command: str
    sources: list[list[str]]
    corpus_fingerprint: str | None = None
    digests: dict[str, str] = field(default_factory=dict)
    pending_digests: dict[str, str] = field(default_factory=dict)
    """Of the files that are being written. An interrupted command can thus run again."""
    versions: dict[str, str] = field(default_factory=dict)
    """A store's version of each file. While that is unchanged, the file need not be downloaded."""
    succeeded_ids: list[str] = field(default_factory=list)
    """The corpus items that did not fail."""
    report_digest: str | None = None

    @classmethod
    def from_bytes(cls, content: bytes) -> Self | None:
        """Return None for a corrupt manifest, which entitles a command to replace nothing."""
        try:
            return cls(**json.loads(content))
        except ValueError, TypeError:
            return None

    def as_bytes(self) -> bytes:
        return json.dumps(vars(self)).encode()

    @property
    def names(self) -> set[str]:
        """Those inside the directory, whatever the stored manifest says."""
        names = self.digests.keys() | self.pending_digests.keys()
        return set(filter(_is_inner_name, names))

    def has_same_command(self, other: Self) -> bool:
        if self.command != other.command or len(self.sources) != len(other.sources):
            return False
        pairs = list(zip(self.sources, other.sources, strict=True))
        if self.corpus_fingerprint and self.corpus_fingerprint == other.corpus_fingerprint:
            corpus_was_moved = not Path(self.sources[-1][0]).exists()
            if corpus_was_moved:
                pairs.pop()
        return all(set(names) & set(other_names) for names, other_names in pairs)

    def select_unchanged(self, digests: Mapping[str, str | None]) -> dict[str, str]:
        """Return those of the files' current `digests` that are as the command wrote them."""
        return {
            name: digest
            for name, digest in digests.items()
            if digest and digest in (self.digests.get(name), self.pending_digests.get(name))
        }


def _is_inner_name(name: str) -> bool:
    drive, root, _ = os.path.splitroot(name)
    return not drive and not root and ".." not in name.replace(os.sep, "/").split("/")
