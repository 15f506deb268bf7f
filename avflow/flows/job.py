"""One use of a graph on one corpus."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..cache.files import list_covered_files
from ..corpus.corpus import MAIN
from ..corpus.cutting import build_piece_corpus
from ..execution.compiler import TaskGraph
from ..execution.engine import Engine
from ..execution.history import find_usage_record, read_own_usage_record
from ..execution.outcomes import Note
from ..execution.plan import Plan
from ..execution.stored_values import ValueReader, ValueReference
from ..export.outputs import FailureReport, Targets
from ..export.result import Result
from ..graph.check import expand_all_steps
from ..graph.expand import Expander, Selection, SelectionKey
from ..graph.expanded_steps import InvalidStepError
from ..graph.instances import Instance, Target, list_upstream
from ..graph.serving import build_served_targets
from ..graph.steps import Graph, Output
from ..inference.model import Model
from ..storage.inputs import InputFiles
from ..support.errors import UsageError, format_suggestion, raise_usage_errors
from ..types.pieces import Piece
from .failures import FitFailedError, build_failure_reports
from .split_guard import SplitGuard
from .usage import UsageRecorder


class Job:
    """Expands `graph` and computes its targets. Creating it checks the splits of the corpora.

    Args:
        instances: Every instance of the graph, whether or not an output needs it.
        invocation: The `command` of the run's record.
        corpus_files: The text files that the corpora were loaded from.
        is_dry_run: Plan, but compute no step.

    Attributes:
        pending_selects: In a dry run, the `select` steps that assume their first candidate.
        pending_cuts: In a dry run, the `cut` steps whose pieces are not in the cache.
    """

    def __init__(
        self,
        graph: Graph,
        engine: Engine,
        instances: list[Instance],
        invocation: dict[str, Any],
        corpus_files: Sequence[Path | str],
        *,
        is_dry_run: bool,
    ) -> None:
        self.graph = graph
        self.engine = engine
        self.instances = instances
        self.invocation = invocation
        self.pending_selects: set[str] = set()
        self.pending_cuts: set[str] = set()
        self._corpus_files = corpus_files
        self._input_files: dict[int, InputFiles] = {}
        self._is_dry_run = is_dry_run
        self._usage_recorder: UsageRecorder | None = None
        self._winner_indices: dict[SelectionKey, int] = {}
        self._winners: dict[str, list[dict[str, Any]]] = {}
        self._split_guard = SplitGuard(engine, *expand_all_steps(graph, self._create_expander()))
        self._split_guard.assign_splits()
        self._split_guard.report_leaks()
        for corpus in engine.corpora.values():
            engine.add_notes(Note("corpus", str(corpus.path), text) for text in corpus.notes)

    @property
    def input_files(self) -> InputFiles:
        """Every file that the job reads or that a corpus names, whether or not a step uses it."""
        corpus_count = len(self.engine.corpora)  # A `cut` step adds one.
        if corpus_count not in self._input_files:
            self._input_files[corpus_count] = self._list_input_files()
        return self._input_files[corpus_count]

    def _list_input_files(self) -> InputFiles:
        engine = self.engine
        paths: list[Path | str] = [*self.graph.files, *engine.registry.files, *self._corpus_files]
        for instance in self.instances:
            for path in instance.paths:
                paths += [path, *list_covered_files(path)]
        for corpus in filter(len, engine.corpora.values()):
            paths.append(corpus.path)
            for column in corpus.file_columns:
                paths += corpus.resolve_paths(column)
        return InputFiles(paths, engine.files.identities)

    def record_usage(self, command_name: str) -> None:
        """Record each plan before its work, so that `gc` keeps what an interrupted run finished."""
        purpose = self._get_purpose(command_name)
        self._usage_recorder = UsageRecorder(self.engine, self.graph.path, purpose)
        self.engine.on_plan = self._usage_recorder.add_plan

    def read_own_usage_record(self, command_name: str) -> dict[str, Any] | None:
        return read_own_usage_record(self.engine, self.graph.path, self._get_purpose(command_name))

    def find_usage_record(self, command_name: str) -> dict[str, Any] | None:
        return find_usage_record(self.engine, self.graph.path, self._get_purpose(command_name))

    def expand_outputs(self, outputs: Sequence[Output]) -> dict[str, Targets]:
        """Return the sweep points and targets of each output, after deciding its `select` steps."""
        if not outputs:
            raise UsageError(f"{self.graph.name}: the graph has no 'outputs'")
        for output in outputs:
            step_name = output.reference.source
            if step_name not in self.graph.steps:
                suggestion = format_suggestion(step_name, self.graph.steps)
                raise UsageError(f"no step '{step_name}'{suggestion}")
        return self._expand(
            lambda expander: {output.name: expander.build_targets(output) for output in outputs}
        )

    def expand_served_graph(self) -> tuple[dict[str, Target], list[Target]]:
        """Return the results that a model serves by name, and the fits that they need."""
        if self.graph.serve is None:
            raise UsageError(f"{self.graph.name}: the graph has no 'serve', so it gives no model")
        results = self._expand(build_served_targets)
        instances = [target.instance for target in results.values()]
        served_instances = list_upstream(instances, past_barriers=False)
        return results, [Target(instance) for instance in served_instances if instance.barrier]

    def build_piece_corpora(self, targets: Sequence[Target]) -> bool:
        """Run the `cut` steps that `targets` need. Returns False if a dry run lacks a result."""
        engine = self.engine
        for instance in list_upstream(target.instance for target in targets):
            cut = instance.cut_step
            if cut is None or instance.corpus in engine.corpora:
                continue
            if not self.build_piece_corpora([Target(cut)]):
                return False
            plan, missing = engine.create_plan([Target(cut)])
            if self._is_dry_run and missing[cut]:
                self.pending_cuts.add(cut.step)
                return False
            engine.compute(plan, missing)
            reader = ValueReader(engine, plan, Target(cut))
            read_pieces = partial(_read_pieces, reader)
            pieces = engine.workers.map_batches(read_pieces, reader.references, reader.size_bytes)
            corpus = build_piece_corpus(engine.corpora[cut.corpus], pieces)
            engine.corpora[instance.corpus] = corpus
            engine.add_notes(Note(cut.step, "", text) for text in corpus.notes)
            self._split_guard.report_leaks()
        return True

    def compile_next_tasks(self, targets: Sequence[Target]) -> TaskGraph:
        """In a dry run, return the tasks of the first plan that has work.

        That is the plan of a `select` or a `cut` step, if one is pending, and else of `targets`.
        """
        engine = self.engine
        if self.build_piece_corpora(targets) and not self.pending_selects:
            engine.create_plan(targets)
        for plan in engine.plans:
            missing = plan.find_missing()
            if plan.count_results(missing):
                setup = engine.create_setup(plan, is_deferred=True)
                return engine.compile_tasks(plan, missing, setup)
        return TaskGraph()

    def compute_targets(self, targets: Sequence[Target]) -> Plan:
        engine = self.engine
        self.build_piece_corpora(targets)
        plan, missing = engine.create_plan(targets)
        engine.compute(plan, missing)
        # Failures have changed keys, and recomputed results have replaced outdated traces.
        is_record_outdated = engine.failures or not all(engine.traces.verdicts.values())
        if self._usage_recorder and is_record_outdated:
            self._usage_recorder.write_record()
        return plan

    def compute_result(self, outputs: dict[str, Targets]) -> Result:
        plan = self.compute_targets(list_targets(outputs))
        return Result(
            self.graph.name,
            self.engine,
            plan,
            outputs,
            self.list_failures(),
            self._winners,
            self.input_files,
            self.invocation,
        )

    def compute_model(self) -> Model:
        """Raise `FitFailedError` if a fit that the model needs has failed."""
        results, fits = self.expand_served_graph()
        plan = self.compute_targets(fits)
        failures = self.list_failures()
        if any(None in plan.keys[fit.instance].values() for fit in fits):
            raise FitFailedError(failures)
        model = Model.from_plan(self.graph.name, self.engine, plan, results)
        model.failures = failures
        model.inputs = self.input_files
        return model

    def list_failures(self) -> list[FailureReport]:
        return build_failure_reports(self.engine.failures, self.invocation)

    def _create_expander(self) -> Expander:
        return Expander(self.graph, self.engine.registry, self.engine.corpora, self._winner_indices)

    def _expand[T](self, build: Callable[[Expander], T]) -> T:
        """Call `build`, and again after scoring the candidates of each undecided `select`."""
        while True:
            expander = self._create_expander()
            with suppress(InvalidStepError):
                expansion = build(expander)
            raise_usage_errors(expander.errors)
            if not expander.undecided:
                self._winners |= expander.winners
                return expansion
            undecided = expander.undecided.items()
            self._select_winners(
                {key: selection for key, selection in undecided if selection.ready}
            )
            # A winner may depend on other data than the first candidate, which was checked.
            guard = self._split_guard
            guard.instances, guard.outputs = expand_all_steps(self.graph, self._create_expander())
            guard.report_leaks()

    def _select_winners(self, selections: dict[SelectionKey, Selection]) -> None:
        engine = self.engine
        targets = [
            Target(candidate)
            for selection in selections.values()
            for candidate in selection.candidates
        ]
        if not self.build_piece_corpora(targets):
            self._winner_indices |= dict.fromkeys(selections, 0)
            return
        plan, missing = engine.create_plan(targets)
        if not self._is_dry_run:
            engine.compute(plan, missing)
        for key, selection in selections.items():
            if self._is_dry_run and any(missing[candidate] for candidate in selection.candidates):
                self.pending_selects.add(selection.step)
                self._winner_indices[key] = 0
                continue
            scores = []
            for candidate in selection.candidates:
                scores += [score for _, score in engine.read_values(plan, Target(candidate))]
            if len(scores) < len(selection.candidates):
                raise FitFailedError(self.list_failures())
            best_score = max(scores) if selection.best == "max" else min(scores)
            self._winner_indices[key] = scores.index(best_score)

    def _get_purpose(self, command_name: str) -> list[str]:
        path = self.engine.corpora[MAIN].path
        return [command_name, path if isinstance(path, str) else str(path.resolve())]


def _read_pieces(
    reader: ValueReader, references: Sequence[ValueReference]
) -> Iterator[tuple[Any, list[Piece]]]:
    """Yield each row with its pieces, without their values, which only later steps need."""
    for reference, pieces in zip(references, reader.read_values(references), strict=True):
        yield reference.unit, [replace(piece, value=None) for piece in pieces]


def list_targets(outputs: dict[str, Targets]) -> list[Target]:
    return [target for targets in outputs.values() for _, target in targets]
