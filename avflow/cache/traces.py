"""A trace is a set of dependencies and of parent traces.

It is stored in the cache under its own digest, and each result names one. A result is reused only
while every dependency of its trace, and of the trace's ancestors, has the recorded value.
"""

import json
from collections.abc import Container, Iterable, Iterator

from .dependencies import Dependency, Resolver
from .digests import hash_bytes
from .packs import Key
from .store import TRACES, Cache, MissingResultError

EMPTY_TRACE = b""


def write_trace(cache: Cache, dependencies: Iterable[Dependency], parents: Iterable[Key]) -> Key:
    """Add a trace to `cache`, and return its key."""
    sorted_dependencies = sorted(set(dependencies))
    parent_keys = sorted(set(parents) - {EMPTY_TRACE})
    if not sorted_dependencies and len(parent_keys) < 2:
        return parent_keys[0] if parent_keys else EMPTY_TRACE
    payload = json.dumps([sorted_dependencies, [key.hex() for key in parent_keys]]).encode()
    key = hash_bytes(payload)
    cache.add(TRACES, key, payload)
    return key


def read_trace(cache: Cache, trace: Key) -> tuple[list[Dependency], list[Key]]:
    dependencies, parents = json.loads(cache.get_namespace(TRACES).read(trace))
    return [Dependency(*fields) for fields in dependencies], list(map(bytes.fromhex, parents))


def walk_traces(cache: Cache, traces: Iterable[Key]) -> Iterator[tuple[Key, list[Dependency]]]:
    """Yield each of `traces` and of their ancestors once. Missing traces are skipped."""
    pending = list(traces)
    visited: set[Key] = set()
    while pending:
        trace = pending.pop()
        if trace in visited:
            continue
        visited.add(trace)
        try:
            dependencies, parents = read_trace(cache, trace)
        except MissingResultError:
            continue
        pending += parents
        yield trace, dependencies


class TraceValidator:
    """Compares traces with the current state. Each dependency is resolved once in a run."""

    def __init__(self, cache: Cache, resolver: Resolver) -> None:
        self._cache = cache
        self._resolver = resolver
        self._current: dict[tuple[str, str], Dependency] = {}
        self.verdicts: dict[Key, bool] = {}

    def is_valid(self, trace: Key) -> bool:
        # No recursion: a chain of traces grows by one for each file that a module memoizes.
        pending = [trace]
        # A trace is visited again after its parents, and reading it may be a remote request.
        loaded: dict[Key, tuple[list[Dependency], list[Key]]] = {}
        while pending:
            current = pending.pop()
            if current in self.verdicts:
                continue
            try:
                if current not in loaded:
                    loaded[current] = read_trace(self._cache, current)
            except MissingResultError:
                self.verdicts[current] = False
                continue
            dependencies, parents = loaded[current]
            unchecked_parents = [parent for parent in parents if parent not in self.verdicts]
            if unchecked_parents:
                pending += [current, *unchecked_parents]
            elif all(self.verdicts[parent] for parent in parents):
                self.verdicts[current] = all(map(self.is_current, dependencies))
            else:
                self.verdicts[current] = False
        return self.verdicts[trace]

    def describe_changes(self, traces: Iterable[Key], kinds: Container[str] = ()) -> list[str]:
        """Name the dependencies of `traces` that are not current, of all kinds or of `kinds`."""
        names = set()
        for _, dependencies in walk_traces(self._cache, traces):
            for dependency in dependencies:
                if (not kinds or dependency.kind in kinds) and not self.is_current(dependency):
                    names.add(dependency.describe())
        return sorted(names)

    def is_current(self, dependency: Dependency) -> bool:
        key = dependency.kind, dependency.name
        if key not in self._current:
            self._current[key] = self._resolver.resolve(*key)
        return self._current[key] == dependency
