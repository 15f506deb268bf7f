"""Run a model's graph on values that are in memory, through the same engine as the commands."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..corpus.corpus import MAIN, Group
from ..execution.columns import InMemoryCorpus
from ..execution.engine import Engine
from ..execution.schedulers import LocalScheduler
from ..graph.instances import Column, Edge, Instance, Target, list_upstream
from ..plugin.codec import get_field
from ..support.errors import UsageError
from ..support.notes import note
from .served import ServedGraph


def apply_graph(
    served: ServedGraph,
    result_name: str,
    streams: Mapping[str, Any],
    stages: Mapping[str, Any],
    until_stage: str | None = None,
) -> Any:
    """Compute one result of `served` in this process. A node's exception propagates.

    Args:
        result_name: Such as `enhance` or `recognize`.
        streams: The value of each column by name, or None if it is absent.
        stages: The results to use in place of the steps of these stages, by stage name.
        until_stage: Return the result of the first step of this stage instead.

    Raises:
        UsageError: If a required column is absent, or a step has a model for several groups.
    """
    target = served.get_target(result_name)
    if until_stage:
        target = _find_stage_target(served, target, until_stage)
    stage_name = target.instance.node.options.stage
    if stage_name and stage_name in stages:
        return get_field(stages[stage_name], target.fields)
    rewriter = _GraphRewriter(served, streams, stages)
    target = Target(rewriter.rewrite_instance(target.instance), fields=target.fields)
    columns = {name: [text] for name, text in rewriter.column_texts.items()}
    corpus = InMemoryCorpus(Path("the values"), Path.cwd(), columns, values=rewriter.values)
    instances = list_upstream([target.instance])
    fitted = {instance: served.payloads[instance] for instance in instances if instance.barrier}

    with tempfile.TemporaryDirectory(prefix="avflow-") as directory:
        scheduler = LocalScheduler(job_count=1)
        engine = Engine(
            served.registry, {MAIN: corpus}, Path(directory), scheduler, fitted=fitted, debug=True
        )
        try:
            plan, missing = engine.create_plan([target])
            engine.compute(plan, missing)
            ((_, value),) = engine.read_values(plan, target)
        finally:
            engine.close()
    for engine_note in engine.notes:
        note(engine_note.message)
    return value


def _find_stage_target(served: ServedGraph, target: Target, stage_name: str) -> Target:
    for instance in list_upstream([target.instance], past_barriers=False):
        if not instance.barrier and instance.node.options.stage == stage_name:
            return Target(instance)
    raise UsageError(f"{served.name} has no step of the stage '{stage_name}'")


class _GraphRewriter:
    """Copies instances, so that their streams and replaced stages come from in-memory columns.

    Attributes:
        column_texts: The single row of a corpus for the copies.
        values: The value of each in-memory column.
    """

    def __init__(
        self, served: ServedGraph, streams: Mapping[str, Any], stages: Mapping[str, Any]
    ) -> None:
        self._served = served
        self._streams = streams
        self._stages = stages
        self._copies: dict[Instance, Instance] = {}
        self.column_texts = {"id": "input"}
        self.values: dict[str, Any] = {}

    def rewrite_instance(self, instance: Instance) -> Instance:
        if instance.barrier:
            self._select_only_group(instance)
            return instance
        if instance not in self._copies:
            edges = {}
            for input_name, edge in instance.edges.items():
                new_edge = self._rewrite_edge(edge)
                if new_edge is not None:
                    edges[input_name] = new_edge
                elif instance.signature.inputs[input_name].required:
                    raise UsageError(
                        f"{self._served.name}: '{instance.step}' needs {edge.source.label} as its "
                        f"input '{input_name}', got None"
                    )
            # A timeout would need a child process.
            self._copies[instance] = replace(instance, edges=edges, timeout=None)
        return self._copies[instance]

    def _rewrite_edge(self, edge: Edge) -> Edge | None:
        """Return None if the edge's value is absent."""
        source = edge.source
        if isinstance(source, Column):
            value = self._streams.get(source.name)
            kind = source.kind
        elif source.barrier:
            value = self._served.fitted_values[source][self._select_only_group(source)]
            kind = "text"
        elif source.node.options.stage in self._stages:
            value = self._stages[str(source.node.options.stage)]
            kind = "text"  # The kind of an in-memory column does not affect its value.
        else:
            return replace(edge, source=self.rewrite_instance(source))
        if value is not None:
            value = get_field(value, edge.fields)
        if value is None:
            return None
        column_name = f"value_{len(self.values)}"
        self.column_texts[column_name] = ""
        self.values[column_name] = value
        return Edge(Column(MAIN, column_name, kind))

    def _select_only_group(self, barrier: Instance) -> Group:
        groups = list(self._served.payloads[barrier])
        if len(groups) > 1:
            raise UsageError(f"{self._served.name} has a model for each {', '.join(barrier.by)}")
        self.column_texts.update(zip(barrier.by, groups[0], strict=True))
        return groups[0]
