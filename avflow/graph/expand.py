"""Expand steps into instances: bind each node, once for each point of the axes upstream of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..corpus.corpus import Corpus
from ..corpus.cutting import PIECE_INDEX_COLUMN
from ..plugin.nodes import DEFAULT_BATCH_SIZE, Node
from ..plugin.registry import Registry
from ..plugin.seeds import uses_global_generators
from ..plugin.type_checks import list_classes
from ..support.errors import UsageError, format_suggestion
from ..types.pieces import Piece
from .edge_builder import EdgeBuilder
from .edges import get_output_type
from .expanded_steps import AxisNames, ExpandedStep, InvalidStepError, StepErrors, locate_key
from .instances import Column, Edge, Instance, Target, list_upstream
from .parameters import as_data, bind_parameters
from .steps import Graph, Output, StepVariant, SweepPoint

MAX_INSTANCE_COUNT = 50_000

# A `select` step's name, and then each axis that it does not select over, with its index.
type SelectionKey = tuple[Any, ...]


@dataclass(frozen=True)
class Selection:
    """A `select` step whose winner is not known yet. Its first candidate is a placeholder.

    Attributes:
        candidates: Each computes the mean score at one point of the selected axes.
        best: `max` or `min`.
        ready: No candidate depends on the placeholder of another selection.
    """

    step: str
    candidates: list[Instance]
    best: str
    ready: bool


class Expander:
    """Expands steps on demand, once for each point.

    Args:
        corpora: The corpora that are loaded, by name.
        winner_indices: For each selection that is decided, the index of its best candidate.
        replacements: Serve's `in`, to expand the steps that run on a new recording.
        trainer: With `replacements`, the expander of the `fit` and `reduce` steps.

    Attributes:
        errors: A message for each invalid step so far.
        winners: By `select` step, the axis values of its winners.
        undecided: The selections that the expanded steps need and `winner_indices` lacks.
    """

    def __init__(
        self,
        graph: Graph,
        registry: Registry,
        corpora: Mapping[str, Corpus],
        winner_indices: Mapping[SelectionKey, int],
        replacements: Mapping[str, str] | None = None,
        trainer: Expander | None = None,
    ) -> None:
        self.graph = graph
        self.errors: StepErrors = trainer.errors if trainer else StepErrors()
        self.winners: dict[str, list[dict[str, Any]]] = {}
        self.undecided: dict[SelectionKey, Selection] = {}
        self._registry = registry
        self._corpora = corpora
        self._winner_indices = winner_indices
        self._replacements = replacements or {}
        self._trainer = trainer or self
        self._placeholders: set[Instance | None] = set()
        # None marks a step that is invalid at that point.
        self._expanded_steps: dict[tuple[Any, ...], ExpandedStep | None] = {}
        self._edges = EdgeBuilder(registry, corpora, self.expand_step, self.errors, replacements)
        self._axes_by_step: dict[str, list[str]] = {}

    def create_serving_expander(self, replacements: Mapping[str, str]) -> Expander:
        """Return an expander for a new recording, which takes its fits from this one."""
        return Expander(
            self.graph, self._registry, self._corpora, self._winner_indices, replacements, self
        )

    def list_axes(self, name: str) -> list[str]:
        """Return every axis that the step `name` might vary over, in the order of the sweep."""
        if name in self._axes_by_step:
            return self._axes_by_step[name]
        axes: set[str | None] = set()
        step = self.graph.steps.get(name)
        if step is not None:
            axes.update(step.axes, [self.graph.seed_axis])
            for variant in step.variants.values():
                for dependency in variant.list_dependencies():
                    axes |= set(self.list_axes(dependency.name)).difference(variant.over)
        self._axes_by_step[name] = [axis for axis in self.graph.sweep if axis in axes]
        return self._axes_by_step[name]

    def build_targets(self, output: Output) -> list[tuple[dict[str, Any], Target]]:
        """Return the axis values and the target at each point that `output` varies over."""
        name = output.reference.source
        points = list(self.graph.iterate_points(self.list_axes(name)))
        varying_axes = {axis for point in points for axis in self.expand_step(name, point).axes}
        targets = {}
        for point in points:
            output_point = {axis: index for axis, index in point.items() if axis in varying_axes}
            axis_values = as_data(self.graph.get_axis_values(output_point))
            targets[tuple(output_point.values())] = (axis_values, self.build_target(output, point))
        return list(targets.values())

    def build_target(self, output: Output, point: SweepPoint) -> Target:
        """Return the target of `output` at `point`, or raise `InvalidStepError`."""
        reference = output.reference
        expanded = self.expand_step(reference.source, point)
        instance = expanded.require_instance(reference, self.errors)
        fields = expanded.fields + reference.fields
        with self.errors.fail_on_usage_error(reference.location, output.name):
            get_output_type(instance, fields)
        return Target(instance, output.split, output.first, fields, column=output.column)

    def expand_step(self, name: str, point: SweepPoint) -> ExpandedStep:
        """Expand the step `name` and its dependencies at `point`.

        Raises:
            InvalidStepError: If one of them is invalid.
            UsageError: If the graph expands to too many instances.
        """
        key = (name, *(point.get(axis) for axis in self.list_axes(name)))
        if key not in self._expanded_steps:
            if len(self._expanded_steps) > MAX_INSTANCE_COUNT:
                raise UsageError(
                    f"{self.graph.name}: the sweep expands to more than "
                    f"{MAX_INSTANCE_COUNT:,} steps"
                )
            self._expanded_steps[key] = None
            self._expanded_steps[key] = self._expand_by_type(name, point)
        expanded = self._expanded_steps[key]
        if expanded is None:
            raise InvalidStepError
        return expanded

    def find_winner(self, name: str, point: SweepPoint) -> tuple[SweepPoint, AxisNames]:
        """Return the best point of a `select` step's axes, and the other axes that it depends on.

        If the winner is not known, add the selection to `undecided` and return the first point.
        """
        variant = self._get_variant(name, point)
        mean_node = self._registry.get_node("avflow.mean")
        scoring_variant = replace(variant, inputs={"values": variant.inputs["values"]})
        candidate_points = list(self.graph.iterate_points(variant.over))
        candidates = []
        score_axes: AxisNames = frozenset()
        for candidate_point in candidate_points:
            candidate, axes = self._create_instance(
                name, "reduce", scoring_variant, mean_node, point | candidate_point
            )
            candidates.append(candidate)
            score_axes |= axes
        for axis in variant.over:
            if axis not in score_axes:
                self.errors.fail(variant.location, name, f"its score does not vary over '{axis}'")

        remaining_axes = score_axes.difference(variant.over)
        key = (name, *sorted(item for item in point.items() if item[0] in remaining_axes))
        if key not in self._winner_indices and key not in self.undecided:
            is_ready = not self.undecided or self._placeholders.isdisjoint(
                list_upstream(candidates)
            )
            self.undecided[key] = Selection(name, candidates, variant.best, is_ready)
        winner_index = self._winner_indices.get(key, 0)
        step_winners = self.winners.setdefault(name, [])
        if candidates[winner_index].point not in step_winners:
            step_winners.append(candidates[winner_index].point)
        return candidate_points[winner_index], remaining_axes

    def _get_variant(self, name: str, point: SweepPoint) -> StepVariant:
        step = self.graph.steps.get(name)
        if step is None or not step.variants:
            raise InvalidStepError
        variant = step.variants[tuple(point.get(axis, 0) for axis in step.axes)]
        for axis in sorted(variant.axes):
            self._require_axis(axis, point, variant, name)
        return variant

    def _require_axis(self, axis: str, point: SweepPoint, variant: StepVariant, name: str) -> None:
        if axis not in point:
            self.errors.fail(
                variant.location, name, f"serve's 'with' must keep one value of '{axis}'"
            )

    def _expand_by_type(self, name: str, point: SweepPoint) -> ExpandedStep:
        if name in self._replacements:
            return ExpandedStep(self._edges.get_served_reader(name), frozenset())
        variant = self._get_variant(name, point)
        step_type = variant.step_type
        if step_type == "select":
            return self._expand_select(name, variant, point)
        if step_type in ("fit", "reduce") and self._trainer is not self:
            return self._trainer.expand_step(name, point)
        if step_type == "apply":
            return self._expand_apply(name, variant, self.expand_step(variant.target, point), point)
        with self.errors.fail_on_usage_error(variant.location, name):
            node = self._registry.get_node(variant.target)
        if step_type == "cut":
            return self._expand_cut(name, variant, node, point)
        if step_type == "fit":
            return self._expand_fit(name, variant, node, point)
        if not node.trainable:
            return ExpandedStep(*self._create_instance(name, step_type, variant, node, point))
        if step_type == "reduce":
            message = f"'{node.name}' is trainable, so it needs fit or map"
            self.errors.fail(variant.location, name, message)
        # A `map` of a trainable node is a `fit` on the training split, and then an `apply`.
        fit_variant = replace(variant, split="train")
        fit = self._trainer._expand_fit(f"{name}.model", fit_variant, node, point)
        return self._expand_apply(name, replace(variant, parameters={}), fit, point)

    def _expand_cut(
        self, name: str, variant: StepVariant, node: Node, point: SweepPoint
    ) -> ExpandedStep:
        """Return an implicit step that gives each piece's value, in the corpus of the pieces."""
        if node.trainable or Piece not in list_classes(node.call_signature.output):
            message = f"'{node.name}' must be a function that returns list[Piece]"
            self.errors.fail(variant.location, name, message)
        cut, axes = self._create_instance(name, "map", variant, node, point)
        corpus_name = f"{cut.corpus}/{cut.label}"
        self._edges.cuts_by_corpus[corpus_name] = cut
        index_column = Column(corpus_name, PIECE_INDEX_COLUMN, "int")
        piece = Instance(
            f"{name}.piece",
            "map",
            self._registry.get_node("avflow.piece"),
            point=cut.point,
            edges={"pieces": Edge(cut), "number": Edge(index_column)},
            corpus=corpus_name,
            cut_step=cut,
        )
        return ExpandedStep(piece, axes)

    def _expand_fit(
        self, name: str, variant: StepVariant, node: Node, point: SweepPoint
    ) -> ExpandedStep:
        call_parameters = node.call_signature.parameters
        fit_parameters, apply_parameters = {}, {}
        for key, value in variant.parameters.items():
            if key in call_parameters:
                apply_parameters[key] = value
            if key not in call_parameters or key in node.fit_signature.parameters:
                fit_parameters[key] = value
        if not node.trainable:
            for key in fit_parameters:
                if key not in call_parameters:
                    message = f"unknown parameter '{key}'{format_suggestion(key, call_parameters)}"
                    self.errors.add(locate_key(key, variant), name, message)
            return ExpandedStep(None, variant.axes, (), node, apply_parameters)
        variant = replace(variant, parameters=fit_parameters)
        instance, axes = self._create_instance(name, "fit", variant, node, point)
        return ExpandedStep(instance, axes, (), node, apply_parameters)

    def _expand_apply(
        self, name: str, variant: StepVariant, fit: ExpandedStep, point: SweepPoint
    ) -> ExpandedStep:
        if fit.fitted_node is None:
            message = f"'{variant.target}' is not a fit step; did you mean map?"
            self.errors.fail(variant.location, name, message)
        parameters = fit.apply_parameters | variant.parameters
        variant = replace(variant, parameters=parameters, axes=variant.axes | fit.axes)
        instance, axes = self._create_instance(name, "map", variant, fit.fitted_node, point)
        if fit.instance:
            instance.edges["self"] = Edge(fit.instance)
        return ExpandedStep(instance, axes)

    def _expand_select(self, name: str, variant: StepVariant, point: SweepPoint) -> ExpandedStep:
        trainer = self._trainer
        winner, winner_axes = trainer.find_winner(name, point)
        take = variant.inputs["take"]
        taken = self.expand_step(take.source, point | winner)
        if any(selection.step == name for selection in trainer.undecided.values()):
            trainer._placeholders.add(taken.instance)
        axes = winner_axes | taken.axes.difference(winner)
        return replace(taken, axes=axes, fields=taken.fields + take.fields)

    def _create_instance(
        self, name: str, step_type: str, variant: StepVariant, node: Node, point: SweepPoint
    ) -> tuple[Instance, AxisNames]:
        """Return the instance and the axes that it varies over, or report all its errors."""
        initial_error_count = len(self.errors)
        instance = Instance(
            name,
            step_type,
            node,
            variant.location,
            timeout=variant.timeout,
            allow_seen=variant.allow_seen,
            seed=self.graph.seed,
            resources=variant.resources,
        )
        if instance.barrier:
            instance.split = variant.split
            instance.by = variant.by
            instance.tolerate = variant.tolerate
        axes = variant.axes | self._assign_swept_seed(instance, variant, point)
        self._assign_batch_size(instance, variant)

        def add_parameter_error(location: str, message: str) -> None:
            self.errors.add(location or variant.location, name, message)

        instance.param_data, instance.params = bind_parameters(
            instance.signature.parameters, variant.parameters, add_parameter_error
        )
        self._edges.check_input_names(instance, variant)
        axes |= self._edges.connect_inputs(instance, variant, point)
        if len(self.errors) > initial_error_count:
            raise InvalidStepError
        self._edges.assign_corpus(instance, variant)
        instance.point = as_data(self.graph.get_axis_values({axis: point[axis] for axis in axes}))
        return instance, axes

    def _assign_swept_seed(
        self, instance: Instance, variant: StepVariant, point: SweepPoint
    ) -> AxisNames:
        """If the seed is an axis and the node is random, set the seed and return that axis."""
        axis = self.graph.seed_axis
        if not axis or not (
            "rng" in instance.signature.supplied or uses_global_generators(instance.node)
        ):
            return frozenset()
        self._require_axis(axis, point, variant, instance.step)
        instance.seed = self.graph.sweep[axis][point[axis]]
        return frozenset([axis])

    def _assign_batch_size(self, instance: Instance, variant: StepVariant) -> None:
        node = instance.node
        if instance.step_type == "map" and node.options.batched:
            instance.batch = variant.batch or DEFAULT_BATCH_SIZE
        elif instance.step_type == "reduce" and node.options.batched:
            message = f"'{node.name}' is batched, so it needs map"
            self.errors.add(variant.location, instance.step, message)
        elif instance.step_type == "map" and (variant.batch or 1) > 1:
            message = f"'{node.name}' takes one utterance; 'batch' needs @node(batched=True)"
            self.errors.add(variant.location, instance.step, message)
