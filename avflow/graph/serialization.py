"""Convert instances to and from JSON data, for workers, model files and run records."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ..plugin.registry import Registry
from ..support.errors import UsageError, raise_usage_errors
from .instances import KINDS, Column, Edge, Instance
from .parameters import bind_parameters


def serialize_instances(instances: Sequence[Instance]) -> list[dict[str, Any]]:
    """Return one JSON object for each instance, in which an index refers to another instance.

    Args:
        instances: Each must come after its sources. Edges from other instances are omitted.
    """
    indices = {instance: index for index, instance in enumerate(instances)}
    return [_serialize_instance(instance, indices) for instance in instances]


def _serialize_instance(instance: Instance, indices: Mapping[Any, int]) -> dict[str, Any]:
    edges = {}
    for input_name, edge in instance.edges.items():
        if isinstance(edge.source, Column):
            edges[input_name] = vars(edge) | {"source": asdict(edge.source)}
        elif edge.source in indices:
            edges[input_name] = vars(edge) | {"source": indices[edge.source]}
    return {
        "step": instance.step,
        "verb": instance.step_type,
        "node": instance.node.name,
        "point": instance.point,
        "with": instance.param_data,
        "in": edges,
        "corpus": instance.corpus,
        "split": instance.split,
        "by": instance.by,
        "timeout": instance.timeout,
        "seed": instance.seed,
        "batch": instance.batch,
        "resources": instance.resources,
        "origin": indices.get(instance.cut_step),
    }


def deserialize_instances(steps: Sequence[dict[str, Any]], registry: Registry) -> list[Instance]:
    """Invert `serialize_instances`. A step whose `with` is None gets no parameters.

    Raises:
        UsageError: If a node is unknown, or rejects its parameters.
    """
    instances: list[Instance] = []
    errors = []
    for step in steps:
        instance = Instance(
            step["step"],
            step["verb"],
            registry.get_node(step["node"]),
            point=step["point"],
            corpus=step["corpus"],
            split=step["split"],
            by=tuple(step["by"]),
            timeout=step["timeout"],
            seed=int(step["seed"]),
            batch=max(1, int(step["batch"])),
            resources=dict(step["resources"]),
        )
        if step["origin"] is not None:
            instance.cut_step = instances[step["origin"]]
        if step["with"] is not None:
            errors += rebind_parameters(instance, step["with"])
        for input_name, edge in step["in"].items():
            instance.edges[input_name] = _deserialize_edge(edge, instances, instance.step)
        instances.append(instance)
    raise_usage_errors(errors)
    return instances


def _deserialize_edge(data: dict[str, Any], instances: list[Instance], step_name: str) -> Edge:
    source: Instance | Column
    if isinstance(data["source"], dict):
        source = Column(**data["source"])
        if source.kind not in KINDS:
            raise UsageError(f"{step_name}: unknown kind of column '{source.kind}'")
    else:
        source = instances[data["source"]]
    return Edge(source, tuple(data["fields"]), data["optional"], data["others"], data["split"])


def rebind_parameters(instance: Instance, values: dict[str, Any]) -> list[str]:
    """Set the parameters of `instance` from `values`, and return a message for each error."""
    errors = []

    def add_error(_location: str, message: str) -> None:
        errors.append(f"{instance.step}: {message}")

    parameters = instance.signature.parameters
    instance.param_data, instance.params = bind_parameters(parameters, values, add_error)
    return errors
