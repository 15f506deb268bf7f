"""Find and digest the code that a node's results depend on."""

import sys
from functools import cache
from pathlib import Path

from ..cache.imports import Closure, ModuleReference, find_closure, hash_source
from ..cache.libraries import Libraries, require_not_reinstalled
from ..cache.records import PACKAGE_DIRECTORY
from ..support.errors import UsageError
from .built_in_sources import BUILT_IN_PACKAGE
from .nodes import Node

# The parts of avflow that determine a node's arguments, or what is stored of its result.
ENGINE_SOURCE_PATTERNS = (
    "algorithms/*.py",
    "corpus/label_files.py",
    "corpus/textgrid.py",
    "execution/chunking.py",
    "execution/fields.py",
    "media/*.py",
    "plugin/codec.py",
    "plugin/core_nodes.py",
    "plugin/torch_*.py",
    "support/text.py",
    "types/*.py",
)
# Every node's inputs pass through these.
ENGINE_LIBRARIES = frozenset({"av", "numpy"})


def is_built_in(node: Node) -> bool:
    return node.target.__module__.partition(".")[0] in ("avflow", BUILT_IN_PACKAGE)


def is_session_node(node: Node) -> bool:
    """Return whether `node` was defined in a notebook or a script."""
    return hasattr(node.plugin, "IS_SESSION")


def get_source_file(node: Node) -> str:
    """Return the file that defines `node`.

    Raises:
        UsageError: If its module has no file.
    """
    module = node.plugin
    if not is_session_node(node):
        module = sys.modules.get(node.target.__module__) or module
    file = getattr(module, "__file__", None)
    if not file:
        raise UsageError(f"node '{node.name}' must be defined in a file, so that edits are seen")
    return file


def find_node_code(node: Node, *, observed: bool) -> Closure:
    """Return the modules and libraries behind `node`. `observed` adds recorded dynamic imports."""
    plugin = node.plugin
    module_name = plugin.__name__ if plugin and is_session_node(node) else node.target.__module__
    # Other nodes in the same file do not count. A built-in file changes only with a release.
    definitions = None
    if not is_built_in(node) and node.target.__qualname__.isidentifier():
        definitions = frozenset({node.target.__qualname__})
    roots = [ModuleReference(module_name, Path(get_source_file(node)), None, definitions)]
    plugin_file = getattr(plugin, "__file__", None)
    if plugin and plugin_file:
        imported_names = frozenset({node.name.rpartition(".")[2], "avflow_nodes", "avflow_codecs"})
        roots.append(
            ModuleReference(
                plugin.__name__,
                Path(plugin_file),
                imported_names,
                definitions and definitions | imported_names,
            )
        )
    plugin_roots = [root for root in roots if not str(root.file).startswith(PACKAGE_DIRECTORY)]
    return find_closure(plugin_roots, observed=observed)


def compute_code_digests(node: Node, libraries: Libraries) -> dict[str, str]:
    """Return a digest for avflow, for each module behind `node`, and for each library.

    Only import statements are followed, so that every process gets the same result.
    """
    code = find_node_code(node, observed=False)
    library_digests = libraries.get_digests(code.libraries | ENGINE_LIBRARIES)
    require_not_reinstalled(library_digests)
    digests = {"avflow": _compute_engine_digest()}
    for file, module_name in code.files.items():
        digests[module_name] = code.get_digest(file)
    for name, digest in library_digests.items():
        digests[f"{name} (library)"] = digest
    digests[f"{node.name} (imports)"] = hash_source("".join(sorted(code.routes)).encode())
    return digests


@cache
def _compute_engine_digest() -> str:
    package = Path(PACKAGE_DIRECTORY)
    files = sorted(file for pattern in ENGINE_SOURCE_PATTERNS for file in package.glob(pattern))
    return hash_source(b"".join(file.read_bytes() for file in files))
