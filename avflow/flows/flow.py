"""A graph with its plugins and options, and the commands that need a corpus."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ..corpus.corpus import MAIN
from ..execution.cluster import WORKER_TIMEOUT_SECONDS, ClusterScheduler, is_cluster
from ..execution.compiler import TaskGraph
from ..execution.engine import Engine
from ..execution.outcomes import Outcome
from ..execution.schedulers import LocalScheduler, Scheduler
from ..execution.stored_values import StoredValues
from ..execution.verification import DEFAULT_SAMPLE_COUNT, StepVerification, verify_cache
from ..export.identity import identify_command
from ..export.outputs import Targets
from ..export.result import Result
from ..export.results_directory import ResultsDirectory
from ..export.saving import save_results
from ..graph.check import check_graph
from ..graph.clean_speech import select_clean_speech
from ..graph.instances import Instance
from ..graph.load import list_nodes, load_graph
from ..graph.overrides import Settings, as_strings
from ..graph.steps import Graph
from ..inference.model import Model
from ..plugin.registry import Registry
from ..storage.inputs import InputFiles
from ..storage.locations import parse_location
from ..storage.output_manifest import Command
from ..storage.outputs import OutputFile
from ..types.results import Table
from .bag import Recovery, build_bag
from .corpora import CorpusSource, load_corpora
from .dataset import Dataset
from .job import Job, list_targets
from .lazy import Lazy, get_default_scheduler
from .lookup import SweepPoint, find_item_targets, find_split_targets, parse_output
from .work_table import Explanation, build_explanation, build_work_table, plan_default_targets

Location = Path | str


def get_default_cache() -> Location:
    return parse_location(os.environ.get("AVFLOW_CACHE") or ".avflow-cache")


@dataclass
class Flow:
    """A graph that is ready to run. Its methods take a manifest, a directory, a URL or a DataFrame.

    Attributes:
        source: A graph file, the name of a built-in graph, or a dict.
        settings: Overrides, as for `--set`.
        plugins: Single `.py` files, and nodes of this session, which are named `session.NAME`.
        cache: A directory or a URL; by default `$AVFLOW_CACHE` or `.avflow-cache`.
        jobs: The number of processes; by default one for each core.
        scheduler: A Dask scheduler's address or file, or a client.
        listeners: Objects with an `avflow_event` hook.
        dashboard: Without a `scheduler`, run on a local cluster that serves Dask's dashboard.
        wait: How long tasks may lack a worker that can run them, in seconds.
        debug: Run nodes in this process, and let their exceptions propagate.
        corpus_format: The name of the main corpus's reader; by default it is detected.
        texts: The content of graph files in an earlier run, which replaces their current content.
    """

    source: Location | Mapping[str, Any]
    settings: Settings = ()
    plugins: Sequence[Any] = ()
    cache: Location | None = None
    jobs: int | None = None
    scheduler: Any = None
    listeners: Sequence[object] = field(default=(), repr=False)
    dashboard: bool = False
    wait: float = WORKER_TIMEOUT_SECONDS
    debug: bool = False
    corpus_format: str | None = None
    texts: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """Omit what belongs to the driver's process."""
        state = {name: value for name, value in vars(self).items() if name != "graph"}
        return state | {"scheduler": None, "listeners": (), "dashboard": False}

    @cached_property
    def graph(self) -> Graph:
        return load_graph(self.source, self.settings, self.texts)

    def set(self, settings: Settings) -> Flow:
        """Return a copy with more overrides, such as `{"features.map": "mylab.dct"}`."""
        plugins = [*self.plugins, *list_nodes(self.settings), *list_nodes(settings)]
        all_settings = [*as_strings(self.settings), *as_strings(settings)]
        return replace(self, settings=all_settings, plugins=plugins)

    def check(self, corpus: CorpusSource = None) -> list[Instance]:
        """Return the graph's instances. With a `corpus`, its columns and files are checked too.

        Raises:
            UsageError: With a line for each error.
        """
        if corpus is None:
            return check_graph(self.graph, self._create_registry(), {})
        with self._open_job(corpus, is_dry_run=True, is_serving=True) as job:
            job.engine.is_strict = True
            plan_default_targets(job)
            return job.instances

    def run(
        self,
        corpus: CorpusSource,
        outputs: Iterable[str] | None = None,
        *,
        out: Location | None = None,
        overwrite: bool = False,
    ) -> Lazy[Result]:
        """Return the graph's outputs, lazily.

        Args:
            outputs: The names of steps to compute in place of the graph's outputs.
            out: A directory or a URL to save them in, which is checked before any work.
            overwrite: Also replace the files in `out` that are not from this graph and corpus.
        """
        request = _RunRequest(self, corpus, None if outputs is None else [*outputs], out, overwrite)
        return Lazy(self.graph.name, request.compile_tasks, request.compute)

    def fit(
        self, corpus: CorpusSource, *, out: Location | None = None, overwrite: bool = False
    ) -> Lazy[Model]:
        """Return a model for `enhance` or `recognize`, lazily. Its `failures` are what it omits.

        Args:
            out: A file or a URL to save it in, which is checked before any work.
            overwrite: Also replace a file that is not from this graph and corpus.
        """
        request = _FitRequest(self, corpus, out, overwrite)
        return Lazy(self.graph.name, request.compile_tasks, request.compute)

    def show(
        self,
        corpus: CorpusSource,
        step: str,
        item: str | None = None,
        at: SweepPoint | None = None,
        *,
        check: Callable[[Command, InputFiles], object] | None = None,
    ) -> Result:
        """Compute one step for one item.

        Args:
            item: The ID of an utterance, or the name of a group.
            at: The values of some sweep axes; by default all points are computed.
            check: Called before any work with the command's identity and the files that it reads.
        """
        with self._open_job(corpus) as job:
            if check:
                name = f"show {step} id={item} at={dict(at or {})}"
                check(_identify_command(job, name, [step]), job.input_files)
            return job.compute_result({step: find_item_targets(job, step, item, at or {})})

    def bag(
        self,
        corpus: CorpusSource,
        step: str,
        *,
        split: str | None = None,
        at: SweepPoint | None = None,
    ) -> Any:
        """Return a `dask.bag.Bag` of (ID, value), whose partitions are computed on demand.

        An utterance that fails is omitted, with a warning.

        Args:
            split: By default, the whole corpus.
            at: A value for each sweep axis that `step` varies over.
        """
        with self._open_job(corpus, get_default_scheduler()) as job:
            job.record_usage(f"bag {step} {split} {at}")
            (target,) = find_split_targets(job, [step], split, at or {})
            job.build_piece_corpora([target])
            # A task must not submit to the cluster that it occupies.
            local_flow = replace(self, scheduler=None, dashboard=False)
            recover = partial(local_flow._recover_bag, corpus, step, split, at)
            return build_bag(job.engine, target, recover)

    def dataset(
        self,
        corpus: CorpusSource,
        steps: Sequence[str],
        *,
        split: str | None = None,
        at: SweepPoint | None = None,
    ) -> Dataset:
        """Compute `steps`, and return a sequence of `{"id": ..., STEP: value}` for a DataLoader.

        Args:
            split: By default, the whole corpus.
            at: A value for each sweep axis that one of the steps varies over.
        """
        names = [steps] if isinstance(steps, str) else steps
        with self._open_job(corpus, get_default_scheduler()) as job:
            targets = find_split_targets(job, names, split, at or {})
            job.record_usage(f"dataset {sorted(names)} {split} {at}")
            plan = job.compute_targets(targets)
            targets_by_name = dict(zip(names, targets, strict=True))
            return Dataset(job.engine, plan, targets_by_name, job.list_failures())

    def plan(self, corpus: CorpusSource) -> Table:
        """Return, for each step, how many results a run would compute and why. No node runs."""
        with self._open_job(corpus, is_dry_run=True) as job:
            return build_work_table(job)

    def explain(self, corpus: CorpusSource) -> Explanation:
        """Return why the next run would compute results, and why the last did. No node runs."""
        with self._open_job(corpus, is_dry_run=True) as job:
            return build_explanation(job)

    def verify(
        self,
        corpus: CorpusSource,
        step: str | None = None,
        *,
        sample_count: int = DEFAULT_SAMPLE_COUNT,
    ) -> list[StepVerification]:
        """Recompute `sample_count` cached results of each step, or of `step`, and compare them."""
        with self._open_job(corpus, is_dry_run=True) as job:
            plan_default_targets(job)
            return verify_cache(job.engine, sample_count, step)

    def _recover_bag(
        self,
        corpus: CorpusSource,
        step: str,
        split: str | None,
        at: SweepPoint | None,
        ids: Sequence[str] | None,
        outcomes: Sequence[Outcome],
    ) -> Recovery:
        with self._open_job(corpus, outcomes=outcomes) as job:
            (target,) = find_split_targets(job, [step], split, at or {})
            if ids is None:
                job.record_usage(f"bag {step} {split} {at}")
            else:
                target = replace(target, ids=tuple(ids))
            plan = job.compute_targets([target])
            rows = plan.demand.list_target_units(target)
            return Recovery(StoredValues.from_plan(plan, target, rows), list(job.engine.failures))

    def _create_registry(self) -> Registry:
        return Registry([*self.plugins, *list_nodes(self.source), *list_nodes(self.settings)])

    def _create_scheduler(self, dask_scheduler: Any, *, is_dry_run: bool) -> Scheduler:
        if self.debug:
            return LocalScheduler(job_count=1)
        if is_dry_run:
            return LocalScheduler(self.jobs)
        dask_scheduler = self.scheduler or dask_scheduler
        if is_cluster(dask_scheduler) or (self.dashboard and dask_scheduler is None):
            return ClusterScheduler(dask_scheduler, self.jobs, self.wait)
        return LocalScheduler(self.jobs, dask_scheduler)

    def _describe_invocation(self, corpus: CorpusSource) -> dict[str, Any]:
        """Return the `command` of a run's record. It omits a DataFrame and session nodes."""
        graph_name = self.source if isinstance(self.source, Location) else self.graph.path.name
        return {
            "graph": str(graph_name),
            "corpus": str(corpus) if isinstance(corpus, Location) else None,
            "corpus_format": self.corpus_format,
            "set": as_strings(self.settings),
            "plugins": [str(plugin) for plugin in self.plugins if isinstance(plugin, Location)],
            "cache": self.cache and str(self.cache),
            "folder": str(Path.cwd()),
            "texts": self.graph.texts,
        }

    @contextmanager
    def _open_job(
        self,
        corpus: CorpusSource,
        dask_scheduler: Any = None,
        outcomes: Sequence[Outcome] = (),
        *,
        is_dry_run: bool = False,
        is_serving: bool = False,
    ) -> Iterator[Job]:
        """Load and check the graph and the corpora, and stop the workers afterwards.

        Args:
            dask_scheduler: Applies unless the flow has a `scheduler` of its own.
            outcomes: Of the tasks that have already run for this job.
            is_serving: Check the graph's `serve` section too.
        """
        # The graph is read again, so that a notebook sees edits to it.
        vars(self).pop("graph", None)
        graph = self.graph
        registry = self._create_registry()
        corpora, corpus_files = load_corpora(graph, corpus, self.corpus_format, registry)
        instances = check_graph(graph, registry, corpora, is_serving)
        select_clean_speech(instances, corpora)
        for listener in self.listeners:
            registry.manager.register(listener)
        engine = Engine(
            registry,
            corpora,
            parse_location(self.cache or get_default_cache()),
            self._create_scheduler(dask_scheduler, is_dry_run=is_dry_run),
            plugin_names=graph.plugins,
            debug=self.debug,
        )
        try:
            engine.add_outcomes(outcomes)
            invocation = self._describe_invocation(corpus)
            yield Job(graph, engine, instances, invocation, corpus_files, is_dry_run=is_dry_run)
        finally:
            engine.close()


@dataclass(frozen=True)
class _RunRequest:
    """The arguments of `Flow.run`."""

    flow: Flow
    corpus: CorpusSource
    step_names: list[str] | None
    out: Location | None
    overwrite: bool

    def compile_tasks(self) -> TaskGraph:
        with self.flow._open_job(self.corpus, is_dry_run=True) as job:
            return job.compile_next_tasks(list_targets(self._expand_outputs(job)))

    def compute(self, dask_scheduler: Any, outcomes: Sequence[Outcome]) -> Result:
        with self.flow._open_job(self.corpus, dask_scheduler, outcomes) as job:
            result = job.compute_result(self._expand_outputs(job))
            if self.out is not None:
                save_results(result, self.out, overwrite=self.overwrite)
        result.reload = partial(replace(self, out=None).compute, None, [job.engine.totals])
        return result

    def _expand_outputs(self, job: Job) -> dict[str, Targets]:
        """Check the output directory first, because a `select` step is computed here."""
        outputs = job.graph.outputs
        if self.step_names is None:
            job.record_usage("run")
        else:
            outputs = [parse_output(job.graph, name) for name in self.step_names]
        if self.out is not None:
            names = [output.name for output in outputs]
            directory = ResultsDirectory(
                self.out,
                _identify_command(job, "run", names),
                job.input_files,
                job.engine.corpora[MAIN].ids,
                overwrite=self.overwrite,
                workers=job.engine.workers,
            )
            if any(output.column for output in outputs):
                names = [*names, "manifest", "dropped"]
            directory.check_output_names(names)
        return job.expand_outputs(outputs)


@dataclass(frozen=True)
class _FitRequest:
    """The arguments of `Flow.fit`."""

    flow: Flow
    corpus: CorpusSource
    out: Location | None
    overwrite: bool

    def compile_tasks(self) -> TaskGraph:
        with self.flow._open_job(self.corpus, is_dry_run=True, is_serving=True) as job:
            self._prepare_job(job)
            _, fits = job.expand_served_graph()
            return job.compile_next_tasks(fits)

    def compute(self, dask_scheduler: Any, outcomes: Sequence[Outcome]) -> Model:
        with self.flow._open_job(self.corpus, dask_scheduler, outcomes, is_serving=True) as job:
            command = self._prepare_job(job)
            model = job.compute_model()
        model.command = command
        corpora = job.engine.corpora.values()
        model.item_ids = [item_id for corpus in corpora for item_id in corpus.ids]
        if self.out is not None:
            model.save(self.out, overwrite=self.overwrite)
        return model

    def _prepare_job(self, job: Job) -> Command:
        """Check the output file, and return the identity that the model is saved under."""
        command = _identify_command(job, "fit", job.graph.steps)
        if self.out is not None:
            OutputFile(self.out, command, job.input_files, overwrite=self.overwrite)
        job.record_usage("fit")
        return command


def _identify_command(job: Job, name: str, step_names: Iterable[str]) -> Command:
    return identify_command(name, job.invocation, job.engine.corpora[MAIN], step_names)
