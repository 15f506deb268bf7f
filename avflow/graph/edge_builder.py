"""Connect an instance's inputs to steps and columns, and derive the corpus that it runs on."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from ..corpus.corpus import MAIN, Corpus
from ..plugin.registry import Registry
from ..plugin.signatures import Argument
from ..support.errors import UsageError, format_suggestion
from .edges import check_source_type, get_column_kind, get_expected_type
from .expanded_steps import AxisNames, ExpandedStep, InvalidStepError, StepErrors, locate_key
from .instances import Column, Edge, Instance, is_barrier
from .steps import InputReference, StepVariant, SweepPoint


class EdgeBuilder:
    """Builds the edges of one `Expander`'s instances.

    Args:
        corpora: The corpora that are loaded, by name.
        expand_step: Expands a step that an input refers to.
        errors: Receives a message for each invalid input.
        replacements: Serve's `in`, if the instances run on a new recording.

    Attributes:
        cuts_by_corpus: The `cut` step behind each corpus of pieces.
    """

    def __init__(
        self,
        registry: Registry,
        corpora: Mapping[str, Corpus],
        expand_step: Callable[[str, SweepPoint], ExpandedStep],
        errors: StepErrors,
        replacements: Mapping[str, str] | None,
    ) -> None:
        self.cuts_by_corpus: dict[str, Instance] = {}
        self._registry = registry
        self._corpora = corpora
        self._expand_step = expand_step
        self._errors = errors
        self._is_serving = replacements is not None
        self._replacements = replacements or {}
        self._column_readers: dict[Column, Instance] = {}

    def check_input_names(self, instance: Instance, variant: StepVariant) -> None:
        """A step may have any input of its node's stage, so that the node can be swapped."""
        node = instance.node
        known_names = [*node.call_signature.inputs, *node.fit_signature.inputs]
        stage = self._registry.get_stage(node)
        if stage:
            known_names += [*stage.inputs, *stage.training]
        for key in variant.inputs:
            if key in known_names:
                continue
            hint = format_suggestion(key, known_names)
            if key in node.parameters:
                hint = "; it is a parameter, so put it under 'with'"
            message = f"'{node.name}' has no input '{key}'{hint}"
            self._errors.add(locate_key(key, variant), instance.step, message)

    def connect_inputs(
        self, instance: Instance, variant: StepVariant, point: SweepPoint
    ) -> AxisNames:
        """Add the instance's edges, and return the axes that their sources vary over."""
        axes: AxisNames = frozenset()
        has_invalid_source = False
        for input_name, argument in instance.signature.inputs.items():
            reference = variant.inputs.get(input_name)
            if reference is None:
                if argument.required:
                    message = f"the input '{input_name}' needs a source under 'in'"
                    self._errors.add(variant.location, instance.step, message)
                continue
            try:
                edge, source_axes = self._create_edge(instance, argument, reference, point)
            except UsageError as error:
                self._errors.add(
                    reference.location, instance.step, f"input '{input_name}': {error}"
                )
            except InvalidStepError:
                has_invalid_source = True
            else:
                axes |= source_axes
                if edge is not None:
                    instance.edges[input_name] = edge
        if has_invalid_source:
            raise InvalidStepError
        return axes

    def assign_corpus(self, instance: Instance, variant: StepVariant) -> None:
        """An instance runs on the corpus of the sources that give it one value an utterance."""
        parent_names = [name for name in instance.edges if variant.inputs[name].is_parent]
        corpus_names = {
            edge.source.corpus
            for name, edge in instance.edges.items()
            if not edge.others and not is_barrier(edge.source) and name not in parent_names
        }
        if len(corpus_names) > 1:
            names = " and ".join(sorted(corpus_names))
            message = f"it mixes the corpora {names}; refer to one with 'all'"
            self._errors.fail(instance.location, instance.step, message)
        instance.corpus = corpus_names.pop() if corpus_names else MAIN
        instance.cut_step = self.cuts_by_corpus.get(instance.corpus)
        for name in parent_names:
            if not instance.is_parent_edge(instance.edges[name]):
                message = (
                    f"input '{name}': 'parent' suits only a map over the pieces of a cut, "
                    "and must name a step over the utterances that were cut"
                )
                self._errors.fail(variant.inputs[name].location, instance.step, message)

    def get_served_reader(self, name: str) -> Instance:
        """Return the implicit step that serve's `in` replaces the step `name` with."""
        return self._get_column_reader(_create_served_column(self._replacements[name], "text"))

    def _create_edge(
        self, dependent: Instance, argument: Argument, reference: InputReference, point: SweepPoint
    ) -> tuple[Edge | None, AxisNames]:
        """Return the edge for one input, and its axes. An optional input may have no edge."""
        if reference.others and dependent.barrier and reference.split == "same":
            raise UsageError("'split: same' suits only a step that takes one utterance")
        corpus = self._corpora.get(reference.corpus or "")
        if reference.otherwise and corpus:
            has_column = reference.source in corpus.columns or reference.unless in corpus.columns
            if not has_column:
                return self._create_edge(dependent, argument, reference.otherwise, point)
        if reference.is_piece_column:
            pieces = self._expand_step(str(reference.corpus), point)
            corpus_name = pieces.require_instance(reference, self._errors).corpus
            reference = replace(reference, corpus=corpus_name)
            return self._create_column_edge(dependent, argument, reference), pieces.axes
        if reference.corpus or reference.source in self._replacements:
            return self._create_column_edge(dependent, argument, reference), frozenset()

        expanded = self._expand_step(reference.source, point)
        source = expanded.require_instance(reference, self._errors)
        fields = expanded.fields + reference.fields
        if reference.others and source.barrier:
            raise UsageError(f"'all' needs a step with a value for each utterance: '{source.step}'")
        is_sequence = reference.others or (dependent.barrier and not source.barrier)
        check_source_type(get_expected_type(argument, is_sequence=is_sequence), source, fields)
        extra_columns = set(source.by) - set(dependent.by)
        if dependent.barrier and extra_columns:
            column_name = min(extra_columns)
            raise UsageError(f"'{source.step}' differs by {column_name}; add 'by: {column_name}'")
        return Edge(source, fields, others=reference.others, split=reference.split), expanded.axes

    def _create_column_edge(
        self, dependent: Instance, argument: Argument, reference: InputReference
    ) -> Edge | None:
        """Return the edge from a column, or from what serve's `in` replaces the reference with."""
        is_sequence = dependent.barrier or reference.others
        kind = get_column_kind(get_expected_type(argument, is_sequence=is_sequence))
        if reference.fields:
            raise UsageError("a column has no fields")
        label = f"{reference.corpus}.{reference.source}" if reference.corpus else reference.source
        if label in self._replacements:
            column = _create_served_column(self._replacements[label], kind)
        else:
            column = Column(str(reference.corpus), reference.source, kind)
            corpus = None if reference.is_piece_column else self._corpora.get(column.corpus)
            is_missing = corpus and column.name not in corpus.columns
            # A model keeps the edge, since a new recording may be given the column.
            if is_missing and not argument.required and not self._is_serving:
                return None
        source: Instance | Column = column
        if is_sequence and column.kind in ("audio", "labels"):
            source = self._get_column_reader(column)
        return Edge(source, (), not argument.required, reference.others, reference.split)

    def _get_column_reader(self, column: Column) -> Instance:
        """Return the implicit step that decodes the values of `column`."""
        if column not in self._column_readers:
            self._column_readers[column] = Instance(
                column.label,
                "map",
                self._registry.get_node("avflow.read"),
                edges={"value": Edge(column)},
                corpus=column.corpus,
                cut_step=self.cuts_by_corpus.get(column.corpus),
            )
        return self._column_readers[column]


def _create_served_column(replacement: str, kind: str) -> Column:
    """Return the column for `audio`, `video`, or `corpus.NAME`, which `--column` gives."""
    _, _, column_name = replacement.partition(".")
    if column_name:
        return Column(MAIN, column_name.lower(), kind)
    return Column(MAIN, replacement, replacement if kind == "text" else kind, served=True)
