"""Write the steps that a graph names under `manifest` as a new corpus."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..corpus.corpus import Corpus
from ..corpus.cutting import PIECE_INDEX_COLUMN
from ..execution.stored_values import ValueReader, ValueReference
from ..graph.instances import Target
from ..storage.file_writers import AddFile
from ..storage.staging import StagingArea
from ..support.errors import UsageError
from ..types.labels import Labels
from ..types.results import Table
from .outputs import RunOutputs
from .source_columns import get_item_file_name, list_carried_columns, write_carried_files
from .tables import CELL_TYPES, rename_conflicts
from .value_files import get_default_suffix, write_value

MANIFEST_NAME = "manifest.csv"
DROPPED_NAME = "dropped.csv"
STANDARD_COLUMNS = ("id", "speaker", "split", "video", "audio", "text")
DROPPED_COLUMNS = ("source", "start", "end", "reason")
# These columns describe the source recordings, and would be wrong for the new files.
RENAMED_COLUMNS = {"video": "source_file", "start": "source_start", "end": "source_end"}
LEADING_COLUMNS = (*STANDARD_COLUMNS, "source", *RENAMED_COLUMNS.values())


def write_corpus(result: RunOutputs, staging: StagingArea) -> dict[str, Table]:
    """Write the manifest, the files that it lists, and the table of dropped items.

    An utterance is in the manifest only if every one of its columns was computed.

    Returns:
        The two tables, by file name.
    """
    manifest, omitted_files = _write_columns(result, staging)
    dropped = _build_dropped_table(result, omitted_files)
    _write_table(manifest, STANDARD_COLUMNS, staging.add_file(MANIFEST_NAME))
    _write_table(dropped, DROPPED_COLUMNS, staging.add_file(DROPPED_NAME))
    return {MANIFEST_NAME: manifest, DROPPED_NAME: dropped}


def _get_column_targets(result: RunOutputs) -> dict[str, Target]:
    targets = {}
    for name in result.columns:
        if len(result.outputs[name]) > 1:
            raise UsageError(f"a manifest's steps must not vary over a sweep, but '{name}' does")
        _, targets[name] = result.outputs[name][0]
    instances = [target.instance for target in targets.values()]
    corpus_names = {instance.corpus for instance in instances}
    if len(corpus_names) > 1 or any(instance.barrier for instance in instances):
        raise UsageError("a manifest's steps must each have a value for the same utterances")
    return targets


def _write_columns(result: RunOutputs, staging: StagingArea) -> tuple[Table, list[dict[str, str]]]:
    """Write the files of every column.

    Returns:
        The manifest, and a row of `dropped.csv` for each source file that could not be carried.
    """
    targets = _get_column_targets(result)
    instances = [target.instance for target in targets.values()]
    corpus = result.plan.corpora[instances[0].corpus]
    copied_columns = _map_copied_columns(corpus)
    rows: dict[int, dict[str, Any]] = {}
    for row_index in range(len(corpus)):
        if all(result.plan.keys[instance][row_index] for instance in instances):
            rows[row_index] = {
                new_name: corpus.columns[name][row_index]
                for name, new_name in copied_columns.items()
            }
    for name, target in targets.items():
        reader = result.create_reader(target, list(rows))
        items = [(corpus.ids[reference.unit], reference) for reference in reader.references]
        cells = staging.add_files(partial(_write_cells, reader, name), items, reader.size_bytes)
        for row, cell in zip(rows.values(), cells, strict=True):
            row[name] = cell

    omitted_files = []
    for name in list_carried_columns(corpus):
        if name in targets or name in copied_columns.values():
            continue
        paths = write_carried_files(corpus, name, list(rows), staging)
        for (row_index, row), path in zip(rows.items(), paths, strict=True):
            row[name] = path
            if isinstance(path, Exception):
                row[name] = ""
                reason = f"its '{name}' is left empty: {path}"
                omitted_files.append({"source": corpus.ids[row_index], "reason": reason})
    return Table([_order_columns(row) for row in rows.values()]), omitted_files


def _map_copied_columns(corpus: Corpus) -> dict[str, str]:
    """Map each source column that the new manifest copies to its name there."""
    omitted = {*corpus.file_columns, "channel", *RENAMED_COLUMNS}
    if corpus.parent_rows:
        omitted.add(PIECE_INDEX_COLUMN)
    renamed = {name: RENAMED_COLUMNS[name] for name in corpus.columns if name in RENAMED_COLUMNS}
    other_names = [name for name in corpus.columns if name not in omitted]
    return renamed | rename_conflicts(other_names, renamed.values())


def _order_columns(row: dict[str, Any]) -> dict[str, Any]:
    return {name: row[name] for name in LEADING_COLUMNS if name in row} | row


def _write_cells(
    reader: ValueReader, column: str, add_file: AddFile, items: Sequence[tuple[str, ValueReference]]
) -> Iterator[Any]:
    """For each (ID, reference), yield a scalar value, or write a file and yield its name."""
    item_ids, references = zip(*items, strict=True)
    for item_id, value in zip(item_ids, reader.read_values(references), strict=True):
        if type(value) in CELL_TYPES:
            yield value
            continue
        suffix = ".TextGrid" if isinstance(value, Labels) else get_default_suffix(value)
        name = get_item_file_name(column, item_id, suffix)
        write_value(value, add_file(name))
        yield name


def _build_dropped_table(result: RunOutputs, omitted_files: list[dict[str, str]]) -> Table:
    rows = [piece for corpus in result.plan.corpora.values() for piece in corpus.dropped]
    rows += omitted_files
    for failure in result.failures:
        rows.append({"source": failure.item, "reason": f"{failure.step}: {failure.message}"})
    empty_row = dict.fromkeys(DROPPED_COLUMNS, "")
    return Table([empty_row | row for row in rows])


def _write_table(table: Table, columns_if_empty: tuple[str, ...], path: Path) -> None:
    if table.rows:
        write_value(table, path)
    else:
        path.write_text(",".join(columns_if_empty) + "\n")
