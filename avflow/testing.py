"""A conformance kit for nodes. Call `check_node` in a plugin's own tests."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .demo.examples import create_example
from .plugin.codec import Serializer
from .plugin.invariance import are_close, iterate_time_spans, shift_timeline
from .plugin.nodes import Node, is_node
from .plugin.registry import Registry
from .plugin.seeds import create_global_seeder, get_generator_states
from .plugin.signatures import Signature
from .plugin.stages import Stage
from .plugin.type_checks import format_type, is_assignable
from .support.errors import UsageError
from .types.language_model import LanguageModel
from .types.many import Many
from .types.signals import Audio, Seconds, Signal

EXAMPLE_COUNT = 6
TIMELINE_OFFSET: Seconds = 16.0
MAX_TIMING_ERROR: Seconds = 0.1
# A signal that is shorter than this fraction of the input is not on its timeline: a result may be
# an embedding, and a field may be an enrollment excerpt.
MIN_RESULT_DURATION_FRACTION = 0.25
MIN_FIELD_DURATION_FRACTION = 0.75


def check_node(
    target: Any,
    inputs: Mapping[str, Sequence[Any]] | None = None,
    params: Mapping[str, Any] | None = None,
) -> Any:
    """Check that a node is deterministic, mutates no input, meets its stage and can be stored.

    Its result must also follow its inputs' `start`, and must not depend on the rest of a batch.

    Args:
        target: A function or class with `@node`, or the name of an installed node.
        inputs: For each input, its values for several utterances. The inputs of the built-in stages
            default to synthetic values.
        params: The parameters, as a graph gives them under `with`.

    Returns:
        The node's result for the first utterance.

    Raises:
        AssertionError: For the first check that fails.
    """
    if not isinstance(target, str) and not is_node(target):
        raise AssertionError(f"{target!r} lacks the @node decorator")
    registry = Registry()
    if inputs:
        registry.list_nodes(on_error=lambda _: None)  # An input may have another plugin's type.
    node = registry.get_node(target) if isinstance(target, str) else registry.find_node(target)
    try:
        stage = registry.get_stage(node)
        node.validate(stage)
    except (TypeError, UsageError) as error:
        raise AssertionError(f"{node.name}: {error}") from error
    checker = _NodeChecker(node, Serializer(registry), inputs or {}, params or {})
    function, result = checker.check_reproducibility()
    checker.check_contract(stage, result)
    checker.check_timeline_shift(function, result)
    if node.options.batched:
        checker.check_batch_independence(function)
    return result


def _vary_example(value: Any, index: int) -> Any:
    """Return a signal that is shorter and quieter for a higher `index`, or `value` as it is."""
    if isinstance(value, Audio):
        value = Audio(value.samples / (1 + index), value.rate, value.start)
    if isinstance(value, Signal):
        return value.slice(value.start, value.end - value.duration * index / 15)
    return value


class _NodeChecker:
    def __init__(
        self,
        node: Node,
        serializer: Serializer,
        inputs: Mapping[str, Sequence[Any]],
        params: Mapping[str, Any],
    ) -> None:
        self._node = node
        self._serializer = serializer
        self._inputs = inputs
        self._params = params
        self._seed_globals = create_global_seeder(node)
        unknown_names = sorted(params.keys() - node.parameters.keys())
        self._require(not unknown_names, f"unknown parameter in {unknown_names}")

    def check_reproducibility(self) -> tuple[Callable[..., Any], Any]:
        """Run the node twice and after a save and load. Return its function and its result."""
        function = self._build_function()
        result = self._apply(function)
        repeated_result = self._apply(self._build_function())
        self._require(self._are_equal(result, repeated_result), "two runs differ; ask for 'rng'")
        self._require(
            self._are_equal(result, self._copy(result)), "its result changes when it is stored"
        )
        if self._node.trainable:
            self._require(
                self._are_equal(result, self._apply(self._copy(function))),
                "its model changes when it is saved and loaded",
            )
        return function, result

    def check_contract(self, stage: Stage | None, result: Any) -> None:
        signature = self._node.call_signature
        for expected_type in (signature.output, stage.output if stage else Any):
            self._require(
                result is None or is_assignable(expected_type, type(result)),
                f"it must return {format_type(expected_type)}, got {type(result).__name__}",
            )
        if stage is None:
            return
        examples = {name: self._get_examples(name) for name in signature.inputs}
        first_inputs = {name: values[0] for name, values in examples.items() if values}
        for violation in stage.find_violations(first_inputs, result):
            raise AssertionError(f"{self._node.name}: {violation}")

    def check_timeline_shift(self, function: Callable[..., Any], result: Any) -> None:
        """With later inputs, each signal or `Labels` of the result must be as much later."""
        inputs = {name: values[0] for name, values in self._get_item_examples().items()}
        input_spans = [span for span in iterate_time_spans(inputs) if np.isfinite(span[2])]
        if not input_spans:
            return
        input_duration = min(end - start for _, start, end in input_spans)
        spans = {}
        for path, start, end in iterate_time_spans(result):
            min_fraction = MIN_FIELD_DURATION_FRACTION if path else MIN_RESULT_DURATION_FRACTION
            if min_fraction * input_duration < end - start < np.inf:
                spans[path] = start + TIMELINE_OFFSET, end + TIMELINE_OFFSET
        if not spans:
            return
        shifted_result = self._apply(function, shift_timeline(inputs, TIMELINE_OFFSET))
        for path, start, end in iterate_time_spans(shifted_result):
            expected_start, expected_end = spans.get(path, (start, end))
            # A result that is padded back to time 0 has the expected end.
            error = min(abs(start - expected_start), abs(end - expected_end))
            self._require(
                error <= MAX_TIMING_ERROR,
                f"with inputs that start {TIMELINE_OFFSET:g} s later, result{path} must start "
                f"at {expected_start:.2f} s, got {start:.2f} s; pass on the input's start",
            )

    def check_batch_independence(self, function: Callable[..., Any]) -> None:
        """Each utterance must have the same result alone as in a batch."""
        examples = self._get_item_examples()
        if not examples:
            return
        example_count = max(map(len, examples.values()))
        item_count = max(2, example_count)
        items = []
        for index in range(item_count):
            item = {name: values[index % len(values)] for name, values in examples.items()}
            # Unequal durations and levels reveal padding and shared statistics.
            if not self._inputs or index >= example_count:
                item = {name: _vary_example(value, index) for name, value in item.items()}
            items.append(item)

        def call_batched(**arguments: Any) -> Any:
            for name in self._node.call_signature.inputs.keys() & arguments.keys():
                arguments[name] = [
                    self._copy(item[name]) if name in item else arguments[name] for item in items
                ]
            generator_states = get_generator_states()
            results = list(function(**arguments))
            return results, get_generator_states() != generator_states

        results, is_random = self._call(call_batched, self._node.call_signature)
        if is_random and self._seed_globals:  # The engine gives it one utterance at a time.
            return
        self._require(
            len(results) == item_count,
            f"it must return a result for each utterance, got {len(results)} for {item_count}",
        )
        for index, (item, batch_result) in enumerate(zip(items, results, strict=True)):
            self._require(
                are_close(self._apply(function, item), batch_result),
                f"the result for utterance {index} depends on the rest of its batch",
            )

    def _get_item_examples(self) -> dict[str, Sequence[Any]]:
        """Return the examples of each input that takes one utterance's value."""
        return {
            name: self._get_examples(name)
            for name, argument in self._node.call_signature.inputs.items()
            if not argument.is_many and self._get_examples(name)
        }

    def _build_function(self) -> Callable[..., Any]:
        """Return the node's function, or a newly fitted model."""
        target = self._node.target
        if not self._node.trainable:
            return target
        model = self._call(target.fit, self._node.fit_signature)
        self._require(isinstance(model, target), "fit must return an instance of its class")
        return model

    def _apply(self, function: Callable[..., Any], item: Mapping[str, Any] | None = None) -> Any:
        return self._call(self._node.unbatch(function), self._node.call_signature, item)

    def _call(
        self,
        function: Callable[..., Any],
        signature: Signature,
        item: Mapping[str, Any] | None = None,
    ) -> Any:
        """Call `function` with copies of the examples, and check that it mutates none.

        Args:
            item: Values that replace the first example of these inputs.
        """
        item = item or {}
        examples_by_name = {
            name: [item[name]] if name in item else self._get_examples(name)
            for name in signature.inputs
        }
        arguments = {
            name: value for name, value in self._params.items() if name in signature.parameters
        }
        copies = {}
        for name, argument in signature.inputs.items():
            examples = examples_by_name[name]
            if not examples:
                self._require(not argument.required, f"give examples of the input '{name}'")
            elif argument.is_many:
                copies[name] = [self._copy(example) for example in examples]
                ids = [f"{index:03d}" for index in range(len(examples))]
                arguments[name] = Many.of(copies[name], id=ids, speaker=["one"] * len(ids))
            else:
                copies[name] = [self._copy(examples[0])]
                arguments[name] = copies[name][0]

        with tempfile.TemporaryDirectory() as checkpoint_directory:
            supplied = {
                "rng": np.random.default_rng(0),
                "checkpoint": Path(checkpoint_directory),
                "device": "cpu",
            }
            arguments |= {name: supplied[name] for name in signature.supplied}
            if self._seed_globals:
                self._seed_globals(0)
            result = function(**arguments)

        for name, values in copies.items():
            is_unchanged = all(map(self._are_equal, values, examples_by_name[name], strict=False))
            self._require(is_unchanged, f"it changes its input '{name}'")
        return result

    def _get_examples(self, input_name: str) -> Sequence[Any]:
        if input_name in self._inputs:
            return self._inputs[input_name]
        if input_name not in create_example(0):
            return []
        # Word decoders and viseme decoders both have an input `lm`. The example is for visemes.
        argument = self._node.call_signature.inputs.get(input_name)
        if argument and argument.element_type is LanguageModel:
            return []
        return [create_example(seed)[input_name] for seed in range(EXAMPLE_COUNT)]

    def _copy(self, value: Any) -> Any:
        try:
            return self._serializer.decode(self._serializer.encode(value))
        except TypeError as error:
            raise AssertionError(f"{self._node.name}: {error}") from error

    def _are_equal(self, first: Any, second: Any) -> bool:
        try:
            return self._serializer.encode(first) == self._serializer.encode(second)
        except TypeError as error:
            raise AssertionError(f"{self._node.name}: {error}") from error

    def _require(self, condition: bool, message: str) -> None:
        if not condition:
            raise AssertionError(f"{self._node.name}: {message}")
