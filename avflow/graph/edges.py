"""Check that the source of each edge has the type that its input expects."""

import dataclasses
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from ..corpus.corpus import Corpus
from ..plugin.annotations import resolve_type_hints
from ..plugin.signatures import Argument
from ..plugin.type_checks import format_type, is_assignable, unwrap_annotation
from ..support.errors import UsageError, format_suggestion
from .instances import KINDS, Column, Instance


def get_column_kind(annotation: Any) -> str:
    """Return the key of `KINDS` that a column is read as, for an input of type `annotation`."""
    if annotation is Any or annotation is object:
        return "text"
    for kind, kind_type in KINDS.items():
        if annotation is kind_type:
            return kind
    raise UsageError(f"a column cannot be read as {format_type(annotation)}; connect a step to it")


def get_output_type(instance: Instance, fields: Sequence[str] = ()) -> Any:
    """Return the annotation of an instance's result, or of the nested field `fields` in it.

    Raises:
        UsageError: If the result's type has no such field.
    """
    node = instance.node
    output_type = node.target if instance.step_type == "fit" else node.call_signature.output
    if node.name == "avflow.read":
        column = instance.edges["value"].source
        assert isinstance(column, Column)
        output_type = KINDS[column.kind]
    for field_name in fields:
        if output_type in (int, float, str, bool):
            raise UsageError(
                f"'{instance.step}' gives a {output_type.__name__}, which has no fields"
            )
        output_type = _get_field_type(output_type, field_name)
    return output_type


def _get_field_type(parent_type: Any, field_name: str) -> Any:
    if not (dataclasses.is_dataclass(parent_type) or typing.is_typeddict(parent_type)):
        return Any
    hints = resolve_type_hints(parent_type)
    if field_name not in hints and not hasattr(parent_type, field_name):
        hint = format_suggestion(field_name, [name for name in hints if not name.startswith("_")])
        raise UsageError(f"{format_type(parent_type)} has no field '{field_name}'{hint}")
    return unwrap_annotation(hints.get(field_name, Any))


def get_expected_type(argument: Argument, *, is_sequence: bool) -> Any:
    """Return the type that an input expects of one utterance's value.

    Args:
        is_sequence: Whether the edge delivers the values of many utterances.

    Raises:
        UsageError: If the input takes one value and would get many, or the reverse.
    """
    annotation = unwrap_annotation(argument.annotation)
    if not is_sequence:
        if argument.is_many:
            raise UsageError("it takes Many values; use fit or reduce, or give it {all: STEP}")
        return annotation
    if argument.is_many or annotation is Any:
        return argument.element_type
    if (typing.get_origin(annotation) or annotation) in (Sequence, Iterable, list):
        type_arguments = typing.get_args(annotation)
        return unwrap_annotation(type_arguments[0]) if type_arguments else Any
    name = format_type(annotation)
    raise UsageError(f"it takes one {name} but would get many; use map, or annotate Many[{name}]")


def check_source_type(expected_type: Any, source: Instance, fields: Sequence[str]) -> None:
    """Raise a `UsageError` unless the result of `source`, or its `fields`, has `expected_type`."""
    actual_type = get_output_type(source, fields)
    if is_assignable(expected_type, actual_type):
        return
    reference = ":".join([source.step, *fields])
    message = (
        f"it takes {format_type(expected_type)}, but '{reference}' gives {format_type(actual_type)}"
    )
    if dataclasses.is_dataclass(actual_type):
        for field_name, field_type in resolve_type_hints(actual_type).items():
            if field_type is expected_type:
                raise UsageError(f"{message}; did you mean '{reference}:{field_name}'?")
    raise UsageError(message)


def find_missing_columns(instances: list[Instance], corpora: Mapping[str, Corpus]) -> Iterator[str]:
    """Yield an error for each column that one of `instances` uses and its corpus lacks."""
    for instance in instances:
        if not instance.location:  # An implicit step is reported through its dependents.
            continue
        for corpus_name, column_name in _list_used_columns(instance):
            corpus = corpora.get(corpus_name)
            if not corpus or column_name in corpus.columns:
                continue
            close_names = get_close_matches(column_name, corpus.columns, n=1)
            hint = f"; did you mean '{close_names[0]}'?" if close_names else ""
            yield (
                f"{instance.location}: {instance.step}: {corpus.path} has no column "
                f"'{column_name}' (it has {', '.join(corpus.columns)}){hint}"
            )


def _list_used_columns(instance: Instance) -> Iterator[tuple[str, str]]:
    """Yield the corpus and the name of each column that `instance` groups by or reads."""
    for grouped in (instance, *instance.sources):
        for column_name in grouped.by:
            yield instance.corpus, column_name
    implicit_sources = [source for source in instance.sources if not source.location]
    for reader in (instance, *implicit_sources):
        for edge in reader.edges.values():
            if isinstance(edge.source, Column):
                yield edge.source.corpus, edge.source.name
