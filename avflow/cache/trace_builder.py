"""Turn the record of a node's call into the trace of its result."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ..support.errors import AvflowError
from .attribution import get_node_module
from .dependencies import CORPUS_ROOT, UNKNOWN, WORKING_DIRECTORY, Dependency, Resolver
from .files import FileState, FileVersion, get_signature
from .imports import Closure, get_source
from .interception import ignore_reads
from .packs import Key
from .recorder import is_path_text
from .records import PATH_KINDS, CallRecord, Read, is_within, process_record
from .states import TOO_LARGE, get_state, is_unchanged
from .store import Cache
from .traces import EMPTY_TRACE, write_trace


class ItemRecord:
    """Everything that one item's result depends on besides its key."""

    __slots__ = ("call", "dependencies", "name", "parents")

    def __init__(self, name: str, call: CallRecord) -> None:
        self.name = name
        self.call = call
        self.parents: set[Key] = set()
        """The traces of its inputs."""
        self.dependencies: set[Dependency] = set()

    def add_text_argument(self, text: str) -> None:
        """Depend on the path that `text` names, if any, since native code may open it."""
        with ignore_reads():
            if is_path_text(text):
                read: Read = ("tree", os.path.abspath(text))  # noqa: PTH100
                self.call.reads[read] = get_state(read)


def require_unchanged_inputs(call: CallRecord, resolver: Resolver) -> None:
    """Raise an `AvflowError` if a file no longer has the content that the result's key names."""
    for path, version in call.inputs.items():
        _require_version(path, version, resolver)
    for path in call.opened:
        if path in call.parameters:
            _require_version(path, call.parameters[path], resolver)


def _require_version(path: str, version: FileVersion, resolver: Resolver) -> None:
    signature, digest = version
    if get_signature(path) == signature:
        return
    if digest is None or resolver.files.get_version(path)[1] != digest:
        raise AvflowError(f"{path} changed during the run")


class TraceBuilder:
    """Builds the traces of one step's results."""

    def __init__(
        self,
        cache: Cache,
        resolver: Resolver,
        *,
        find_code: Callable[..., Closure],
        module_files: list[str],
        expected_code: dict[str, str],
        plugin_module: str | None,
        run_start_ns: int,
    ) -> None:
        """
        Args:
            find_code: Returns the node's modules and libraries, given `observed`.
            module_files: The list that the calls' records share. It is extended in place.
            expected_code: The digest that the key has for each module, by name.
            plugin_module: The module from whose location the node may build paths.
            run_start_ns: A file that is newer than this may be a scratch file of the node.
        """
        self._cache = cache
        self._resolver = resolver
        self._find_code = find_code
        self._expected_code = expected_code
        self._plugin_module = plugin_module
        self._run_start_ns = run_start_ns
        self._keyed_code = find_code(observed=False)
        self._module_files = module_files
        self._module_files += self._keyed_code.files.keys() - module_files
        self._revision = self._code_revision = -1
        self._module_trace = EMPTY_TRACE
        self._log_lengths: dict[str, int] = {}
        self._module_dependencies: set[Dependency] = set()
        self._merged_traces: dict[frozenset[Key], Key] = {}
        self._tree_dependencies: dict[str, tuple[Any, Dependency]] = {}

    def build_trace(self, item: ItemRecord, returned_paths: list[Path], payload: bytes) -> Key:
        """Return the key of the trace for the result `payload`, which holds `returned_paths`."""
        call = item.call
        if call.reads or call.written or returned_paths:
            with ignore_reads():
                output_paths = _find_output_paths(call, returned_paths, payload)
                item.dependencies.update(self._resolver.resolve("file", p) for p in output_paths)
                item.dependencies.update(self._resolve_call_reads(call, output_paths))
        if self._revision != process_record.revision:
            with ignore_reads():
                self._update_module_trace()
        if not item.parents and not item.dependencies:
            return self._module_trace
        parents = frozenset((*item.parents, self._module_trace))
        if item.dependencies:
            return write_trace(self._cache, item.dependencies, parents)
        if parents not in self._merged_traces:
            self._merged_traces[parents] = write_trace(self._cache, (), parents)
        return self._merged_traces[parents]

    def _resolve_call_reads(self, call: CallRecord, output_paths: set[str]) -> Iterator[Dependency]:
        for read, state in list_external_reads(call):
            kind, name = read
            if kind in PATH_KINDS and name in output_paths:
                continue
            yield from self._resolve_read(read, state, is_edit_an_error=name in call.opened)
            if (
                kind in PATH_KINDS
                and call.inputs
                and Path(name).is_absolute()
                and not self._is_beside_plugin(name)
            ):
                # The path may be derived from an input's, even if it lies outside the corpus.
                yield self._resolver.resolve("location", CORPUS_ROOT)

    def _update_module_trace(self) -> None:
        """Add what the node's modules have imported and memoized since the last update."""
        revision, code_revision = process_record.revision, process_record.code_revision
        dependencies: list[Dependency] = []
        if self._code_revision != code_revision:
            code = self._find_code(observed=True)
            self._module_files += code.files.keys() - self._module_files
            for library in code.libraries - self._keyed_code.libraries:
                dependencies.append(self._resolver.resolve("library", library))
            for file in self._keyed_code.files:
                if code.sources[file] != self._keyed_code.sources[file]:
                    dependencies.append(Dependency("source", file, get_source(Path(file)).digest))
            for file in code.files.keys() - self._log_lengths.keys():
                dependencies += self._resolve_source_file(file)
        log_lengths = dict.fromkeys(self._module_files, 0)
        for file in log_lengths.keys() & process_record.modules.keys():
            module = process_record.modules[file]
            log_lengths[file] = len(module.read_log)
            for read, state in module.read_log[self._log_lengths.get(file, 0) :]:
                if read in module.reads:  # Otherwise the module has since written to it.
                    dependencies += self._resolve_read(read, state, is_edit_an_error=False)
        new_dependencies = set(dependencies) - self._module_dependencies
        self._module_trace = write_trace(self._cache, new_dependencies, [self._module_trace])
        self._module_dependencies |= new_dependencies
        self._log_lengths = log_lengths
        self._revision, self._code_revision = revision, code_revision

    def _resolve_source_file(self, file: str) -> Iterator[Dependency]:
        source = get_source(Path(file))
        module_name = self._keyed_code.files.get(file)
        sources = self._keyed_code.sources.get(file, {source})
        if module_name is None:
            yield Dependency("source", file, source.digest)
            yield from self._resolve_locations(file)
        else:
            digest = self._keyed_code.get_digest(file)
            if self._expected_code.get(module_name, digest) != digest:
                raise AvflowError(f"{file} changed during the run")
        # Native code may open any file that a string constant names.
        for name in {name for part in sources for name in part.file_names}:
            for directory in (Path(file).parent, Path.cwd()):
                path = os.path.normpath(directory / name)
                if Path(path).is_file() and not self._is_written(path):
                    read: Read = ("tree", path)
                    yield from self._resolve_read(read, get_state(read), is_edit_an_error=False)

    def _resolve_read(
        self, read: Read, state: Any, *, is_edit_an_error: bool
    ) -> Iterator[Dependency]:
        kind, name = read
        if kind == "tree":
            yield self._resolve_tree(name, state)
        elif isinstance(state, FileState) and state.signature and not is_unchanged(read, state):
            is_older_than_run = state.signature[0] < self._run_start_ns
            if is_edit_an_error and is_older_than_run and state.digest:
                raise AvflowError(f"{name} changed during the run")
            yield Dependency(kind, name, UNKNOWN)
        else:
            yield self._resolver.resolve_state(kind, name, state)
        if kind in PATH_KINDS and Path(name).is_absolute():
            yield from self._resolve_locations(name)

    def _resolve_tree(self, path: str, state: Any) -> Dependency:
        known_state, dependency = self._tree_dependencies.get(path, (None, None))
        if dependency is not None and known_state is state:
            return dependency
        if state == TOO_LARGE or not is_unchanged(("tree", path), state):
            dependency = Dependency("tree", path, UNKNOWN)
        else:
            dependency = self._resolver.resolve_state("tree", path, state)
        if state and len(state) > 1:
            self._tree_dependencies[path] = state, dependency
        return dependency

    def _resolve_locations(self, path: str) -> Iterator[Dependency]:
        """Yield the locations that `path` may be derived from. Elsewhere it would be another."""
        if self._plugin_module:
            yield self._resolver.resolve("location", self._plugin_module)
        for name in (CORPUS_ROOT, WORKING_DIRECTORY):
            location = self._resolver.resolve("location", name)
            if is_within(path, {location.value}):
                yield location

    def _is_beside_plugin(self, path: str) -> bool:
        return is_within(path, {file.rpartition(os.sep)[0] for file in self._module_files})

    def _is_written(self, path: str) -> bool:
        modules = filter(None, map(process_record.modules.get, self._module_files))
        return any(is_within(path, module.written) for module in modules)


def record_memoized_reads(call: CallRecord) -> None:
    """Copy the call's reads to each module whose state it changed. Call this even if it failed."""
    with ignore_reads():
        changed_files = call.snapshot.find_changed_files()
        call.snapshot = None
        modules = [process_record.modules[f] for f in changed_files if f in process_record.modules]
        for module in modules:
            module.state_change_count += 1
            for read, state in list_external_reads(call):
                process_record.add_module_read(module, read, state)


def list_external_reads(call: CallRecord) -> list[tuple[Read, Any]]:
    """List the call's reads and their states, without those of the node's own files."""
    written_by_module = get_node_module(call).written
    reads = []
    for read, state in call.reads.items():
        kind, name = read
        if kind in PATH_KINDS:
            if is_within(name, call.written) or is_within(name, written_by_module):
                continue
            if kind == "listing" and any(is_within(path, {name}) for path in call.written):
                continue
            if kind == "tree" and state is None and get_signature(name):
                continue  # A program or a library created it.
        reads.append((read, state))
    return reads


def _find_output_paths(call: CallRecord, returned: Iterable[Path], payload: bytes) -> set[str]:
    """Return the files that the result names, as a path or as text."""
    paths = {os.path.normpath(path.absolute()) for path in returned}
    for path in call.written:
        if Path(path).name.encode("unicode_escape") in payload:
            paths.add(path)
    return {path for path in paths if path not in call.inputs and path not in call.parameters}
