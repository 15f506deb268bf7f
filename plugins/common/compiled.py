"""Numba's decorators, imported on first use and cached in the user's cache directory.

By default Numba writes its cache beside the source. That fails in a read-only install, and pip
leaves those directories behind, where they shadow a later editable install.
"""

import tempfile
from collections.abc import Callable
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from types import FunctionType
from typing import Any

from platformdirs import user_cache_path


@cache
def _prepare_cache_directory(configured_directory: str) -> str:
    """Create and return Numba's cache directory, or return "" if it is not writable."""
    directory = Path(configured_directory or user_cache_path("avflow", appauthor=False) / "numba")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return ""
    return str(directory)


class _LazyCompiledFunction:
    """Defers importing Numba, which would double the time of `check` and of an unchanged run."""

    def __init__(self, function: Any, decorator_name: str, options: dict[str, Any]) -> None:
        self._function = function
        self._decorator_name = decorator_name
        self._options = options
        update_wrapper(self, function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._dispatcher(*args, **kwargs)

    @cached_property
    def _dispatcher(self) -> Any:
        import numba

        # Compiled code can call only Numba's dispatchers, so replace the wrappers in its globals.
        code = self._function.__code__
        namespace = dict(self._function.__globals__)
        for name in code.co_names:
            if isinstance(namespace.get(name), _LazyCompiledFunction):
                namespace[name] = namespace[name]._dispatcher
        function = FunctionType(code, namespace, argdefs=self._function.__defaults__)

        # The setting is restored, so that it does not affect the user's own Numba functions.
        config: Any = numba.config
        original_directory = config.CACHE_DIR
        config.CACHE_DIR = _prepare_cache_directory(original_directory)
        try:
            decorator = getattr(numba, self._decorator_name)
            return decorator(cache=bool(config.CACHE_DIR), **self._options)(function)
        finally:
            config.CACHE_DIR = original_directory


def compiled(decorator_name: str = "njit", **options: Any) -> Callable[[Any], Any]:
    """Return a decorator that applies `numba.<decorator_name>(**options)` on the first call."""
    return lambda function: _LazyCompiledFunction(function, decorator_name, options)
