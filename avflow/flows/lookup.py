"""Find the targets that a step's name, a sweep point and an item identify."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..corpus.corpus import MAIN
from ..export.outputs import Targets
from ..graph.instances import Target
from ..graph.scope import Scope
from ..graph.steps import Graph, Output
from ..support.errors import UsageError, format_suggestion, raise_usage_errors
from .job import Job

type SweepPoint = Mapping[str, Any]


def parse_output(graph: Graph, reference: str) -> Output:
    """Return the output for `STEP` or `STEP:FIELD`."""
    return Output(reference, Scope(graph).parse_reference(reference, reference))


def find_item_targets(job: Job, reference: str, item_name: str | None, at: SweepPoint) -> Targets:
    """Return the targets for one utterance or group, at each sweep point that matches `at`.

    Args:
        item_name: None stands for all groups of a `fit` or a `reduce`.
    """
    targets = _find_targets(job, reference, at)
    _, first_target = targets[0]
    if item_name is None:
        if not first_target.instance.barrier:
            raise UsageError(f"'{reference}' has a value for each utterance: choose one with --id")
        return [(point, replace(target, ids=None)) for point, target in targets]
    # The ID of an utterance, and not of a piece, shows the result of the `cut` itself.
    is_piece_step = first_target.instance.node.name == "avflow.piece"
    if is_piece_step and item_name in job.engine.corpora[MAIN].ids:
        targets = [
            (point, Target(target.instance.cut_step or target.instance))
            for point, target in targets
        ]
    return [(point, replace(target, ids=(item_name,))) for point, target in targets]


def find_split_targets(
    job: Job, references: Sequence[str], split: str | None, at: SweepPoint
) -> list[Target]:
    """Return one target over the utterances of `split` for each of `references`.

    An axis of `at` applies to the steps that vary over it, of which there must be at least one.

    Raises:
        UsageError: If a step is no `map`, or `at` leaves several of its sweep points.
    """
    step_axes = []
    for reference in references:
        step_axes.append({axis for point, _ in _find_targets(job, reference, {}) for axis in point})
    all_axes = set().union(*step_axes)
    targets = []
    for reference, axes in zip(references, step_axes, strict=True):
        step_point = {axis: at[axis] for axis in at if axis in axes or axis not in all_axes}
        (point, target), *other_targets = _find_targets(job, reference, step_point)
        if other_targets:
            raise UsageError(
                f"'{reference}' varies over {', '.join(point)}: choose with at={{...}}"
            )
        if target.instance.barrier:
            raise UsageError(f"'{reference}' has no value for each utterance")
        targets.append(replace(target, split=split))
    return targets


def _find_targets(job: Job, reference: str, at: SweepPoint) -> Targets:
    step_name = reference.partition(":")[0]
    output = parse_output(job.graph, reference)
    # Expansion inserts steps such as `corpus.audio` and `features.model`.
    targets: Targets = [
        (instance.point, Target(instance))
        for instance in job.instances
        if instance.step == step_name
    ]
    if step_name in job.graph.steps or not targets:
        targets = job.expand_outputs([output])[reference]
    axes = {axis for point, _ in targets for axis in point}
    raise_usage_errors(
        f"'{step_name}' does not vary over '{axis}'{format_suggestion(axis, axes)}"
        for axis in at
        if axis not in axes
    )
    matches = [
        (point, target)
        for point, target in targets
        if all(str(point.get(axis)) == str(value) for axis, value in at.items())
    ]
    if not matches:
        raise UsageError(f"'{step_name}' is never run at {at}")
    return matches
