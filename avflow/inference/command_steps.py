"""The steps that belong to a media command, and not to its model or graph.

They process a file's own tracks and channels, whereas a graph gets 16 kHz mono, so every stored
model gets them. They run in the command's process, without the cache: storing audio at the full
rate would take longer than their nodes do.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..graph.overrides import Settings, as_strings, parse_overrides
from ..graph.parameters import bind_parameters
from ..plugin.nodes import Node
from ..plugin.registry import Registry
from ..support.errors import AvflowError, UsageError, raise_usage_errors
from ..types.signals import Features


class _StepDefinition(NamedTuple):
    stage: str
    default_node: str


STEP_DEFINITIONS = {
    "segments": _StepDefinition("segment_detector", "post.detect_segments"),
    "segment_filter": _StepDefinition("segment_filter", "post.apply_segments"),
    "full_band": _StepDefinition("full_band", "post.transfer_gains"),
    "microphones": _StepDefinition("microphone_selector", "post.select_microphones"),
    "bleed": _StepDefinition("bleed_filter", "post.remove_bleed"),
    "microphone_turns": _StepDefinition("turn_detector", "post.detect_turns"),
    "leveling": _StepDefinition("leveler", "post.level_speakers"),
}


def split_settings(settings: Settings, step_names: Collection[str]) -> tuple[list[str], list[str]]:
    """Return the overrides of the steps `step_names`, and those of all other steps."""
    strings = as_strings(settings)
    prefixes = tuple(f"{name}." for name in step_names)
    step_settings = [string for string in strings if string.startswith(prefixes)]
    return step_settings, [string for string in strings if string not in step_settings]


@dataclass(frozen=True)
class CommandStep:
    name: str
    node: Node
    params: dict[str, Any]

    @classmethod
    def from_settings(cls, name: str, settings: Settings, registry: Registry) -> CommandStep:
        """Apply `NAME.map=NODE` and `NAME.with.PARAMETER=VALUE` to the default step `name`.

        The overrides of other steps in `settings` are ignored.

        Raises:
            UsageError: If an override, the node or a parameter is invalid.
        """
        stage, node_name = STEP_DEFINITIONS[name]
        parameter_data = {}
        step_settings, _ = split_settings(settings, [name])
        for override in parse_overrides(step_settings):
            match override.path[1:]:
                case ("map",):
                    node_name = str(override.value)
                case ("with", parameter_name):
                    parameter_data[parameter_name] = override.value
                case _:
                    raise UsageError(
                        f"{override.location}: expected {name}.map=NODE or {name}.with.NAME=VALUE"
                    )
        node = registry.get_node(node_name)
        if node.options.stage != stage:
            raise UsageError(f"{name}: '{node_name}' is not of the stage {stage}")
        if node.trainable:
            raise UsageError(f"{name}: '{node_name}' is trainable, and this step is never fitted")
        errors = []
        _, params = bind_parameters(
            node.call_signature.parameters,
            parameter_data,
            lambda _, message: errors.append(f"{name}: {message}"),
        )
        raise_usage_errors(errors)
        return cls(name, node, params)

    def call_node[T](self, result_type: type[T], **inputs: Any) -> T:
        """Call the node with those of the stage's `inputs` that it declares.

        Raises:
            AvflowError: If the node raises, or its result is not a `result_type`.
        """
        signature = self.node.call_signature
        arguments = {name: value for name, value in inputs.items() if name in signature.inputs}
        if "rng" in signature.supplied:
            start = next(iter(inputs.values())).start
            arguments["rng"] = np.random.default_rng(round(1000 * start))
        if "device" in signature.supplied:
            arguments["device"] = "cpu"
        try:
            result = self.node.unbatch(self.node.target)(**arguments, **self.params)
        except Exception as error:  # a plugin's error fails only the current file
            raise AvflowError(f"{self} raised {type(error).__name__}: {error}") from error
        if not isinstance(result, result_type):
            raise AvflowError(
                f"{self} must return {result_type.__name__}, got {type(result).__name__}"
            )
        return result

    def transform_features(self, **inputs: Any) -> Features:
        """Call the node, and require finite `Features` with the shape of the first of `inputs`."""
        result = self.call_node(Features, **inputs)
        expected_shape = next(iter(inputs.values())).values.shape
        if result.values.shape != expected_shape:
            raise AvflowError(
                f"{self} must return the shape {expected_shape}, got {result.values.shape}"
            )
        if not np.isfinite(result.values).all():
            raise AvflowError(f"{self} returned NaN or infinity")
        return result

    def __str__(self) -> str:
        return f"{self.name}: '{self.node.name}'"
