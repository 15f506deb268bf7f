"""Check the references between a graph's steps, without loading their nodes."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from ..corpus.corpus import MAIN
from ..support.errors import format_suggestion
from .steps import Graph, StepReference

# The graph is traversed recursively, so the length of a chain of steps is limited.
MAX_CHAIN_LENGTH = 100


def find_unknown_steps(graph: Graph) -> Iterator[str]:
    """Yield an error for each reference to a step that does not exist."""
    references: list[tuple[str, StepReference]] = []
    for step in graph.steps.values():
        references += [(step.name, dependency) for dependency in step.list_dependencies()]
    results = [("outputs", output.reference) for output in graph.outputs]
    if graph.serve:
        results += [("serve", result) for result in graph.serve.results.values()]
        for name in graph.serve.replacements:
            if not name.startswith(f"{MAIN}."):
                references.append(("serve", StepReference(name, graph.serve.location)))
    for section, result in results:
        if not result.corpus:
            references.append((section, StepReference(result.source, result.location)))

    for dependent, (name, location) in references:
        if name not in graph.steps:
            column_name = f"{MAIN}.{name.rpartition('.')[2]}"
            hint = format_suggestion(name, graph.steps or [column_name])
            yield f"{location}: {dependent}: unknown step '{name}'{hint}"
    for section, result in results:
        if result.corpus or result.others or result.is_parent:
            yield f"{result.location}: {section}: must name a step"


def find_cycle_or_long_chain(graph: Graph) -> str | None:
    """Return an error if the steps form a cycle or too long a chain. Neither can be expanded."""
    dependencies = {
        step.name: [name for name, _ in step.list_dependencies() if name in graph.steps]
        for step in graph.steps.values()
    }
    try:
        ordered_names = list(TopologicalSorter(dependencies).static_order())
    except CycleError as error:
        cycle = error.args[1]
        return f"{graph.steps[cycle[0]].location}: the steps form a cycle: {' -> '.join(cycle)}"
    chain_lengths: dict[str, int] = {}
    for name in ordered_names:
        upstream_lengths = [chain_lengths[dependency] for dependency in dependencies[name]]
        chain_lengths[name] = 1 + max(upstream_lengths, default=0)
        if chain_lengths[name] > MAX_CHAIN_LENGTH:
            location = graph.steps[name].location
            return f"{location}: {name}: a chain may have at most {MAX_CHAIN_LENGTH} steps"
    return None
