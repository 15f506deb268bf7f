"""The result of a run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from ..support.errors import AvflowError, format_suggestion
from ..types.results import Table
from .outputs import RunOutputs
from .saving import save_results
from .tables import ResultEntry, build_table

MAX_LISTED_FAILURES = 5


class Result(RunOutputs, Mapping[str, Any]):
    """A run's outputs by name: a single plain value as it is, and anything else as a DataFrame."""

    reload: Callable[[], Result]
    """Reads the result from the cache again. Unpickling calls it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reload, ()

    def __iter__(self) -> Iterator[str]:
        return iter(self.outputs)

    def __len__(self) -> int:
        return len(self.outputs)

    def __repr__(self) -> str:
        return f"<Result of {self.graph}: {', '.join(self)}; {len(self.failures)} failures>"

    def __getitem__(self, name: str) -> Any:
        if name not in self.outputs:
            raise KeyError(f"no output '{name}'{format_suggestion(name, self.outputs)}")
        entries = list(self.entries(name))
        if self.is_single(name):
            if not entries:
                reasons = map(str, self.failures[:MAX_LISTED_FAILURES])
                raise AvflowError("\n".join([f"'{name}' failed", *reasons]))
            _, value = entries[0]
            if not isinstance(value, Table):
                return value
        return _build_data_frame(entries)

    def save(self, output_directory: Path | str, *, overwrite: bool = False) -> list[Path | str]:
        """Write the outputs, `report.html` and `run.json`, in place of an earlier run's.

        Args:
            output_directory: A path or a URL.
            overwrite: Also replace edited files and another command's, and accept new failures.

        Returns:
            The path or URL of each output's files.
        """
        with closing(self.workers):
            return list(save_results(self, output_directory, overwrite=overwrite))


def _build_data_frame(entries: list[ResultEntry]) -> Any:
    """Values that are not tabular go into the column `value` as objects."""
    import pandas as pd

    table = build_table(entries, ratio_terms=False)
    if table is None:
        table = build_table((context, Table([{"value": value}])) for context, value in entries)
    assert table is not None
    frame = pd.DataFrame(list(table.rows), columns=table.columns)
    # pandas would turn an axis of [64, None] into 64.0 and NaN.
    null_axes = {axis for context, _ in entries for axis in context if context[axis] is None}
    for axis in null_axes.intersection(frame.columns):
        frame[axis] = pd.Series([row.get(axis) for row in table.rows], dtype=object)
    return frame
