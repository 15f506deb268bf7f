"""Determine the corpus columns with which a served graph runs on new files."""

from collections.abc import Mapping, Sequence

from ..graph.instances import Column, Instance
from ..support.errors import format_suggestion, raise_usage_errors
from .served import ServedGraph

AUTOMATIC_COLUMNS = ("id", "audio", "video")


def resolve_columns(
    graph: ServedGraph, instances: Sequence[Instance], user_columns: Mapping[str, str]
) -> dict[str, str]:
    """Return the value of each column that `instances` read or are grouped by.

    Args:
        graph: The graph that `instances` belong to.
        instances: The instances that will run.
        user_columns: The values of `--column`. A group column that had only one value in training
            may be omitted.

    Raises:
        UsageError: If a required column is missing, or names a group that has no fitted model.
    """
    provided = {name.lower(): str(value) for name, value in user_columns.items()}
    columns = dict(provided)
    errors = []
    for instance in instances:
        group_columns = instance.by if instance in graph.payloads else ()
        for index, name in enumerate(group_columns):
            fitted_values = sorted({group[index] for group in graph.payloads[instance]})
            if name not in provided and len(fitted_values) == 1:
                columns[name] = fitted_values[0]
            elif name not in provided:
                errors.append(f"add --column {name}=, with one of {', '.join(fitted_values)}")
            elif provided[name] not in fitted_values:
                suggestion = format_suggestion(provided[name], fitted_values)
                errors.append(f"no {name} '{provided[name]}'{suggestion}")

        for edge in instance.edges.values():
            column = edge.source
            if not isinstance(column, Column) or column.served:
                continue
            columns.setdefault(column.name, "")
            if column.name not in (*provided, *AUTOMATIC_COLUMNS) and not edge.optional:
                errors.append(f"'{instance.step}' needs --column {column.name}=VALUE")
    raise_usage_errors(f"{graph.name}: {error}" for error in errors)
    return columns
