"""Compute a batch: take its items through their chain of nodes, and store the results."""

import json
import shutil
import traceback
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from ..cache.dependencies import UNKNOWN, Resolver
from ..cache.digests import FileDigests
from ..cache.interception import intercept_reads
from ..cache.libraries import Libraries
from ..cache.packs import Key
from ..cache.store import Cache, MissingResultError, get_notes_namespace
from ..cache.traces import TraceValidator
from ..graph.instances import Instance
from ..graph.requirements import find_unmet_requirements
from ..graph.serialization import deserialize_instances
from ..plugin.codec import Serializer
from ..plugin.registry import Registry
from ..plugin.sources import compute_code_digests
from ..storage.files import is_disk_full
from ..storage.remote import StorageError
from ..support import notes
from ..support.errors import AvflowError, UsageError, raise_usage_errors
from .batches import CACHE_ID_FILE, Batch, StepWork, WorkerSetup
from .calls import NodeCaller
from .downloads import Downloads
from .file_transfer import localize_setup
from .inputs import EncodedResult, InputFailedError, InputLoader
from .outcomes import Failure, Note, Outcome
from .progress import ProgressBuffer

# Bounds the work that a crash can lose.
COMMIT_INTERVAL_SECONDS = 3.0
MAX_TRACEBACK_FRAME_COUNT = 12


class _ChainStep(NamedTuple):
    """One step of the current batch. `stored_keys` need no computing."""

    step_index: int
    instance: Instance
    namespace: str
    caller: NodeCaller
    work: StepWork
    stored_keys: Container[Key]


class Worker:
    """Computes the batches of one setup, in this process and one at a time.

    Args:
        instances: The deserialized `setup.steps`.
        debug: A node's exception propagates, and does not become a `Failure`.

    Raises:
        UsageError: If a node's optional packages are not installed.
    """

    def __init__(
        self,
        setup: WorkerSetup,
        instances: list[Instance],
        registry: Registry,
        *,
        debug: bool = False,
    ) -> None:
        # `check_graph` has not seen a saved model, a step that no output needs, or this machine.
        raise_usage_errors(find_unmet_requirements(instances))
        self.setup = setup
        self.instances = instances
        self.progress = ProgressBuffer()
        self._debug = debug
        self._cache = Cache(setup.cache_location, setup.run_id, assume_reachable=True)
        corpus_root = Path(setup.corpus_root)
        self._serializer = Serializer(registry, corpus_root)
        # Only the driver has the corpus, so a column dependency is never valid here.
        self._resolver = Resolver(FileDigests(self._cache.local), corpus_root, lambda _: UNKNOWN)
        if setup.is_deferred:
            self._cache.is_trace_valid = TraceValidator(self._cache, self._resolver).is_valid
        namespaces = {
            instance: self._cache.get_namespace(name)
            for instance, name in zip(instances, setup.namespaces, strict=True)
        }
        self._loader = InputLoader(self._serializer, namespaces)
        self._callers: dict[int, NodeCaller] = {}
        self._outcome = Outcome()
        self._call_notes: list[str] = []

    @classmethod
    def from_setup(cls, setup: WorkerSetup) -> Worker:
        """Load the plugins in this process.

        Raises:
            UsageError: If the cache is not visible here, or the code differs from the driver's.
        """
        _require_same_cache(setup)
        setup = localize_setup(setup)
        registry = Registry(setup.plugin_files)
        for plugin_name in setup.plugin_names:
            registry.load_plugin(plugin_name)
        instances = deserialize_instances(setup.steps, registry)
        libraries = Libraries()
        for node_name, expected_digests in setup.code_digests.items():
            digests = compute_code_digests(registry.get_node(node_name), libraries)
            differing_names = {name for name, _ in digests.items() ^ expected_digests.items()}
            if differing_names:
                names = ", ".join(sorted(differing_names))
                raise UsageError(f"its '{node_name}' differs from the driver's in {names}")
        return cls(setup, instances, registry)

    def run_batch(self, batch: Batch) -> Iterator[Outcome]:
        """Yield an outcome after each commit of results, and at the end."""
        tracing = nullcontext() if self.setup.is_inference else intercept_reads()
        try:
            with tracing:
                yield from self._run_items(batch)
        except OSError as error:  # A node's own exceptions have become failures.
            if self._debug:
                raise
            # Even a remote cache's packs are first written locally.
            raise explain_cache_write_error(self._cache.local.location, error) from error

    def _run_items(self, batch: Batch) -> Iterator[Outcome]:
        self._cache.pack_prefix = f"{self.setup.run_id}-{batch.name}-"
        for namespace, pack_sizes in batch.input_packs.items():
            self._cache.get_namespace(namespace).expected_packs = dict(pack_sizes)
        chain = [self._prepare_step(batch, index) for index in range(len(batch.chain))]
        group_size = 1 if batch.is_unbatched else max(step.instance.batch for step in chain)
        item_count = len(batch.item_names)
        finished_count = 0
        commit_time = perf_counter() + COMMIT_INTERVAL_SECONDS
        try:
            with ExitStack() as stack:
                downloads = self._enter_batch(batch, stack)
                while finished_count < min(item_count, self.progress.get_item_limit()):
                    indices = range(finished_count, min(item_count, finished_count + group_size))
                    self._loader.recent_results.clear()
                    for step in chain:
                        if step.instance.batch > 1:
                            self._compute_batched(batch, step, indices)
                        for item_index in indices:
                            self._compute_item(batch, step, item_index)
                    finished_count = indices.stop
                    self._outcome.finished_count += len(indices)
                    downloads.release_files(finished_count)
                    if perf_counter() > commit_time and finished_count < item_count:
                        yield self._commit()
                        commit_time = perf_counter() + COMMIT_INTERVAL_SECONDS
        except MissingResultError:
            self._outcome.has_lost_input = True
            unfinished = batch.select_items(range(finished_count, item_count))
            self._outcome.missing_keys |= unfinished.keys
        finally:
            last_outcome = self._commit()  # Also after an interrupt.
        yield last_outcome

    def _enter_batch(self, batch: Batch, stack: ExitStack) -> Downloads:
        """Set up the state of `batch`, and add its cleanup to `stack`."""
        downloads = Downloads(batch)
        stack.callback(self._cache.close)
        stack.callback(downloads.close)
        stack.callback(self._loader.recent_results.clear)
        stack.enter_context(notes.collected_notes.set(self._call_notes))
        stack.callback(notes.time_origin.set, notes.time_origin.get())
        self._loader.downloads = downloads
        if not self.setup.is_inference:  # A model file must not cause a download.
            self._serializer.remote_files = downloads
        return downloads

    def _prepare_step(self, batch: Batch, step_index: int) -> _ChainStep:
        work = batch.chain[step_index]
        instance_index = work.instance_index
        instance = self.instances[instance_index]
        if instance_index not in self._callers:
            self._callers[instance_index] = NodeCaller(
                instance,
                self.setup.parameter_files[instance_index],
                self.setup,
                self._loader,
                self._serializer,
                self._cache,
                self._resolver,
            )
        namespace = self._cache.get_namespace(self.setup.namespaces[instance_index])
        stored_keys: Container[Key] = ()
        if self.setup.is_deferred:
            stored_keys = namespace.refresh()
            for key in work.keys:
                if key and key in namespace.traces:
                    self._outcome.reused_traces[key] = namespace.traces[key]
        elif batch.is_retry:
            stored_keys = namespace.refresh(self._cache.pack_prefix)
        caller = self._callers[instance_index]
        caller.device = batch.devices[instance_index]
        return _ChainStep(step_index, instance, namespace.name, caller, work, stored_keys)

    def _compute_item(self, batch: Batch, step: _ChainStep, item_index: int) -> None:
        key = step.work.keys[item_index]
        recent_results = self._loader.recent_results
        if key is None or key in recent_results or key in step.stored_keys:
            return
        item_name = batch.item_names[item_index]
        if batch.start_times:
            notes.time_origin.set(batch.start_times[item_index])
        recent_results[key] = result = None
        start_time = perf_counter()
        self.progress.set_call(item_index, 1, step.step_index, start_time)
        try:
            result = step.caller.call_single(step.work, item_index, item_name)
        except MissingResultError, StorageError:
            raise
        except (Exception, SystemExit) as error:
            self._record_failure(step.instance, key, item_name, error)
        messages = self._take_notes() if self._call_notes else []
        for message in messages:
            self._outcome.notes.append(Note(step.instance.step, item_name, message))
        if result:
            self._store_result(step, key, result, perf_counter() - start_time, messages)

    def _compute_batched(self, batch: Batch, step: _ChainStep, item_indices: Sequence[int]) -> None:
        """After an error or a note, which names no item, `_compute_item` repeats each alone."""
        keys: list[Any] = step.work.keys
        pending_indices = []
        for index in item_indices:
            key = keys[index]
            if key and key not in self._loader.recent_results and key not in step.stored_keys:
                pending_indices.append(index)
        if len(pending_indices) < 2:
            return
        for start in range(0, len(pending_indices), step.instance.batch):
            indices = pending_indices[start : start + step.instance.batch]
            start_time = perf_counter()
            self.progress.set_call(indices[0], len(indices), step.step_index, start_time)
            try:
                results = step.caller.call_batched(step.work, indices, batch.item_names)
            except MissingResultError, StorageError:
                raise
            except Exception, SystemExit:
                results = {}
            if self._take_notes():
                continue
            seconds_per_item = (perf_counter() - start_time) / len(indices)
            for index, result in results.items():
                self._store_result(step, keys[index], result, seconds_per_item, [])

    def _take_notes(self) -> list[str]:
        """Return the distinct notes of the last call, and clear them."""
        messages = dict.fromkeys(self._call_notes)
        self._call_notes.clear()
        return [self._loader.downloads.restore_urls(message) for message in messages]

    def _store_result(
        self, step: _ChainStep, key: Key, result: EncodedResult, seconds: float, messages: list[str]
    ) -> None:
        self._loader.recent_results[key] = result
        payload, trace = result
        if self.setup.is_verification:
            self._outcome.payloads[key] = payload
            self._remove_checkpoint(key)
            return
        if messages:
            notes_payload = json.dumps(messages).encode()
            self._cache.add(get_notes_namespace(step.namespace), key + trace, notes_payload)
        self._cache.add(step.namespace, key + trace, payload)
        instance = step.instance
        self._outcome.seconds[instance.step] += seconds
        self._outcome.counts[instance.step] += 1
        if seconds > COMMIT_INTERVAL_SECONDS or instance.barrier:
            self._outcome.add_packs(self._cache.commit())
            self._remove_checkpoint(key)

    def _remove_checkpoint(self, key: Key) -> None:
        shutil.rmtree(self._cache.get_checkpoint_directory(key), ignore_errors=True)

    def _record_failure(
        self, instance: Instance, key: Key, item_name: str, error: BaseException
    ) -> None:
        self._outcome.missing_keys.add(key)
        if isinstance(error, InputFailedError):
            return
        if self._debug:
            self._call_notes.clear()
            item_text = f", for {item_name}" if item_name else ""
            error.add_note(f"in the step {instance.label}{item_text}")
            raise error
        if isinstance(error, AvflowError):
            message = str(error)
            traceback_text = ""
        else:
            message = f"{type(error).__name__}: {error}"
            lines = traceback.format_exception(error, limit=-MAX_TRACEBACK_FRAME_COUNT)
            traceback_text = "".join(lines)
        message = self._loader.downloads.restore_urls(message)
        self._outcome.failures[key] = Failure(instance.label, item_name, message, traceback_text)

    def _commit(self) -> Outcome:
        """Store the new results, and return the outcome since the last call."""
        self.progress.clear_call()
        outcome = self._outcome
        self._outcome = Outcome()
        outcome.add_packs(self._cache.commit())
        if self._cache.local is not self._cache:
            self._cache.local.commit()
        return outcome


def explain_cache_write_error(cache_location: Path | str, error: OSError) -> AvflowError:
    advice = "free some space and run again" if is_disk_full(error) else "name another with --cache"
    return AvflowError(
        f"cannot write to the cache {cache_location}: {error.strerror}. Finished work is kept; "
        f"{advice}"
    )


def _require_same_cache(setup: WorkerSetup) -> None:
    reason = ""
    try:
        if Cache(setup.cache_location).storage.read(CACHE_ID_FILE) == setup.cache_id:
            return
    except StorageError as error:
        reason = f" ({error})"
    except OSError:
        pass
    raise UsageError(
        f"it cannot see the cache {setup.cache_location}{reason}; use a shared directory or a URL"
    )
