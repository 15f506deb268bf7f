"""Save a run's results: all of them, or none."""

import inspect
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from ..execution.stored_values import ValueReader, ValueReference
from ..storage.file_writers import AddFile
from ..storage.files import compute_bytes_digest, escape_file_name
from ..storage.records import REPORT, RUN_RECORD
from ..storage.staging import StagingArea
from ..types.results import Table
from .manifest import write_corpus
from .outputs import RunOutputs
from .results_directory import ResultsDirectory
from .run_record import build_run_record
from .value_files import as_json, get_default_suffix, write_value

# The subdirectory for a run whose failures would cost earlier results.
FAILED_RUN_DIRECTORY = "failed-run"
# The keys of the run record that differ between two runs with the same results.
VOLATILE_RECORD_KEYS = ("date", "computed", "seconds")


def save_results(
    result: RunOutputs, directory: Path | str, *, overwrite: bool
) -> Iterator[Path | str]:
    """Save `result`, and set its `kept_earlier_results`. Returns each output's paths or URLs."""
    open_directory = partial(
        ResultsDirectory,
        command=result.command,
        inputs=result.inputs,
        item_ids=result.item_ids,
        overwrite=overwrite,
        workers=result.workers,
    )
    main = open_directory(directory)
    failed = open_directory(main.locate_file(FAILED_RUN_DIRECTORY))
    if result.complete:
        loses_results = bool(main.list_new_failures(result.failed_ids))
    else:
        loses_results = main.holds_results()
    target = failed if loses_results else main
    names = _write_results(result, target)
    if target is main and FAILED_RUN_DIRECTORY in main.storage.list_directories(""):
        failed.remove_files()
    result.kept_earlier_results = loses_results
    return map(target.locate_file, names)


def _write_results(result: RunOutputs, directory: ResultsDirectory) -> list[str]:
    manifest = directory.create_manifest(directory.command)
    with directory.write_files(manifest) as staging:
        output_names = [name for name in result.outputs if name not in result.columns]
        output_paths = {name: _write_output(result, name, staging) for name in output_names}
        tables = write_corpus(result, staging) if result.columns else {}
        if staging.files:
            manifest.succeeded_ids = sorted(result.item_ids - result.failed_ids)
        record = build_run_record(result)
        manifest.report_digest = _compute_report_digest(result, record, staging)
        if not result.computed:
            staging.retained = _find_reusable_report(directory, manifest.report_digest, staging)
        if not staging.retained:
            _write_report(result, output_paths, tables, staging)
        file_names = [*staging.files, *sorted(staging.retained)]
        record["files"] = [name for name in file_names if name != REPORT]
        # The record is added last, so that it is uploaded after all the results.
        staging.add_file(RUN_RECORD).write_text(as_json(record) + "\n", "utf-8", "replace")
    return [*(path for paths in output_paths.values() for path in paths), *tables]


def _find_reusable_report(
    directory: ResultsDirectory, report_digest: str | None, staging: StagingArea
) -> set[str]:
    """Return the earlier report's files, if they are up to date and unchanged."""
    earlier = directory.earlier
    if not report_digest or report_digest != earlier.report_digest or earlier.pending_digests:
        return set()
    names = earlier.names - staging.files.keys() - {RUN_RECORD}
    digests = directory.read_digests(directory.storage.read_versions(names))
    unchanged = earlier.select_unchanged(digests)
    return names if REPORT in names and unchanged.keys() == names else set()


def _compute_report_digest(
    result: RunOutputs, record: dict[str, Any], staging: StagingArea
) -> str | None:
    """Return a digest of the report's data and code. Rendering takes most of an unchanged run.

    Return None if a third-party plugin renders a part, whose dependencies are unknown.
    """
    renderers = [hook.function for hook in result.hooks.avflow_report_parts.get_hookimpls()]
    if any(not renderer.__module__.startswith("avflow_plugins.") for renderer in renderers):
        return None
    fields = {key: value for key, value in record.items() if key not in VOLATILE_RECORD_KEYS}
    digests = staging.compute_digests()
    # The paired differences depend on the speakers, which no step need read.
    speakers = [corpus.columns.get("speaker") for corpus in result.plan.corpora.values()]
    parts = [as_json([fields, digests, speakers], indent=None).encode(errors="replace")]
    for function in (save_results, *renderers):
        code_directory = Path(inspect.getfile(function)).parent
        parts += [path.read_bytes() for path in sorted(code_directory.glob("*.*"))]
    return compute_bytes_digest(b"".join(parts))


def _write_report(
    result: RunOutputs,
    output_paths: dict[str, list[str]],
    tables: dict[str, Table],
    staging: StagingArea,
) -> None:
    from .report import render_report

    page, files = render_report(result, output_paths, tables)
    for name, content in files.items():
        staging.add_file(name).write_bytes(content)
    staging.add_file(REPORT).write_text(page, "utf-8", "replace")


def _write_output(result: RunOutputs, name: str, staging: StagingArea) -> list[str]:
    """Write a single value, a table, or a file for each value. Return the main files' names."""
    stem = escape_file_name(name)
    if result.is_single(name):
        for _, value in result.entries(name):
            if not isinstance(value, Table):
                return [_write_file(value, stem + get_default_suffix(value), staging.add_file)]
    _, first_target = result.outputs[name][0]
    table = result.table(name)
    if table is not None:
        if not table.rows:
            return []
        csv_name = _write_file(table, f"{stem}.csv", staging.add_file)
        if first_target.instance.barrier:
            _write_file(table, f"{stem}.tex", staging.add_file)
        return [csv_name]

    file_names = []
    for point, target in result.outputs[name]:
        # A context starts with the sweep axes, and then the `by` columns. They name a subdirectory.
        directory_column_count = len(point) + len(target.instance.by)
        reader = result.create_reader(target)
        items = []
        for reference in reader.references:
            context = result.describe_entry(point, target, reference.unit)
            directory_columns = islice(context.items(), directory_column_count)
            point_name = ",".join(f"{column}={cell}" for column, cell in directory_columns)
            parts = [escape_file_name(part) for part in (point_name, context.get("id")) if part]
            items.append(("/".join([stem, *parts]), reference))
        file_names += staging.add_files(partial(_write_values, reader), items, reader.size_bytes)
    return file_names


def _write_values(
    reader: ValueReader, add_file: AddFile, items: Sequence[tuple[str, ValueReference]]
) -> Iterator[str]:
    """Write the value of each (file name without a suffix, reference), and yield the full name."""
    stems, references = zip(*items, strict=True)
    for stem, value in zip(stems, reader.read_values(references), strict=True):
        yield _write_file(value, stem + get_default_suffix(value), add_file)


def _write_file(value: Any, name: str, add_file: AddFile) -> str:
    write_value(value, add_file(name))
    return name
