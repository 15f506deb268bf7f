"""Write the nodes that a notebook or a script defines to a plugin file.

They are then digested, sent to workers and loaded in the same way as any other plugin file.
"""

import hashlib
import io
import operator
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import CodeType, FunctionType, GenericAlias, ModuleType
from typing import Any, TypeAliasType

import cloudpickle

from ..support.errors import UsageError
from .annotations import expand_aliases, resolve_type_hints
from .nodes import SESSION_PLUGIN, is_node

# A code object's attributes, except for its file name and line numbers.
CODE_ATTRIBUTES = (
    "co_code co_consts co_names co_varnames co_freevars co_cellvars co_flags co_argcount "
    "co_posonlyargcount co_kwonlyargcount co_exceptiontable co_qualname"
).split()
LOCATION_ATTRIBUTES = frozenset({"__firstlineno__"})
# The pickle differs between processes, so it is the docstring, which the file's digest omits.
PLUGIN_TEMPLATE = """
"{pickled}"
import cloudpickle
{imports}
IS_SESSION = True
CONTENT_DIGEST = "{digest}"
globals().update(cloudpickle.loads(bytes.fromhex(__doc__)))
"""


class _SessionPickler(cloudpickle.Pickler):
    """Pickles definitions of `__main__` by value, and collects the modules that they refer to."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.module_names: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        alias = value.__origin__ if type(value) is GenericAlias else value
        if isinstance(alias, TypeAliasType) and alias.__module__ == "__main__":
            # An alias is pickled by name, and a worker has another `__main__`.
            return operator.getitem, ([expand_aliases(value)], 0)
        if isinstance(value, FunctionType | type) and value.__module__ == "__main__":
            # cloudpickle keeps a class's annotations only if they have been evaluated.
            with suppress(NameError):
                resolve_type_hints(value)
        module_name = _get_module_name(value)
        if module_name != "__main__" and getattr(sys.modules.get(module_name), "__spec__", None):
            self.module_names.add(module_name)
        return super().reducer_override(value)


class _CanonicalPickler(_SessionPickler):
    def persistent_id(self, value: Any) -> Any:
        """Replace what differs between processes, or after an edit to a comment."""
        if type(value) in (set, frozenset):
            return type(value).__name__, sorted(map(_compute_digest, value))
        if type(value) is CodeType:
            return [getattr(value, name) for name in CODE_ATTRIBUTES]
        if type(value) is dict and not LOCATION_ATTRIBUTES.isdisjoint(value):
            return [item for item in value.items() if item[0] not in LOCATION_ATTRIBUTES]
        if type(value) is str:
            # cloudpickle gives each class a random ID.
            if value in cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID:
                return b""
            # As bytes, because a pickle shows which strings are interned.
            return f"text {value}".encode(errors="surrogatepass")
        return None


def write_session_plugin(nodes: Sequence[Any]) -> Path:
    """Return a temporary plugin file with `nodes` and the current globals that they use.

    Raises:
        UsageError: If an element is not a node, two have one name, or one cannot be pickled.
    """
    for target in nodes:
        if not is_node(target):
            raise UsageError(
                f"a plugin is a .py file, or a function or class with @node: {target!r}"
            )
    nodes_by_name = {target.__name__: target for target in nodes}
    if len(nodes_by_name) < len(set(nodes)):
        raise UsageError("two of the session's nodes have the same name")

    buffer = io.BytesIO()
    pickler = _SessionPickler(buffer)
    try:
        pickler.dump(nodes_by_name)
        digest = _compute_digest(nodes_by_name)
    except Exception as error:  # An object's `__reduce__` may raise anything.
        names = ", ".join(nodes_by_name)
        raise UsageError(f"{names} use a value that cannot be copied: {error}") from error

    imports = "\n".join(f"import {name}" for name in sorted(pickler.module_names))
    source = PLUGIN_TEMPLATE.format(imports=imports, pickled=buffer.getvalue().hex(), digest=digest)
    source_digest = hashlib.sha256(source.encode()).hexdigest()[:16]
    path = Path(_get_temporary_directory().name, source_digest, f"{SESSION_PLUGIN}.py")
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        path.write_text(source)
    return path


def _compute_digest(value: Any) -> str:
    buffer = io.BytesIO()
    _CanonicalPickler(buffer).dump(value)
    return hashlib.sha256(buffer.getvalue()).hexdigest()


def _get_module_name(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    definition = value if callable(value) else type(value)
    return str(getattr(definition, "__module__", ""))


@cache
def _get_temporary_directory() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="avflow-")
