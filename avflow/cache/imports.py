"""Follow import statements from a source file to all the plugin code and libraries behind it."""

import ast
import hashlib
import importlib.machinery
import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from .definitions import remove_unreachable_definitions
from .libraries import find_library, is_installed
from .records import is_plugin_file, process_record

MODULE_SUFFIXES = (".py", *importlib.machinery.EXTENSION_SUFFIXES)
FILE_NAME = re.compile(r"\A[\w ./\\:-]{1,250}\.(?!py\Z)[A-Za-z]\w{0,11}\Z")


class Import(NamedTuple):
    level: int
    module: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class ParsedSource:
    digest: str
    """Of the syntax tree, without comments and docstrings."""
    imports: tuple[Import, ...] = ()
    is_index: bool = False
    """It only re-exports names from other modules, as most `__init__.py` files do."""
    defines_nodes: bool = False
    file_names: tuple[str, ...] = ()
    """Its string constants that look like file names."""
    mentions_random: bool = False


class ModuleReference(NamedTuple):
    name: str
    file: Path
    imported_names: frozenset[str] | None = None
    """None stands for every name."""
    definitions: frozenset[str] | None = None
    """Only the code that these top-level names can reach counts. None stands for all of it."""


@dataclass
class Closure:
    files: dict[str, str] = field(default_factory=dict)
    """The module name of each source file whose content counts."""
    indexes: set[str] = field(default_factory=set)
    routes: set[str] = field(default_factory=set)
    """The module from which each index re-exports each imported name."""
    libraries: set[str] = field(default_factory=set)
    sources: dict[str, set[ParsedSource]] = field(default_factory=dict)
    """The parts of each of `files` that count."""

    def get_digest(self, file: str) -> str:
        return "".join(sorted({source.digest for source in self.sources[file]}))


def find_closure(roots: Iterable[ModuleReference], *, observed: bool) -> Closure:
    """Return the code that `roots` import. `observed` adds the recorded dynamic imports."""
    closure, pending, visited = Closure(), list(roots), set[ModuleReference]()
    observed_files: list[str] = []
    while pending or observed_files:
        if not pending:
            file = observed_files.pop()
            if not is_plugin_file(file):
                closure.libraries.update(filter(None, [find_library(file)]))
            elif file not in closure.files and file not in closure.indexes:
                pending.append(ModuleReference(Path(file).stem, Path(file)))
            elif file in closure.files:  # A dynamic import can reach any of its definitions.
                pending.append(ModuleReference(closure.files[file], Path(file)))
            continue
        module = pending.pop()
        if module in visited:
            continue
        visited.add(module)
        file, source = str(module.file), get_source(module.file, module.definitions)
        if source.is_index and module.imported_names is not None:
            closure.indexes.add(file)
            closure.routes.update(
                f"{module.name}.{name} from {statement.level} {statement.module}"
                for statement in source.imports
                for name in statement.names
                if name in module.imported_names or name == "*"
            )
        else:
            closure.files.setdefault(file, module.name)
            closure.sources.setdefault(file, set()).add(source)
            if observed and file in process_record.modules:
                observed_files += set(process_record.modules[file].imports) - {file}
        for statement in source.imports:
            reached = list(_resolve_import(module, statement, closure.libraries))
            if source.is_index and module.imported_names is not None:
                # An edit to one node of a package leaves its other nodes' results valid.
                used_names = module.imported_names.intersection(statement.names)
                if not used_names and "*" not in statement.names:
                    reached = [
                        other for other in reached if not get_source(other.file).defines_nodes
                    ]
                elif module.definitions and "*" not in statement.names:
                    reached = [other._replace(definitions=used_names) for other in reached]
            pending += reached
    return closure


def _resolve_import(
    importer: ModuleReference, statement: Import, libraries: set[str]
) -> Iterator[ModuleReference]:
    parts = [part for part in statement.module.split(".") if part]
    if statement.level:
        package = importer.name.split(".")[: None if importer.file.stem == "__init__" else -1]
        base = ".".join(package[: len(package) - statement.level + 1])
        yield from _find_package_modules(
            base, importer.file.parents[statement.level - 1], parts, statement.names
        )
    elif parts[0] not in sys.stdlib_module_names and parts[0] != "avflow":
        package_name = parts[0]
        path = _find_top_level_module(package_name)
        if path and not is_plugin_file(str(path)) and not is_installed(package_name):
            process_record.plugin_packages.add(package_name)  # It has no metadata or version.
        if path is None or not is_plugin_file(str(path)):
            libraries.add(package_name)
        elif path.is_dir():
            yield from _find_package_modules(package_name, path, parts[1:], statement.names)
        else:
            yield ModuleReference(package_name, path)


def _find_package_modules(
    name: str, directory: Path, parts: list[str], names: tuple[str, ...]
) -> Iterator[ModuleReference]:
    """Yield the modules that `from name.parts import names` loads, and their packages."""

    def find_module(
        inner: list[str], imported_names: frozenset[str] | None
    ) -> list[ModuleReference]:
        path = directory.joinpath(*inner)
        candidates = [path / "__init__.py"]
        if inner:
            candidates += [path.with_name(path.name + suffix) for suffix in MODULE_SUFFIXES]
        for file in candidates:
            if file.is_file():
                return [ModuleReference(".".join([name, *inner]), file, imported_names)]
        return []

    # `import a.b` binds `a`, from which anything can be reached.
    for depth in range(len(parts)):
        yield from find_module(parts[:depth], frozenset() if names else None)
    yield from find_module(parts, frozenset(names) if names and "*" not in names else None)
    if directory.joinpath(*parts).is_dir():
        for member in set(names) - {"*"}:
            yield from find_module([*parts, member], None)


def _find_top_level_module(name: str) -> Path | None:
    """Return a top-level module's file or directory, without importing it."""
    try:
        spec = importlib.util.find_spec(name)
    except ImportError, ValueError:
        return None
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    return Path(spec.origin) if spec and spec.origin else None


def get_source(file: Path, definitions: frozenset[str] | None = None) -> ParsedSource:
    """Return `file` as this process loaded it, or else its current content.

    If it defines nodes, only the code that the names `definitions` can reach is included.
    """
    loaded = process_record.modules.get(str(file))
    content = loaded.source if loaded else file.read_bytes()
    source = parse_source(content, file.suffix)
    if definitions and source.defines_nodes:
        return parse_source(content, file.suffix, definitions)
    return source


@lru_cache(maxsize=1024)
def parse_source(
    source: bytes, suffix: str, definitions: frozenset[str] | None = None
) -> ParsedSource:
    try:
        tree = ast.parse(source) if suffix == ".py" else None
    except SyntaxError:
        tree = None
    if tree is None:
        return ParsedSource(hash_source(source))
    if definitions:
        remove_unreachable_definitions(tree, definitions)
    imports = []
    file_names = set()
    defines_nodes = False
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [Import(0, alias.name, ()) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = tuple(alias.name for alias in node.names)
            imports.append(Import(node.level, node.module or "", names))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            file_names.update(FILE_NAME.findall(node.value))
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [statement for statement in node.body if not _is_docstring(statement)]
            for decorator in getattr(node, "decorator_list", ()):
                function = getattr(decorator, "func", decorator)
                defines_nodes |= ast.unparse(function).endswith("node")
    dump = ast.dump(tree)
    return ParsedSource(
        digest=hash_source(dump.encode()),
        imports=tuple(imports),
        is_index=all(map(_is_reexport, tree.body)),
        defines_nodes=defines_nodes,
        file_names=tuple(sorted(file_names)),
        mentions_random="random" in dump,
    )


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _is_reexport(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ImportFrom):
        return all(alias.asname in (None, alias.name) for alias in statement.names)
    return isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "__all__"


def hash_source(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]
