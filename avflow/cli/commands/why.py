from typing import Annotated

import typer

from ...support.errors import UsageError, format_suggestion
from .. import options
from ..console import print_result
from ..graph_support import create_flow


def why(
    graph: options.GraphArgument,
    corpus: options.CorpusOption,
    step: Annotated[str | None, typer.Argument(metavar="STEP", help="Only this step.")] = None,
    corpus_format: options.CorpusFormatOption = None,
    settings: options.SettingsOption = None,
    plugins: options.PluginsOption = None,
    cache: options.CacheOption = None,
) -> None:
    """Print why the next run would compute results, or else why the last run did."""
    flow = create_flow(graph, settings, plugins, corpus_format=corpus_format, cache=cache)
    explanation = flow.explain(corpus)
    rows = {row["step"]: row for row in explanation.next_run.rows}
    if step:
        if step not in rows:
            raise UsageError(f"no output needs a step '{step}'{format_suggestion(step, rows)}")
        rows = {step: rows[step]}
    lines = [f"{name}: {row['why']}" for name, row in rows.items() if row["to run"]]
    last_run_lines = [
        f"  {name}: {'; '.join(reasons)}"
        for name, reasons in explanation.last_run.items()
        if name in rows
    ]
    # Failed results are always pending, and must not hide the explanation of the last run.
    if last_run_lines and (not lines or explanation.last_run_has_failures):
        lines = lines or ["Nothing has changed since the last run"]
        lines += ["The last run computed:", *last_run_lines]
    print_result("\n".join(lines) or "Nothing has changed")
