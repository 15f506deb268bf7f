"""The driver: plan, have Dask compute what is missing, and plan again after a failure."""

import math
import platform
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..cache.dependencies import Resolver
from ..cache.digests import FileDigests, hash_json
from ..cache.packs import Key
from ..cache.store import Cache, MissingResultError
from ..cache.traces import TraceValidator
from ..corpus.corpus import MAIN, Corpus, Group
from ..graph.instances import Instance, Target
from ..graph.serialization import serialize_instances
from ..plugin.codec import Serializer
from ..plugin.hooks import Event
from ..plugin.registry import Registry
from ..support.errors import AvflowError, raise_usage_errors
from .batches import CACHE_ID_FILE, WorkerSetup
from .columns import ColumnDigests
from .compiler import TaskGraph, compile_tasks
from .demand import Unit, Units
from .file_transfer import read_files_to_send
from .label_checks import LabelChecker
from .outcomes import Failure, Note, Outcome, merge_outcomes
from .placement import place_steps
from .plan import Plan
from .recipes import Recipes
from .schedulers import LocalScheduler, Scheduler
from .worker import Worker, explain_cache_write_error
from .worker_pool import WorkerPool

# Another process can delete results from the cache, so a run repeats its work this many times.
MAX_RETRY_COUNT = 20


class Engine:
    """Computes the results of one run.

    Args:
        corpora: By name. A `cut` step adds its pieces later.
        cache_location: A directory or a URL.
        plugin_names: The installed plugins that the graph loads explicitly.
        fitted: For inference, the encoded result of each group of a model's fits. The cache must
            then be temporary.
        debug: A node's exception ends the run, if the node runs in this process.

    Attributes:
        workers: Runs other functions than nodes on the workers of `scheduler`.
        plans: Every plan so far.
        totals: The seconds, counts and failures so far.
        notes: The distinct notes so far, as an ordered set.
        is_strict: Planning rejects even an error that would fail only one utterance.
        on_plan: Called with each new plan and its missing units.
    """

    def __init__(
        self,
        registry: Registry,
        corpora: dict[str, Corpus],
        cache_location: Path | str,
        scheduler: Scheduler,
        *,
        plugin_names: Sequence[str] = (),
        fitted: Mapping[Instance, dict[Group, bytes]] | None = None,
        debug: bool = False,
    ) -> None:
        self.registry = registry
        self.corpora = corpora
        self.scheduler = scheduler
        self.plans: list[Plan] = []
        self.totals = Outcome()
        self.notes: dict[Note, None] = {}
        self.is_strict = False
        self.on_plan: Callable[[Plan, Units], None] = lambda _plan, _missing: None
        self._plugin_names = list(plugin_names)
        self._is_inference = fitted is not None
        self._debug = debug
        self._is_closed = False
        self._start_time_ns = time.time_ns()

        if isinstance(cache_location, Path):
            cache_location = cache_location.absolute()
        self.cache = Cache(cache_location, scheduler.run_id)
        try:
            self.cache.create()
        except OSError as error:
            raise explain_cache_write_error(self.cache.local.location, error) from error
        self.workers = WorkerPool(scheduler, self.emit)
        self.label_checker = LabelChecker(self.workers)
        # A model's few inputs are hashed while its child processes start.
        hash_files = None if self._is_inference else self.workers.hash_files
        self.files = FileDigests(self.cache.local, hash_files)
        for corpus in corpora.values():
            self.files.remote_infos |= corpus.remote_entries
        corpus_root = corpora[MAIN].root
        self.serializer = Serializer(registry, corpus_root)
        self.recipes = Recipes(self.files, include_code=not self._is_inference)
        self._resolver = Resolver(self.files, corpus_root, ColumnDigests(corpora).get_digest)
        self.traces = TraceValidator(self.cache, self._resolver)
        self.cache.is_trace_valid = self.traces.is_valid
        self._fitted_keys = {
            instance: self._store_fitted_values(instance, payloads)
            for instance, payloads in (fitted or {}).items()
        }

    @property
    def failures(self) -> dict[Failure, Instance]:
        """The failures of every plan, each with the instance that failed."""
        return {
            failure: instance
            for plan in self.plans
            for (instance, _), failure in plan.failures.items()
        }

    def create_plan(self, targets: Sequence[Target]) -> tuple[Plan, Units]:
        """Return the plan for `targets`, and the units that the cache lacks. No node runs.

        Raises:
            UsageError: For all errors in the corpora, and in the label files that are needed.
        """
        plan = Plan(
            targets,
            self.corpora,
            self.cache,
            self.files,
            self.recipes,
            self._fitted_keys,
            self.totals.failures,
        )
        missing = plan.find_missing()
        self.files.commit()
        errors = [error for corpus in self.corpora.values() for error in corpus.problems]
        for column, fields in plan.columns.items():
            errors += fields.errors
            if column.kind == "labels":
                rows = missing.get(column, ())
                errors += self.label_checker.check_rows(fields, rows, strict=self.is_strict)
        if self.is_strict:
            errors += plan.missing_models.values()
        raise_usage_errors(errors)
        self.plans.append(plan)
        self.on_plan(plan, missing)
        return plan, missing

    def compute(self, plan: Plan, missing: Units) -> None:
        """Compute `missing`, until every result of `plan` is in the cache or has failed."""
        worker = None
        min_missing_count = math.inf
        retry_count = 0
        while missing_count := plan.count_results(missing):
            retry_count = 0 if missing_count < min_missing_count else retry_count + 1
            if retry_count > MAX_RETRY_COUNT:
                raise self._explain_lost_results(missing_count)
            min_missing_count = min(min_missing_count, missing_count)
            self.emit(Event("planned", count=missing_count))
            worker = worker or self.create_worker(plan)
            failure_count = len(self.totals.failures)
            self.add_outcomes([self.run_units(plan, missing, worker)])
            if len(self.totals.failures) > failure_count:
                plan.assign_keys(self.totals.failures)
                min_missing_count = math.inf
            missing = plan.find_missing()
        self.add_notes(plan.read_cached_notes())
        if worker and not self.scheduler.is_local:
            self.add_notes(self._compare_worker_environment(plan))

    def run_units(self, plan: Plan, units: Units, worker: Worker) -> Outcome:
        """Compute `units` once, without planning again after a failure."""
        tasks = self.compile_tasks(plan, units, worker.setup)
        return merge_outcomes(*self.scheduler.run_tasks(tasks, worker, self._handle_event))

    def compile_tasks(self, plan: Plan, units: Units, setup: WorkerSetup) -> TaskGraph:
        process_count = self.scheduler.count_processes()
        return compile_tasks(plan, units, setup, self._resolver, process_count)

    def create_worker(self, plan: Plan, *, is_verification: bool = False) -> Worker:
        """Return a worker in this process. Other processes build theirs from its setup."""
        setup = replace(self.create_setup(plan), is_verification=is_verification)
        return Worker(setup, plan.instances, self.registry, debug=self._debug)

    def create_setup(
        self, plan: Plan, *, is_deferred: bool = False, is_read_only: bool = False
    ) -> WorkerSetup:
        """Describe `plan` for a worker.

        Args:
            is_deferred: The user computes the tasks, on any scheduler and on any machine.
            is_read_only: The setup serves only to read results, so the cache may be read-only.
        """
        recipes = [self.recipes[instance] for instance in plan.instances]
        steps = serialize_instances(plan.instances)
        if not is_read_only:
            placements = place_steps(plan.instances, self.scheduler, is_deferred=is_deferred)
            steps = [step | placement for step, placement in zip(steps, placements, strict=True)]
        for instance, step in zip(plan.instances, steps, strict=True):
            step["label"] = instance.label
            if instance in self._fitted_keys:
                step["with"] = None
        code_digests = {}
        if not self._is_inference:
            for recipe in recipes:
                code_digests[recipe.description["node"]] = recipe.description["code"]
        sent_files = {}
        if is_deferred or not self.scheduler.is_local:
            instances = [] if is_read_only else plan.instances
            sent_files = read_files_to_send(self.registry.files, instances)
        return WorkerSetup(
            run_id=self.cache.run_id,
            start_time_ns=self._start_time_ns,
            steps=steps,
            namespaces=[recipe.namespace for recipe in recipes],
            parameter_files=[recipe.parameter_files for recipe in recipes],
            code_digests=code_digests,
            plugin_files=[str(path) for path in self.registry.files],
            plugin_names=self._plugin_names,
            cache_location=str(self.cache.location),
            cache_id=b"" if is_read_only else self._ensure_cache_id(),
            corpus_root=str(self.corpora[MAIN].root),
            sent_files=sent_files,
            is_inference=self._is_inference,
            is_deferred=is_deferred,
        )

    def read_payload(self, plan: Plan, instance: Instance, unit: Unit) -> bytes | None:
        """Return an encoded result, or None if it failed. A corrupt one is computed again."""
        for _ in range(MAX_RETRY_COUNT):
            key = plan.keys[instance][unit]
            if key is None:
                return None
            try:
                return plan.get_namespace(instance).read(key)
            except MissingResultError:
                self.cache.clear_indexes()
                self.compute(plan, plan.find_missing())
        raise self._explain_lost_results(1)

    def read_values(
        self, plan: Plan, target: Target, units: Sequence[Unit] | None = None
    ) -> Iterator[tuple[Unit, Any]]:
        """Yield each successful unit of `units`, by default of `target`, with its value."""
        if units is None:
            units = plan.demand.list_target_units(target)
        for unit in units:
            payload = self.read_payload(plan, target.instance, unit)
            if payload is None:
                continue
            try:
                value = self.serializer.decode(payload, target.fields)
            except (KeyError, AttributeError) as error:
                raise AvflowError(f"'{target.instance.step}' has no field {error}") from error
            yield unit, value
        self.cache.close()

    def add_outcomes(self, outcomes: Iterable[Outcome]) -> None:
        """Account for finished tasks, whose failures later plans do not retry."""
        for outcome in outcomes:
            self.totals.add_statistics(outcome)
            self.totals.failures |= outcome.failures
            self.add_notes(outcome.notes)
            if outcome.has_lost_input:
                self.cache.clear_indexes()

    def add_notes(self, notes: Iterable[Note]) -> None:
        for note in notes:
            if note not in self.notes:
                self.notes[note] = None
                self.emit(Event("note", *note))

    def emit(self, event: Event) -> None:
        self.registry.manager.hook.avflow_event(event=event)

    @contextmanager
    def open_subengine(self, corpus: Corpus) -> Iterator[Engine]:
        """Yield an engine for `corpus`, with the same cache and workers but its own totals."""
        engine = Engine(self.registry, {MAIN: corpus}, self.cache.location, self.scheduler)
        engine.files = self.files
        try:
            yield engine
        finally:
            engine.cache.close()

    def close(self) -> None:
        """Stop the workers. Results stay readable, and corrupt ones are recomputed in-process."""
        if not self._is_closed:
            self.emit(Event("finished"))
        self._is_closed = True
        self.workers.close()
        self.scheduler = LocalScheduler(job_count=1, run_id=self.scheduler.run_id)
        self.cache.close()

    def _store_fitted_values(
        self, instance: Instance, payloads: Mapping[Group, bytes]
    ) -> dict[Group, Key]:
        """Add a model's fitted values to the cache, and return their keys."""
        namespace = self.cache.get_namespace(self.recipes[instance].namespace)
        cached_keys = namespace.refresh()
        keys = {group: hash_json([instance.label, group]) for group in payloads}
        try:
            for group, key in keys.items():
                if key not in cached_keys:
                    self.cache.add(namespace.name, key, payloads[group])
            self.cache.commit()
        except OSError as error:
            raise explain_cache_write_error(self.cache.location, error) from error
        return keys

    def _handle_event(self, event: Event) -> None:
        if event.kind == "note":
            self.add_notes([Note(event.step, event.item, event.message)])
        else:
            self.emit(event)

    def _compare_worker_environment(self, plan: Plan) -> Iterator[Note]:
        """Yield a note for each variable or program that a node used and that differs here."""
        reported_names: set[str] = set()
        for instance in plan.instances:
            namespace = plan.get_namespace(instance)
            namespace.refresh()
            keys = plan.keys[instance].values()
            traces = {namespace.traces[key] for key in keys if key and key in namespace.traces}
            for name in self.traces.describe_changes(traces, ["variable", "program"]):
                if name not in reported_names:
                    reported_names.add(name)
                    message = (
                        f"{name} differs between this machine and the workers. The results use "
                        "the workers' value, and are computed again by every run until both agree"
                    )
                    yield Note(instance.step, "", message)

    def _ensure_cache_id(self) -> bytes:
        storage = self.cache.storage
        with suppress(FileNotFoundError):
            return storage.read(CACHE_ID_FILE)
        # It is not random, because two concurrent first runs must write the same content.
        cache_id = hash_json([platform.node(), str(self.cache.location)])
        try:
            storage.write(CACHE_ID_FILE, cache_id)
        except OSError as error:
            raise explain_cache_write_error(self.cache.location, error) from error
        return cache_id

    def _explain_lost_results(self, missing_count: int) -> AvflowError:
        return AvflowError(
            f"cache '{self.cache.location}': {missing_count} results are still missing after "
            f"{MAX_RETRY_COUNT} retries"
        )
