"""Check that a fitted model is given the same features that it was fitted on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..plugin.registry import Registry
from ..plugin.type_checks import list_classes
from ..types.signals import Features
from .edges import get_output_type
from .instances import Edge, Instance
from .parameters import as_data


@dataclass(frozen=True)
class Extractor:
    """A snapshot of a step that computes or transforms features."""

    step: str
    node_name: str
    stage: str | None
    settings: dict[str, Any]
    """Its parameters and, for a trainable node, the parameters of its fit."""


class FeatureTracer:
    """Finds the extractors upstream of a step, as far as a front end or another stage."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._extractors: dict[Edge, list[Extractor]] = {}

    def trace_edges(self, edges: Iterable[Edge]) -> list[Extractor]:
        """Return the extractors that feed `edges`, in input order."""
        extractors: dict[int, Extractor] = {}
        for edge in edges:
            if edge not in self._extractors:
                self._extractors[edge] = self._trace_edge(edge)
            extractors |= {id(extractor): extractor for extractor in self._extractors[edge]}
        return list(extractors.values())

    def _trace_edge(self, edge: Edge) -> list[Extractor]:
        source = edge.source
        if not isinstance(source, Instance) or source.barrier:
            return []
        stage = self._registry.get_stage(source.node)
        if stage is not None:
            return [_describe_extractor(source)] if stage.defines_features else []
        output_classes = list_classes(get_output_type(source, edge.fields))
        if not any(issubclass(output_class, Features) for output_class in output_classes):
            return []
        extractors = self.trace_edges(source.edges.values())
        # A random transform of features is augmentation, which differs between training and use.
        if not extractors or "rng" not in source.signature.supplied:
            extractors.append(_describe_extractor(source))
        return extractors


def _describe_extractor(instance: Instance) -> Extractor:
    settings = dict(instance.param_data)
    if "self" in instance.edges:
        model = instance.edges["self"].source
        assert isinstance(model, Instance)
        settings = model.param_data | settings
        settings |= {"fit split": model.split, "fit by": as_data(model.by)}
    return Extractor(instance.step, instance.node.name, instance.node.options.stage, settings)


def list_models(consumer: Instance) -> list[Instance]:
    """Return the fitted models that `consumer` applies or takes as inputs."""
    return [
        edge.source
        for edge in consumer.edges.values()
        if isinstance(edge.source, Instance) and edge.source.step_type == "fit" and not edge.fields
    ]


def find_feature_mismatches(instances: Sequence[Instance], registry: Registry) -> Iterator[str]:
    """Yield an error for each model whose features come from another node or other parameters."""
    tracer = FeatureTracer(registry)
    for consumer in instances:
        for model in list_models(consumer):
            # Each input that both steps have is compared, and then all the inputs together.
            edge_pairs = [
                ([model.edges[name]], [edge])
                for name, edge in consumer.edges.items()
                if name in model.edges
            ]
            edge_pairs.append((list(model.edges.values()), list(consumer.edges.values())))
            for model_edges, consumer_edges in edge_pairs:
                expected = tracer.trace_edges(model_edges)
                mismatch = describe_mismatch(expected, tracer.trace_edges(consumer_edges))
                if mismatch:
                    yield (
                        f"{consumer.location}: {consumer.step}: '{model.step}' {mismatch}; "
                        "change both steps alike"
                    )
                    break


def describe_mismatch(expected: list[Extractor], actual: list[Extractor]) -> str | None:
    """Describe the first difference between the extractors in training and in use, if any."""
    expected_names = [extractor.node_name for extractor in expected]
    actual_names = [extractor.node_name for extractor in actual]
    for index, extractor in enumerate(actual):
        if expected_names == actual_names:
            candidates = [expected[index]]
        else:
            candidates = [other for other in expected if other.node_name == extractor.node_name]
        if candidates and all(other.settings != extractor.settings for other in candidates):
            return _describe_settings_mismatch(candidates[0], extractor)
        if candidates or extractor.stage is None:
            continue
        for other in expected:
            if other.stage == extractor.stage and other.node_name not in actual_names:
                return (
                    f"is fitted on the features of {other.node_name} (step '{other.step}'), "
                    f"but gets those of {extractor.node_name} (step '{extractor.step}')"
                )
    return None


def _describe_settings_mismatch(expected: Extractor, actual: Extractor) -> str:
    names = [
        name
        for name in expected.settings | actual.settings
        if expected.settings.get(name) != actual.settings.get(name)
    ]

    def format_settings(extractor: Extractor) -> str:
        values = ", ".join(f"{name}={extractor.settings.get(name)!r}" for name in names)
        return f"{values} (step '{extractor.step}')"

    return (
        f"is fitted on the features of {expected.node_name} with {format_settings(expected)}, "
        f"but gets them with {format_settings(actual)}"
    )
