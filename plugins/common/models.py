"""Load fitted values from a model file."""

from functools import lru_cache
from pathlib import Path

from avflow import AvflowError, Model, load_model


def load_cached_model(path: Path) -> Model:
    """Load the model at `path`, or reuse the loaded one if the file has not changed."""
    return _load_model_version(path, path.stat().st_ctime_ns)


@lru_cache(maxsize=2)
def _load_model_version(path: Path, _ctime_ns: int) -> Model:
    return load_model(path)


def find_fitted_value[T](path: Path, value_type: type[T]) -> T | None:
    """Return the first instance of `value_type` in the model at `path`, or None."""
    for groups in load_cached_model(path).fitted.values():
        for value in groups.values():
            if isinstance(value, value_type):
                return value
    return None


def require_fitted_value[T](path: Path | None, value_type: type[T]) -> T:
    """Return the first instance of `value_type` in the model that a node's `start` names.

    Raises:
        AvflowError: If `path` is None, or the model contains no such value.
    """
    if path is None:
        raise AvflowError("either training inputs or a model file as 'start' is required")
    value = find_fitted_value(path, value_type)
    if value is None:
        raise AvflowError(f"{path}: the model contains no fitted '{value_type.__name__}'")
    return value
