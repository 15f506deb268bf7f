"""Call one instance's node, and encode and trace its result. Every node call goes through here."""

import copy
import dataclasses
import faulthandler
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..cache.dependencies import Resolver
from ..cache.digests import hash_json
from ..cache.files import FileVersion, to_absolute_name
from ..cache.packs import Key
from ..cache.records import CallRecord, process_record
from ..cache.store import Cache
from ..cache.trace_builder import (
    ItemRecord,
    TraceBuilder,
    record_memoized_reads,
    require_unchanged_inputs,
)
from ..cache.traces import EMPTY_TRACE
from ..graph.edges import get_output_type
from ..graph.instances import Instance
from ..plugin.codec import Serializer
from ..plugin.seeds import create_global_seeder, get_generator_states
from ..plugin.sources import find_node_code, get_source_file, is_built_in, is_session_node
from ..plugin.torch_values import reject_unstorable_modules
from ..support import notes
from .batches import StepWork, WorkerSetup
from .chunking import call_in_chunks, check_duration
from .downloads import SiblingNeededError
from .inputs import EncodedResult, InputFailedError, InputLoader

# Loading a network draws random numbers once, so one such batch does not prove a node random.
MAX_RANDOM_BATCH_COUNT = 2
# The input through which a trainable node gets its fitted model.
MODEL_INPUT = "self"

_NULL_DEVICE = os.open(os.devnull, os.O_WRONLY)


class NodeCaller:
    """Calls the node of `instance`. `parameter_files` has the versions that its keys cover.

    Attributes:
        device: Where the next calls compute.
    """

    def __init__(
        self,
        instance: Instance,
        parameter_files: dict[str, FileVersion],
        setup: WorkerSetup,
        loader: InputLoader,
        serializer: Serializer,
        cache: Cache,
        resolver: Resolver,
    ) -> None:
        node = instance.node
        self.device = "cpu"
        self._instance = instance
        self._loader = loader
        self._serializer = serializer
        self._cache = cache
        self._resolver = resolver
        self._is_inference = setup.is_inference
        self._load_functions = [
            (name, loader.create_load_function(instance, name)) for name in instance.edges
        ]
        declared_type = get_output_type(instance)
        is_checked = isinstance(declared_type, type) and dataclasses.is_dataclass(declared_type)
        self._result_type = declared_type if is_checked else object
        self._target = node.target.fit if instance.step_type == "fit" else node.target
        self._is_map = not instance.barrier
        self._is_batched = node.options.batched and self._is_map
        self._fits_torch_modules = instance.step_type == "fit" and node.has_torch_fields
        self._is_metric = node.options.stage == "metric"
        self._seed_globals = create_global_seeder(node)
        self._has_supplied_arguments = bool(self._seed_globals or instance.signature.supplied)
        self._may_mutate_inputs = not is_built_in(node)
        self._has_mutable_parameters = self._may_mutate_inputs and any(
            isinstance(value, list | dict | set | tuple) for value in instance.params.values()
        )
        self._call_count = 0
        self._random_batch_count = 0

        self._parameter_files = parameter_files
        self._parameter_paths = [to_absolute_name(path) for path in instance.paths]
        self._parameter_texts: list[str] = []
        self._module_files = [get_source_file(node)]
        self._traces = None
        if not setup.is_inference and not setup.is_verification:
            plugin_module = node.plugin.__name__ if node.plugin else node.target.__module__
            self._traces = TraceBuilder(
                cache,
                resolver,
                find_code=partial(find_node_code, node),
                module_files=self._module_files,
                expected_code=setup.code_digests[node.name],
                plugin_module=None if is_session_node(node) else plugin_module,
                run_start_ns=setup.start_time_ns,
            )
            for text in _list_texts(instance.param_data):
                if to_absolute_name(text) not in parameter_files:
                    self._parameter_texts.append(text)

    def call_single(self, work: StepWork, item_index: int, item_name: str) -> EncodedResult:
        """Call the node for one item, and again if it looked for a file that is now downloaded."""
        downloads = self._loader.downloads
        while True:
            try:
                return self._call_once(work, item_index, item_name)
            except SiblingNeededError as needed:
                downloads.fetch_siblings(needed.siblings)

    def _call_once(self, work: StepWork, item_index: int, item_name: str) -> EncodedResult:
        instance = self._instance
        item, inputs = self._load_item(work, item_index, item_name)
        function = inputs.pop(MODEL_INPUT, self._target)
        arguments = instance.params
        if self._has_mutable_parameters:
            arguments = copy.deepcopy(arguments)
        if self._has_supplied_arguments:
            arguments = arguments | self._supply_arguments(item, work.keys[item_index])
        if self._is_batched:
            function = instance.node.unbatch(function)
        elif self._fits_torch_modules:
            function = reject_unstorable_modules(self._serializer.encode)(function)
        # Only a dataclass can hold a signal, and most cheap nodes take none.
        may_have_signals = self._is_map and any(map(dataclasses.is_dataclass, inputs.values()))

        outer_call = self._begin_call(item.call, instance.timeout)
        try:
            if may_have_signals:
                result = call_in_chunks(instance.node, partial(function, **arguments), inputs)
            else:
                result = function(**inputs, **arguments)
            payload = self._encode_result(result)
            returned_paths = self._serializer.encoded_paths
        finally:
            self._end_call([item], outer_call)
        return payload, self._build_trace(item, returned_paths, payload)

    def call_batched(
        self, work: StepWork, item_indices: Sequence[int], item_names: Sequence[str]
    ) -> dict[int, EncodedResult]:
        """Call a batched node once, and return the results by item index.

        Items whose model or set of inputs differs from the first item's are omitted. If the node
        draws random numbers, all are: each result would depend on the other items of its batch.
        """
        if self._random_batch_count >= MAX_RANDOM_BATCH_COUNT:
            return {}
        instance = self._instance
        function, items, input_lists = self._load_batch(work, item_indices, item_names)
        first_item = next(iter(items.values()))
        call = first_item.call
        arguments = copy.deepcopy(instance.params) | self._supply_arguments(first_item, None)
        generator_states = get_generator_states()

        outer_call = self._begin_call(call, instance.timeout and instance.timeout * len(items))
        try:
            encoded = []
            for result in function(**input_lists, **arguments):
                encoded.append((self._encode_result(result), self._serializer.encoded_paths))
        finally:
            self._end_call(list(items.values()), outer_call)

        if self._seed_globals and get_generator_states() != generator_states:
            self._random_batch_count += 1
            return {}
        results = {}
        for (index, item), (payload, paths) in zip(items.items(), encoded, strict=True):
            item.call.reads |= call.reads
            item.call.written = call.written
            item.call.opened = call.opened
            results[index] = payload, self._build_trace(item, paths, payload)
        return results

    def _load_batch(
        self, work: StepWork, item_indices: Sequence[int], item_names: Sequence[str]
    ) -> tuple[Callable[..., Any], dict[int, ItemRecord], dict[str, list[Any]]]:
        """Return the function, the items that can share its call, and a list for each input.

        The first item's call record stands for the shared call.
        """
        loaded = {}
        for index in item_indices:
            with suppress(InputFailedError):
                loaded[index] = self._load_item(work, index, item_names[index])
        first_item, first_inputs = next(iter(loaded.values()))
        function = first_inputs.get(MODEL_INPUT, self._target)
        items = {}
        input_lists: dict[str, list[Any]] = {
            name: [] for name in first_inputs if name != MODEL_INPUT
        }
        for index, (item, inputs) in loaded.items():
            has_same_model = inputs.get(MODEL_INPUT, function) is function
            if inputs.keys() != first_inputs.keys() or not has_same_model:
                continue
            check_duration(self._instance.node, inputs)
            items[index] = item
            for name, values in input_lists.items():
                values.append(inputs[name])
            if item is not first_item:
                first_item.call.inputs |= item.call.inputs
                first_item.call.shared_values += item.call.shared_values
        return function, items, input_lists

    def _load_item(
        self, work: StepWork, item_index: int, item_name: str
    ) -> tuple[ItemRecord, dict[str, Any]]:
        item = ItemRecord(item_name, CallRecord(self._module_files, self._parameter_files))
        item.call.device = self.device
        if self._parameter_paths:
            item.call.opened.update(self._parameter_paths)
        for text in self._parameter_texts:
            item.add_text_argument(text)
        inputs = {}
        for input_name, load in self._load_functions:
            reference = work.references[input_name][item_index]
            if reference is not None:
                inputs[input_name] = load(reference, item)
        return item, inputs

    def _begin_call(self, call: CallRecord, timeout_seconds: float | None) -> CallRecord | None:
        """Return the enclosing call, which exists if a node runs a graph or a model of its own."""
        if call.shared_values and self._may_mutate_inputs:
            self._loader.shared_values.record_digests(call.shared_values)
        if timeout_seconds:
            faulthandler.dump_traceback_later(timeout_seconds, exit=True, file=_NULL_DEVICE)
        outer_call = process_record.call
        # What a model's nodes read counts for the node that applies the model.
        if outer_call is None or not self._is_inference:
            process_record.call = call
        return outer_call

    def _end_call(self, items: list[ItemRecord], outer_call: CallRecord | None) -> None:
        call = items[0].call
        process_record.call = outer_call
        if self._instance.timeout:
            faulthandler.cancel_dump_traceback_later()
        downloads = self._loader.downloads
        if downloads.has_files:
            downloads.discard_input_reads(call)
        if call.snapshot:
            record_memoized_reads(call)
        if call.shared_values and self._may_mutate_inputs:
            self._call_count += 1
            self._loader.shared_values.discard_mutated(call.shared_values, self._call_count)
        if downloads.has_files:
            dependencies = downloads.resolve_sibling_reads(call)
            for item in items:
                item.dependencies.update(dependencies)

    def _build_trace(self, item: ItemRecord, returned_paths: list[Path], payload: bytes) -> Key:
        if item.call.inputs or item.call.opened:
            require_unchanged_inputs(item.call, self._resolver)
        if self._traces is None:  # The result will not outlive the run.
            return EMPTY_TRACE
        return self._traces.build_trace(item, returned_paths, payload)

    def _encode_result(self, result: Any) -> bytes:
        is_absent = result is None and self._instance.signature.is_output_optional
        if not (is_absent or isinstance(result, self._result_type)):
            raise TypeError(
                f"must return {self._result_type.__name__}, got {type(result).__name__}"
            )
        if self._is_metric:
            notes.note_missing_scores(result)
        return self._serializer.encode(result)

    def _supply_arguments(self, item: ItemRecord, key: Key | None) -> dict[str, Any]:
        """Seed the global generators, and return the arguments that the engine supplies."""
        instance = self._instance
        requested = instance.signature.supplied
        # A model gives one result for a recording: from any path, and from memory.
        item_name = "" if self._is_inference else item.name
        entropy = int.from_bytes(hash_json([instance.seed, instance.node.name, item_name]))
        if self._seed_globals:
            self._seed_globals(entropy % 2**32)
        arguments: dict[str, Any] = {}
        if "rng" in requested:
            arguments["rng"] = np.random.default_rng(entropy)
        if "checkpoint" in requested and key:
            directory = self._cache.get_checkpoint_directory(key)
            directory.mkdir(parents=True, exist_ok=True)
            item.call.written.add(str(directory))
            arguments["checkpoint"] = directory
        if "device" in requested:
            arguments["device"] = self.device
        return arguments


def _list_texts(data: Any) -> Iterator[str]:
    """Yield the strings in the JSON value `data`, except for dictionary keys."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict):
        yield from _list_texts(list(data.values()))
    elif isinstance(data, list):
        for value in data:
            yield from _list_texts(value)
