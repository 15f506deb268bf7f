"""A graph that is ready to run on new recordings."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ..corpus.corpus import Group
from ..graph.features import FeatureTracer, describe_mismatch, list_models
from ..graph.instances import Instance, Target
from ..graph.overrides import Override, Settings, parse_overrides
from ..graph.serialization import rebind_parameters
from ..plugin.codec import Serializer
from ..plugin.registry import Registry
from ..support.errors import UsageError, format_suggestion, raise_usage_errors


@dataclass(frozen=True)
class ServedGraph:
    """The steps of a model, or of a built-in graph that needs no training.

    Attributes:
        name: What error messages call it.
        registry: The plugins that provide its nodes.
        results: What it can compute, by name, such as `enhance`.
        payloads: The encoded value of each fitted step, by group.
        files: The files that it was read from.
    """

    name: str
    registry: Registry
    results: dict[str, Target]
    payloads: dict[Instance, dict[Group, bytes]] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)

    @cached_property
    def fitted_values(self) -> dict[Instance, dict[Group, Any]]:
        """The decoded `payloads`. They are kept, so that a network is loaded only once."""
        decode = Serializer(self.registry).decode
        return {
            instance: {group: decode(payload) for group, payload in groups.items()}
            for instance, groups in self.payloads.items()
        }

    @classmethod
    def from_built_in(cls, name: str, settings: Settings, registry: Registry) -> ServedGraph:
        """Load and check the built-in graph `name`. Its outputs become `results`."""
        # Imported here, because applying a model needs no graph parser.
        from ..graph.check import check_graph
        from ..graph.expand import Expander
        from ..graph.expanded_steps import InvalidStepError
        from ..graph.load import BUILT_IN_DIRECTORY, load_graph

        graph = load_graph(BUILT_IN_DIRECTORY / f"{name}.yaml", settings)
        instances = check_graph(graph, registry, {})
        files = [path for instance in instances for path in instance.paths]
        expander = Expander(graph, registry, {}, {})
        with suppress(InvalidStepError):
            results = {output.name: expander.build_target(output, {}) for output in graph.outputs}
        raise_usage_errors(expander.errors)
        return cls(name, registry, results, files=files)

    def get_target(self, result_name: str) -> Target:
        """Return the target for `result_name`, or raise a `UsageError` if there is none."""
        if result_name not in self.results:
            available = " and ".join(self.results)
            raise UsageError(f"{self.name} cannot {result_name}; it was made to {available}")
        return self.results[result_name]


def override_steps(instances: list[Instance], settings: Settings, registry: Registry) -> None:
    """Apply `STEP.map=NODE` and `STEP.with.NAME=VALUE` to a model's `instances`, in place.

    Raises:
        UsageError: If an override is invalid, or changes the features that a fitted step gets.
    """
    steps = {instance.step: instance for instance in instances if not instance.barrier}
    tracer = FeatureTracer(registry)
    fitted_extractors = {
        consumer: tracer.trace_edges(consumer.edges.values())
        for consumer in steps.values()
        if list_models(consumer)
    }

    new_parameters: dict[Instance, dict[str, Any]] = {}
    for override in parse_overrides(settings):
        instance = _find_step(override, steps)
        if _is_node_swap(override):
            _swap_node(instance, str(override.value), registry)
            new_parameters[instance] = {}
        else:
            parameters = new_parameters.setdefault(instance, instance.param_data)
            parameters[override.path[-1]] = override.value

    errors = []
    for instance, parameters in new_parameters.items():
        errors += rebind_parameters(instance, parameters)
    tracer = FeatureTracer(registry)  # The first one has memoized the former parameters.
    for consumer, expected in fitted_extractors.items():
        mismatch = describe_mismatch(expected, tracer.trace_edges(consumer.edges.values()))
        if mismatch:
            errors.append(
                f"{consumer.step}: '{list_models(consumer)[0].step}' {mismatch}; "
                "use 'avflow fit' with this --set"
            )
    raise_usage_errors(errors)


def _is_node_swap(override: Override) -> bool:
    return override.path[-1] == "map" and "with" not in override.path


def _find_step(override: Override, steps: dict[str, Instance]) -> Instance:
    if _is_node_swap(override):
        step_name = ".".join(override.path[:-1])
    elif override.path[-2:-1] == ("with",):
        step_name = ".".join(override.path[:-2])
    else:
        raise UsageError(
            f"{override.location}: a model takes STEP.map=NODE and STEP.with.NAME=VALUE"
        )
    if step_name not in steps:
        hint = format_suggestion(step_name, steps)
        raise UsageError(f"{override.location}: the model has no step '{step_name}'{hint}")
    return steps[step_name]


def _swap_node(instance: Instance, node_name: str, registry: Registry) -> None:
    node = registry.get_node(node_name)
    subject = f"{instance.step}: '{node_name}'"
    if node.trainable:
        raise UsageError(f"{subject} must be trained; use 'avflow fit' with this --set")
    if node.options.stage != instance.node.options.stage:
        raise UsageError(f"{subject} is not of the stage {instance.node.options.stage}")
    inputs = node.call_signature.inputs
    raise_usage_errors(
        f"{subject} needs the input '{input_name}', which the model does not provide"
        for input_name, argument in inputs.items()
        if argument.required and input_name not in instance.edges
    )
    instance.node = node
    instance.edges = {name: edge for name, edge in instance.edges.items() if name in inputs}
    if not node.options.batched:
        instance.batch = 1
