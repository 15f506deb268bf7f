"""Collect the corpus readers of avflow and its plugins, and choose one for a path."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import entry_points
from pathlib import Path

from ..plugin.hooks import CorpusReader, CorpusTable
from ..plugin.registry import Registry
from ..support.errors import AvflowError, UsageError, format_suggestion
from . import readers

# Plugins are imported on demand, so a package lists those that take part in detection here.
ENTRY_POINT_GROUP = "avflow.corpus_readers"


def read_corpus_table(
    path: Path, corpus_format: str | None = None, registry: Registry | None = None
) -> CorpusTable:
    """Read the file or directory at `path`.

    Args:
        corpus_format: The name of a reader. By default, the reader that detects `path` is used,
            and a plugin's reader takes precedence over the built-in ones.
        registry: Provides the plugins' readers. Without it, there are only the built-in ones.

    Raises:
        UsageError: If `corpus_format` is unknown, if the readers of two plugins detect `path`,
            or if the reader fails.
    """
    builtin_readers = readers.avflow_corpus_readers()
    plugin_readers = {}
    if registry is not None and corpus_format not in builtin_readers:
        plugin_readers = _load_plugin_readers(registry, corpus_format)
    all_readers = {**plugin_readers, **builtin_readers}

    if corpus_format is None:
        corpus_format = _detect_plugin_format(path, plugin_readers)
    if corpus_format is None:
        corpus_format = next(
            name for name, reader in builtin_readers.items() if reader.detect(path)
        )
    if corpus_format not in all_readers:
        hint = format_suggestion(corpus_format, all_readers)
        raise UsageError(f"unknown corpus format '{corpus_format}'{hint}")
    if corpus_format in builtin_readers:
        return builtin_readers[corpus_format].read(path)
    with _report_plugin_errors(f"{path}: corpus reader '{corpus_format}'"):
        table = plugin_readers[corpus_format].read(path)
        _validate_table(table)
    return table


def _load_plugin_readers(registry: Registry, corpus_format: str | None) -> dict[str, CorpusReader]:
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        with _report_plugin_errors(f"plugin '{entry_point.name}' ({entry_point.value})"):
            if entry_point.name in registry.plugin_names:
                registry.load_plugin(
                    entry_point.name
                )  # The registry must trace the import of nodes.
            module = entry_point.load()
            if not registry.manager.is_registered(module):
                registry.manager.register(module)
    plugin_readers = _call_reader_hooks(registry)
    if corpus_format is None or corpus_format in plugin_readers:
        return plugin_readers
    for plugin_name in registry.plugin_names:
        with suppress(UsageError):
            registry.load_plugin(plugin_name)
    return _call_reader_hooks(registry)


def _call_reader_hooks(registry: Registry) -> dict[str, CorpusReader]:
    """Return the readers of the plugins that `registry` has imported."""
    providers = dict.fromkeys(readers.avflow_corpus_readers(), "avflow")
    plugin_readers = {}
    for implementation in registry.manager.hook.avflow_corpus_readers.get_hookimpls():
        plugin_name = implementation.plugin_name
        with _report_plugin_errors(f"plugin '{plugin_name}': avflow_corpus_readers"):
            hook_result = dict(implementation.function())  # type: ignore[call-overload]
        for name, reader in hook_result.items():
            if name in providers:
                raise UsageError(
                    f"corpus format '{name}' is defined by both '{providers[name]}' and "
                    f"'{plugin_name}'"
                )
            providers[name] = plugin_name
            plugin_readers[name] = reader
    return plugin_readers


def _detect_plugin_format(path: Path, plugin_readers: dict[str, CorpusReader]) -> str | None:
    matching_names = []
    for name, reader in sorted(plugin_readers.items()):
        with _report_plugin_errors(f"{path}: corpus reader '{name}'"):
            if reader.detect(path):
                matching_names.append(name)
    if len(matching_names) > 1:
        raise UsageError(
            f"{path}: the corpus formats {', '.join(matching_names)} all match; "
            "choose one with --corpus-format"
        )
    return matching_names[0] if matching_names else None


def _validate_table(table: object) -> None:
    if not isinstance(table, CorpusTable):
        raise TypeError(f"read must return a CorpusTable, got {type(table).__name__}")
    lengths = {name: len(values) for name, values in table.columns.items()}
    if table.line_numbers is not None:
        lengths["line_numbers"] = len(table.line_numbers)
    if len(set(lengths.values())) > 1:
        raise ValueError(f"all columns must have one length, got {lengths}")
    for name, values in table.columns.items():
        for value in values:
            if not isinstance(value, str):
                raise TypeError(f"column '{name}' must contain strings, got {value!r}")


@contextmanager
def _report_plugin_errors(subject: str) -> Iterator[None]:
    """Convert an unexpected exception in a plugin's code to a `UsageError` about `subject`."""
    try:
        yield
    except AvflowError:
        raise
    except Exception as error:
        raise UsageError(f"{subject} failed: {type(error).__name__}: {error}") from error
