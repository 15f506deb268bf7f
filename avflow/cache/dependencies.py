"""A dependency is something outside a result's key, with the value that the result saw."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ..storage.files import FileInfo
from ..storage.remote import RemoteStorage, UnreadableObjectError
from .digests import FileDigests, hash_json
from .files import FileState, TreeTooLargeError, get_file_state, get_signature
from .imports import parse_source
from .libraries import Libraries
from .states import MAX_TREE_FILE_COUNT, get_state

ABSENT = "absent"
# The value of something that changed while it was in use. It matches no current value.
UNKNOWN = "unknown"
# The names of `location` dependencies, besides the names of modules.
CORPUS_ROOT = "corpus"
WORKING_DIRECTORY = "."


class Dependency(NamedTuple):
    kind: str
    """A `ReadKind`, or one of `source`, `library`, `column`, `url` and `location`."""
    name: str
    value: str

    def describe(self) -> str:
        match self.kind:
            case "variable":
                return f"the environment variable {self.name}"
            case "environment":
                return "the set of environment variables"
            case "program":
                return f"the program {self.name}"
            case "column":
                return f"the column '{json.loads(self.name)[-1]}'"
            case "location":
                return f"the location of {self.name.removeprefix('avflow_file_')}"
        return self.name


class Resolver:
    """Computes the value of a dependency, in the same way on the driver and on the workers."""

    def __init__(
        self,
        files: FileDigests,
        corpus_root: Path | None,
        hash_column: Callable[[str], str] | None = None,
    ) -> None:
        self.files = files
        self._corpus_root = corpus_root
        self._hash_column = hash_column
        self._libraries = Libraries()

    def resolve(self, kind: Any, name: str) -> Dependency:
        """Return the dependency with its current value."""
        try:
            return Dependency(kind, name, self._get_current_value(kind, name))
        except TreeTooLargeError:
            return Dependency(kind, name, "too large")
        except OSError, KeyError:
            return Dependency(kind, name, ABSENT)

    def resolve_state(self, kind: str, name: str, state: Any) -> Dependency:
        """Return the dependency for a `state` from `get_state`.

        A tree or a large file is hashed now, so the caller must check that it is unchanged.
        """
        if state is None:
            value = ABSENT
        elif kind == "file":
            value = self._describe_file(name, state)
        elif kind == "program":
            value = self._describe_file(state, get_file_state(state)._replace(link_target=""))
        elif kind == "tree":
            value = self.files.hash_covered_files(Path(name), MAX_TREE_FILE_COUNT).hex()
        else:  # Only a digest is stored, because a variable may hold a password.
            value = hash_json([name, state]).hex()
        return Dependency(kind, name, value)

    def _get_current_value(self, kind: Any, name: str) -> str:
        match kind:
            case "file" if not os.path.islink(name) and os.path.isfile(name):  # noqa: PTH113, PTH114
                return self._describe_file(name, FileState(get_signature(name)))
            case "tree":
                return self.resolve_state(kind, name, get_signature(name)).value
            case "source":
                return parse_source(Path(name).read_bytes(), Path(name).suffix).digest
            case "library":
                return hash_json(self._libraries.get_digests([name])).hex()
            case "column" if self._hash_column:
                return self._hash_column(name)
            case "url":
                return _resolve_url(name)
            case "location" if name == CORPUS_ROOT:
                return str(self._corpus_root)
            case "location" if name == WORKING_DIRECTORY:
                return str(Path.cwd())
            case "location":
                return str(getattr(sys.modules[name], "__file__", None))
        return self.resolve_state(kind, name, get_state((kind, name))).value

    def _describe_file(self, path: str, state: FileState) -> str:
        if state.signature is None:
            content = "directory" if state.is_directory else ABSENT
        else:
            digest = state.digest or self.files.get_version(path)[1]
            content = digest.hex() if digest else "unreadable"
        return f"{content} via {state.link_target}" if state.link_target else content


def describe_remote_file(info: FileInfo | None) -> str:
    """Return the value of a `url` dependency."""
    return hash_json(info).hex() if info else ABSENT


def _resolve_url(url: str) -> str:
    try:
        return describe_remote_file(RemoteStorage(url).read_file_info())
    except UnreadableObjectError:
        return "unreadable"
