"""Detect whether a call stored anything in objects that outlive it.

A call that reads a file and changes no such object cannot pass the content on to a later call, so
the file counts for its own result alone. This holds for any kind of memoization.
"""

import gc
import logging
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

# State with more objects than this is not compared, and is assumed to have changed.
MAX_OBJECT_COUNT = 20_000
# These hold no data of a node. Paths and loggers also fill private caches when they are used.
LEAF_TYPES = (
    *(str, bytes, int, float, ModuleType, CodeType, FrameType, BuiltinFunctionType),
    *(PurePath, logging.Logger),
)


class StateSnapshot:
    """The identity of every object that a call could store something in."""

    def __init__(self, stateful_files: set[str]) -> None:
        """The modules of `stateful_files` are not inspected, and count as changed."""
        self._stateful_files = stateful_files
        self._parts: dict[object, tuple[str, Callable[[], list[Any]], list[Any]]] = {}

    def add_values(self, owner_file: str, values: list[Any], module_name: str = "") -> None:
        """Include everything reachable from `values`."""
        self._add(id(values), owner_file, partial(list_reachable_objects, values, module_name))

    def add_plugin_module(self, file: str, namespace: dict[str, Any]) -> None:
        """Include everything reachable from the module's globals."""
        self._add(id(namespace), file, partial(_list_module_objects, namespace))

    def add_library_module(self, owner_file: str, namespace: dict[str, Any]) -> None:
        """Include the sizes of the module's global caches. A library is too large to traverse."""
        self._add(id(namespace), owner_file, partial(_measure_global_caches, namespace))

    def find_changed_files(self) -> set[str]:
        """Return the source files of the modules that own changed state."""
        changed_files = set(self._stateful_files)
        for file, list_objects, before in self._parts.values():
            if len(before) > MAX_OBJECT_COUNT or not _are_identical(before, list_objects()):
                changed_files.add(file)
        return changed_files

    def _add(self, key: object, file: str, list_objects: Callable[[], list[Any]]) -> None:
        if key not in self._parts and file not in self._stateful_files:
            # The list keeps the objects alive, so that no new object can take one's identity.
            self._parts[key] = file, list_objects, list_objects()


def list_reachable_objects(roots: Iterable[Any], module_name: str = "") -> list[Any]:
    """List `roots` and the data that they refer to, up to just over `MAX_OBJECT_COUNT` objects.

    Modules, the globals of functions, and classes not defined in `module_name` are not entered.
    """
    objects = list(roots)
    visited: set[int] = set()
    for value in objects:
        if len(objects) > MAX_OBJECT_COUNT:
            break
        if id(value) in visited or issubclass(type(value), LEAF_TYPES):
            continue
        visited.add(id(value))
        if type(value) is FunctionType:
            objects += (value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value))
        elif issubclass(type(value), type):
            if value.__module__ == module_name:
                objects += list_global_values(vars(value))
        else:
            objects += gc.get_referents(value)
    return objects


def list_global_values(namespace: Any) -> list[Any]:
    return [value for name, value in list(namespace.items()) if not name.startswith("__")]


def find_module_namespaces(files: Iterable[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the source file and the globals of each loaded module among `files`."""
    requested = set(files)
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and vars(module).get("__file__") in requested:
            yield vars(module)["__file__"], vars(module)


def _list_module_objects(namespace: dict[str, Any]) -> list[Any]:
    return list_reachable_objects(list_global_values(namespace), namespace.get("__name__", ""))


def _measure_global_caches(namespace: dict[str, Any]) -> list[Any]:
    sizes = []
    for value in list_global_values(namespace):
        if issubclass(type(value), dict | list | set):
            sizes.append(len(value))
        elif hasattr(type(value), "cache_info"):
            sizes.append(value.cache_info().misses)
    return [sys.intern(repr(sizes))]


def _are_identical(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second, strict=True))
