"""What this process has seen plugin code read, for each module and for the running call."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from .files import FileVersion
from .libraries import find_library

PACKAGE_DIRECTORY = str(Path(__file__).parents[1]) + os.sep

# file         what `open` or `stat` finds at a path
# listing      the names in a directory
# tree         all files that a path covers, for code whose reads cannot be intercepted
# program      the executable that a name resolves to
# variable     one environment variable
# environment  the names of the environment variables
type ReadKind = Literal["file", "listing", "tree", "program", "variable", "environment"]
type Read = tuple[ReadKind, str]
PATH_KINDS = ("file", "listing", "tree")


@dataclass
class ModuleRecord:
    """A plugin module. Its reads count for every later call of a node that uses it."""

    source: bytes
    """The source file as it was when the module was executed."""
    imports: set[str] = field(default_factory=set)
    """The source files of the modules that it loaded."""
    reads: dict[Read, list[Any]] = field(default_factory=dict)
    """Each distinct state in which it found what it read."""
    read_log: list[tuple[Read, Any]] = field(default_factory=list)
    """The same in order, so that a trace can be extended by the new entries alone."""
    state_change_count: int = 0
    """How many calls read something and changed its state."""
    written: set[str] = field(default_factory=set)
    """The paths that it wrote or deleted, which are its own state and not its input."""


@dataclass(slots=True)
class CallRecord:
    """One call of a node."""

    module_files: list[str]
    """The source files of the node's modules. The first defines the node."""
    parameters: dict[str, FileVersion]
    """The files that its parameters cover. The result's key includes these and `inputs`."""
    inputs: dict[str, FileVersion] = field(default_factory=dict)
    shared_values: list[Any] = field(default_factory=list)
    """The arguments that outlive the call, such as a fitted model."""
    reads: dict[Read, Any] = field(default_factory=dict)
    """The state in which it first found what it read."""
    opened: set[str] = field(default_factory=set)
    """The files that it opened, as opposed to those that it only tested for."""
    written: set[str] = field(default_factory=set)
    snapshot: Any = None
    """The `StateSnapshot` from before its first read."""
    device: str = "cpu"
    """Where the node computes, as does any graph that it runs."""


@dataclass
class ProcessRecord:
    modules: dict[str, ModuleRecord] = field(default_factory=dict)
    """By source file."""
    revision: int = 0
    """Increases with every change to `modules`."""
    code_revision: int = 0
    """Increases when a module is executed or imported."""
    call: CallRecord | None = None
    plugin_modules: set[str] = field(default_factory=set)
    """The names of the modules that were loaded as plugins."""
    plugin_packages: set[str] = field(default_factory=lambda: {"avflow_plugins"})
    """Installed packages that hold plugins. They count by their source, not their version."""

    def add_module_read(self, module: ModuleRecord, read: Read, state: Any) -> None:
        states = module.reads.setdefault(read, [])
        if state not in states:
            states.append(state)
            module.read_log.append((read, state))
            self.revision += 1

    def add_module_import(self, module: ModuleRecord, file: str) -> None:
        if file not in module.imports:
            module.imports.add(file)
            self.code_revision += 1
            self.revision += 1


process_record = ProcessRecord()


def is_plugin_file(path: str) -> bool:
    """Return False for a file of Python, of avflow or of an installed library."""
    library = find_library(path)
    if library is not None and library not in process_record.plugin_packages:
        return False
    return not path.startswith(PACKAGE_DIRECTORY)


def is_within(path: str, roots: set[str]) -> bool:
    """Return whether `path` is one of `roots`, or lies under one."""
    while roots and path:
        if path in roots:
            return True
        path = path.rpartition(os.sep)[0]
    return False
