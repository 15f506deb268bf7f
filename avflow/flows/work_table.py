"""The table of `avflow plan`: how many results each step would compute, and why."""

from typing import Any, NamedTuple

from ..cache.packs import Key
from ..execution.explanations import explain_missing_results
from ..types.results import Table
from .job import Job, list_targets


class Explanation(NamedTuple):
    """What `avflow why` prints."""

    next_run: Table
    """The table of `avflow plan`."""
    last_run: dict[str, list[str]]
    """Why the last run of this graph on this corpus computed results, by step."""
    last_run_has_failures: bool


def plan_default_targets(job: Job) -> str:
    """Plan the graph's outputs, or its model if it has none. Returns `run` or `fit` accordingly."""
    if job.graph.outputs or not job.graph.serve:
        command_name = "run"
        targets = list_targets(job.expand_outputs(job.graph.outputs))
    else:
        command_name = "fit"
        _, targets = job.expand_served_graph()
    if job.build_piece_corpora(targets):
        job.engine.create_plan(targets)
    return command_name


def build_work_table(job: Job) -> Table:
    """Return a row for each step, with the columns `step`, `to run`, `of` and `why`."""
    return _tabulate_plans(job, plan_default_targets(job))


def build_explanation(job: Job) -> Explanation:
    command_name = plan_default_targets(job)
    table = _tabulate_plans(job, command_name)
    record = job.read_own_usage_record(command_name)
    if record is None:
        return Explanation(table, {}, last_run_has_failures=False)
    return Explanation(table, record["reasons"], record["has_failures"])


def _tabulate_plans(job: Job, command_name: str) -> Table:
    record = job.find_usage_record(command_name)
    rows: dict[str, dict[str, Any]] = {}
    counted_keys: set[Key | None] = set()
    for plan in job.engine.plans:
        missing = plan.find_missing()
        reasons = explain_missing_results(plan, missing, job.engine.traces, record)
        for instance in plan.instances:
            step = instance.step
            row = rows.setdefault(step, {"step": step, "to run": 0, "of": 0, "why": ""})
            keys = plan.keys[instance]
            new_keys = set(keys.values()) - counted_keys
            counted_keys |= new_keys
            row["of"] += len(new_keys)
            row["to run"] += len(new_keys.intersection(keys[unit] for unit in missing[instance]))
            if step in reasons:
                row["why"] = "; ".join(reasons[step])
    for step in job.pending_selects:
        rows[step]["why"] += "; later steps are counted as if its first candidate wins"
    for step in job.pending_cuts:
        rows[step]["why"] += "; later steps are counted once it has run"
    return Table(list(rows.values()))
