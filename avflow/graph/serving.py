"""Expand the part of a graph that a model keeps, to run on new recordings."""

from collections.abc import Iterator
from contextlib import suppress

from ..plugin.type_checks import format_type, is_assignable
from ..types.labels import Labels
from ..types.results import Decoding
from ..types.signals import Audio
from .edges import get_output_type
from .expand import Expander
from .expanded_steps import InvalidStepError
from .instances import FILE_KINDS, Column, Instance, Target, list_upstream
from .parameters import as_data
from .steps import Output, ServeConfig, SweepPoint

RESULT_TYPES = {"enhance": Audio, "recognize": Labels | Decoding}


def build_served_targets(trainer: Expander) -> dict[str, Target]:
    """Return what `enhance` and `recognize` compute, for a graph that has `serve`.

    Args:
        trainer: Expands the fits that the model needs, and receives any errors.
    """
    serve = trainer.graph.serve
    assert serve is not None
    try:
        point = _select_served_point(serve, trainer)
    except InvalidStepError:
        return {}
    expander = trainer.create_serving_expander(serve.replacements)
    targets = {}
    for command_name, reference in serve.results.items():
        with suppress(InvalidStepError):
            target = expander.build_target(Output(command_name, reference), point)
            targets[command_name] = target
            expected_type = RESULT_TYPES[command_name]
            actual_type = get_output_type(target.instance, target.fields)
            if not is_assignable(expected_type, actual_type):
                trainer.errors.append(
                    f"{reference.location}: serve: '{command_name}' needs "
                    f"{format_type(expected_type)}, but '{reference.source}' gives "
                    f"{format_type(actual_type)}"
                )
    result_instances = [target.instance for target in targets.values()]
    for instance in list_upstream(result_instances, past_barriers=False):
        if not instance.barrier:
            trainer.errors += _find_unavailable_inputs(instance, serve)
    return targets


def _select_served_point(serve: ServeConfig, trainer: Expander) -> SweepPoint:
    """Return the model's sweep point: from serve's `with`, and from the winners of `select`."""
    graph = trainer.graph
    point = {axis: 0 for axis, values in graph.sweep.items() if len(values) == 1}
    for axis, value in serve.axis_values.items():
        if value in graph.sweep[axis]:
            point[axis] = graph.sweep[axis].index(value)
        elif axis not in point:
            trainer.errors.append(
                f"{serve.location}: serve: {axis} = {value} is not in {as_data(graph.sweep[axis])}"
            )
            raise InvalidStepError
    required_axes = set()
    for reference in serve.results.values():
        required_axes.update(trainer.list_axes(reference.source))
    for step in graph.steps.values():
        selected_axes = {axis for variant in step.variants.values() for axis in variant.over}
        if selected_axes & (required_axes - point.keys()):
            winner, _ = trainer.find_winner(step.name, point)
            point = winner | point
    return point


def _find_unavailable_inputs(instance: Instance, serve: ServeConfig) -> Iterator[str]:
    """Yield an error for each input of `instance` that a new recording cannot provide."""
    for edge in instance.edges.values():
        source = edge.source
        if edge.others or instance.cut_step:
            requirement = "other utterances"
        elif isinstance(source, Column) and source.kind in FILE_KINDS and not source.served:
            requirement = f"the file in {source.label}"
        else:
            continue
        yield (
            f"{serve.location}: serve: '{instance.step}' needs {requirement}, which a new "
            "recording lacks; replace it or a later step under serve's 'in'"
        )
