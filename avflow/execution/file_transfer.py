"""Send plugin files and parameter files to workers that cannot see them."""

import hashlib
import os
from collections.abc import Container, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..cache.files import get_signature, list_covered_files, to_absolute_name
from ..cache.imports import ModuleReference, find_closure
from ..graph.instances import Instance
from ..plugin.plugin_files import MODULE_PREFIX
from ..storage.files import get_user_cache_directory, write_atomically
from .batches import WorkerSetup

# A larger parameter must be on a file system that the workers share.
MAX_PARAMETER_BYTES = 500_000_000


def read_files_to_send(plugin_files: list[Path], instances: Iterable[Instance]) -> dict[str, bytes]:
    """Return the content of the plugin files, their helpers and the parameters' files, by path."""
    roots = [ModuleReference(MODULE_PREFIX + file.stem, file) for file in plugin_files]
    code = find_closure(roots, observed=True)
    paths = []
    for module_path in map(Path, (*code.files, *code.indexes)):
        if any(module_path.is_relative_to(file.parent) for file in plugin_files):
            paths.append(module_path)
    for path in dict.fromkeys(path for instance in instances for path in instance.paths):
        covered_files = list_covered_files(path)
        if sum(file.stat().st_size for file in covered_files) < MAX_PARAMETER_BYTES:
            paths += covered_files
    return {to_absolute_name(path): path.read_bytes() for path in paths}


def localize_setup(setup: WorkerSetup) -> WorkerSetup:
    """Return `setup` with local copies of the sent files, unless this machine has them all."""
    if all(_has_content(Path(name), content) for name, content in setup.sent_files.items()):
        return setup
    local_paths = _write_copies(setup.sent_files)

    def localize_path(name: str) -> str:
        name = to_absolute_name(name)
        return local_paths.get(name, name)

    def localize_data(data: Any, parameter_paths: Container[str]) -> Any:
        if isinstance(data, dict):
            return {key: localize_data(value, parameter_paths) for key, value in data.items()}
        if isinstance(data, list):
            return [localize_data(value, parameter_paths) for value in data]
        if isinstance(data, str) and to_absolute_name(data) in parameter_paths:
            return localize_path(data)
        return data

    steps = []
    parameter_files = []
    for step, versions in zip(setup.steps, setup.parameter_files, strict=True):
        steps.append(step | {"with": localize_data(step["with"], versions)})
        local_versions = {}
        for name, (_, digest) in versions.items():
            local_path = localize_path(name)
            local_versions[local_path] = get_signature(local_path), digest
        parameter_files.append(local_versions)
    plugin_files = [localize_path(name) for name in setup.plugin_files]
    return replace(setup, steps=steps, parameter_files=parameter_files, plugin_files=plugin_files)


def _has_content(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


def _write_copies(files: dict[str, bytes]) -> dict[str, str]:
    """Write `files` to the user's cache, and return the copy of each file and of its parents."""
    hasher = hashlib.sha256()
    for name, content in files.items():
        hasher.update(os.fsencode(name) + hashlib.sha256(content).digest())
    root = get_user_cache_directory() / "received" / hasher.hexdigest()[:24]
    local_paths = {}
    for name, content in files.items():
        for path in (Path(name), *Path(name).parents):
            local_paths[str(path)] = str(root.joinpath(*path.parts[1:]))
        copy_path = Path(local_paths[name])
        if not copy_path.exists():
            write_atomically(copy_path, content)
    return local_paths
