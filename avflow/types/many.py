"""A lazy sequence with one value for each utterance."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, overload


class Many[T](Sequence[T]):
    """One value for each utterance, in id order. Every access loads the value again.

    Args:
        load: Returns the value at an index.
        length: The number of utterances.
        columns: Each corpus column's fields, one for each utterance.
        on_read: Called with the name of each column that is read.
    """

    def __init__(
        self,
        load: Callable[[int], T],
        length: int,
        columns: Mapping[str, Sequence[str]],
        on_read: Callable[[str], object] = lambda _name: None,
    ) -> None:
        self._load = load
        self._length = length
        self._columns = columns
        self._on_read = on_read

    @classmethod
    def of(cls, values: Sequence[T], **columns: Sequence[str]) -> Many[T]:
        """Wrap `values` that are in memory, with any `columns` that a node will read."""
        return cls(values.__getitem__, len(values), columns)

    def column(self, name: str) -> Sequence[str]:
        """Return the corpus column `name`, such as `id` or `speaker`, for these utterances."""
        self._on_read(name)
        return self._columns[name]

    def take(self, indices: Sequence[int]) -> Many[T]:
        """Return the utterances at `indices`, without loading them."""

        def load(index: int) -> T:
            return self._load(indices[index])

        columns = {name: [fields[i] for i in indices] for name, fields in self._columns.items()}
        return Many(load, len(indices), columns, self._on_read)

    def without(self, item_id: str) -> Many[T]:
        """Return all utterances except the one with the id `item_id`."""
        item_ids = self._columns["id"]
        removed_index = bisect_left(item_ids, item_id)
        if removed_index == len(item_ids) or item_ids[removed_index] != item_id:
            return self

        def load(index: int) -> T:
            return self._load(index if index < removed_index else index + 1)

        columns = {
            name: [*fields[:removed_index], *fields[removed_index + 1 :]]
            for name, fields in self._columns.items()
        }
        return Many(load, self._length - 1, columns, self._on_read)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return map(self._load, range(self._length))

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Many[T]: ...
    def __getitem__(self, index: int | slice) -> Any:
        indices = range(self._length)
        if isinstance(index, slice):
            return self.take(indices[index])
        return self._load(indices[index])
