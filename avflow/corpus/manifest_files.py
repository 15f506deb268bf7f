"""Find the manifests of a directory: `manifest.csv` or the like, or one for each split."""

from collections.abc import Callable
from pathlib import Path

from ..plugin.hooks import CorpusTable
from ..support.errors import UsageError
from .split_names import find_split_suffix, select_split_names
from .splits import list_files
from .tables import add_default_columns

DEFAULT_MANIFEST_NAMES = ("manifest.csv", "manifest.tsv", "manifest.jsonl")
MANIFEST_SUFFIXES = (".csv", ".tsv", ".jsonl", ".jsonl.gz")


def find_default_manifest(directory: Path) -> Path | None:
    paths = (directory / name for name in DEFAULT_MANIFEST_NAMES)
    return next(filter(Path.is_file, paths), None)


def list_manifests(path: Path) -> list[Path]:
    """Return the files that `read_manifests` reads for `path`."""
    single_manifest = _find_single_manifest(path)
    if single_manifest:
        return [single_manifest]
    return list(_find_split_manifests(path))


def read_manifests(path: Path, read_file: Callable[[Path], CorpusTable]) -> CorpusTable:
    """Apply `read_file` to the file `path`, or to the manifests in the directory `path`.

    Raises:
        UsageError: If the directory has no manifest.
    """
    single_manifest = _find_single_manifest(path)
    if single_manifest:
        return read_file(single_manifest)

    tables = {}
    for manifest_path, split in _find_split_manifests(path).items():
        table = read_file(manifest_path)
        add_default_columns(table.columns, manifest_path)
        table.columns.setdefault("split", [split] * len(table.columns["id"]))
        # Lhotse's recordings and supervisions give the same table, with the same source.
        tables[table.source_path or manifest_path] = table
    if not tables:
        raise UsageError(
            f"{path}: expected manifest.csv, .tsv or .jsonl, or a manifest for each split"
        )
    combined_table = _concatenate_tables(list(tables.values()))
    file_names = ", ".join(source_path.name for source_path in tables)
    combined_table.warnings.append(f"its utterances are those of {file_names}")
    return combined_table


def _find_single_manifest(path: Path) -> Path | None:
    return find_default_manifest(path) if path.is_dir() else path


def _find_split_manifests(directory: Path) -> dict[Path, str]:
    """Return the split of each manifest such as `train.csv` or `cuts_test.jsonl.gz`."""
    splits = {}
    for path in list_files(directory, MANIFEST_SUFFIXES):
        split = find_split_suffix(path.name.partition(".")[0])
        if split:
            splits[path] = split
    split_names = select_split_names(splits.values())
    return {path: split for path, split in splits.items() if split in split_names}


def _concatenate_tables(tables: list[CorpusTable]) -> CorpusTable:
    result = CorpusTable({name: [] for table in tables for name in table.columns})
    for table in tables:
        empty_column = [""] * len(table.columns["id"])
        for name, values in result.columns.items():
            values += table.columns.get(name, empty_column)
        result.warnings += table.warnings
    return result
