"""Repeat a run from its record, `run.json`."""

from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..export.result import Result
from ..export.run_record import build_run_record
from ..formats.run_records import parse_run_record
from ..graph.overrides import as_strings
from ..storage.backends import open_storage
from ..storage.locations import parse_location
from ..support.errors import UsageError
from .flow import Flow, Location, get_default_cache

MAX_LISTED_MODULES = 5


def read_run_record(path_or_url: str) -> dict[str, Any] | None:
    """Return the run record at `path_or_url`, or None if the file is something else.

    Raises:
        UsageError: If the record has no command.
    """
    if not path_or_url.lower().endswith(".json"):
        return None
    path = parse_location(path_or_url)
    directory: Location
    if isinstance(path, str):
        directory, _, name = path.rpartition("/")
    else:
        directory, name = path.parent, path.name
    try:
        record = parse_run_record(open_storage(directory, "").read(name), path_or_url)
    except OSError:
        return None
    if record is not None and not record.get("command"):
        raise UsageError(f"{path_or_url}: this record has no 'command', so it cannot be repeated")
    return record


def repeat_run(
    record: dict[str, Any],
    flow: Flow,
    corpus: Location | None,
    output_directory: Location,
    *,
    overwrite: bool,
) -> Result:
    """Run the command of `record` again, in its working directory if that exists.

    Args:
        flow: Its source is the record's path. Its settings and plugins extend the recorded ones,
            and its other options apply as they are.
        corpus: Replaces the recorded corpus.
    """
    command = record["command"]
    corpus = _make_absolute(corpus) if corpus else command["corpus"]
    if not corpus:
        raise UsageError(f"{flow.source}: its corpus was a DataFrame; give one with --corpus")
    plugins = {Path(path).stem: path for path in command["plugins"]}
    plugins |= {Path(path).stem: _make_absolute(path) for path in flow.plugins}
    flow = replace(
        flow,
        source=command["graph"],
        settings=[*command["set"], *as_strings(flow.settings)],
        plugins=list(plugins.values()),
        cache=_make_absolute(flow.cache or get_default_cache()),
        corpus_format=flow.corpus_format or command["corpus_format"],
        texts=command["texts"],
    )
    output_directory = _make_absolute(output_directory)
    working_directory = Path(command["folder"])
    with chdir(working_directory if working_directory.is_dir() else Path.cwd()):
        return flow.run(corpus, out=output_directory, overwrite=overwrite).compute()


def list_differences(record: dict[str, Any], result: Result) -> list[str]:
    """Return a message if the corpus of `result` differs from `record`'s, and one for the code."""
    new_record = build_run_record(result)
    messages = []
    if new_record["corpus_digest"] != record["corpus_digest"]:
        messages.append("The corpus differs from the recorded run's.")
    changed_digests = record["versions"]["code"].items() ^ new_record["versions"]["code"].items()
    changed_names = sorted({name for name, _ in changed_digests})
    if changed_names:
        names = ", ".join(changed_names[:MAX_LISTED_MODULES])
        if len(changed_names) > MAX_LISTED_MODULES:
            names += f" and {len(changed_names) - MAX_LISTED_MODULES} more"
        messages.append(f"The code differs from the recorded run's in {names}.")
    return messages


def _make_absolute(path_or_url: Location) -> Location:
    path = parse_location(path_or_url)
    return path.absolute() if isinstance(path, Path) else path
