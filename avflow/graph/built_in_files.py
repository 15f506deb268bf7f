"""Locate the built-in graphs and models."""

from importlib.util import find_spec
from pathlib import Path

BUILT_IN_DIRECTORY = Path(find_spec("avflow_graphs").origin).parent  # type: ignore[arg-type, union-attr]


def resolve_file_name(name: Path, directory: Path) -> Path:
    """Return the path `name` in `directory`, or else the built-in model of that name, if any."""
    path = directory / name
    built_in_path = BUILT_IN_DIRECTORY / name.name
    is_model_name = name.suffix == ".model" and len(name.parts) == 1
    if is_model_name and not path.exists() and built_in_path.exists():
        return built_in_path
    return path
