"""Report a job's failures, each with a command that reproduces it."""

import shlex
from collections.abc import Mapping
from typing import Any

from ..execution.outcomes import Failure
from ..export.outputs import FailureReport
from ..graph.instances import Instance
from ..support.errors import AvflowError

# A message lists the first failures, which are causes, and the last, which are their effects.
FIRST_FAILURE_COUNT = 3
LAST_FAILURE_COUNT = 2


class FitFailedError(AvflowError):
    """A fit or a `select` step could not finish, because of `failures`."""

    def __init__(self, failures: list[FailureReport]) -> None:
        super().__init__(failures)
        self.failures = failures

    def __str__(self) -> str:
        first_failures = self.failures[:FIRST_FAILURE_COUNT]
        last_failures = self.failures[FIRST_FAILURE_COUNT:][-LAST_FAILURE_COUNT:]
        return "\n".join(["no model could be fitted", *map(str, first_failures + last_failures)])


def build_failure_reports(
    failures: Mapping[Failure, Instance], invocation: Mapping[str, Any]
) -> list[FailureReport]:
    """`invocation` is the `command` of the run's record."""
    options = ["--corpus", invocation["corpus"] or "CORPUS"]
    if invocation["corpus_format"]:
        options.append(f"--corpus-format={invocation['corpus_format']}")
    options += [f"--set={setting}" for setting in invocation["set"]]
    options += [f"--plugin={plugin}" for plugin in invocation["plugins"]]
    if invocation["cache"]:
        options.append(f"--cache={invocation['cache']}")

    reports = []
    for failure, instance in failures.items():
        arguments = ["avflow", "show", invocation["graph"], instance.step, *options]
        if failure.item:
            arguments.append(f"--id={failure.item}")
        arguments += [f"--at={axis}={value}" for axis, value in instance.point.items()]
        reports.append(FailureReport(command=shlex.join(arguments), **vars(failure)))
    return reports
