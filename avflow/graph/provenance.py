"""Trace which splits and columns of which corpora each value of a graph depends on."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from ..corpus.corpus import MAIN, Corpus
from ..corpus.split_names import SPLITS, get_role
from .instances import Column, Edge, Instance, Target, is_barrier

# The split of every row of a corpus that has no splits.
NO_SPLIT = ""
# In place of a column's name: the row itself, and so its own recording.
OWN_RECORDING = ""


class Partition(NamedTuple):
    """One split of a loaded corpus, with all pieces that are cut from it."""

    corpus: str
    split: str


class Slice(NamedTuple):
    """One column of one split. `corpus` may be a corpus of pieces."""

    corpus: str
    split: str
    column: str = OWN_RECORDING

    @property
    def partition(self) -> Partition:
        return Partition(get_root_corpus(self.corpus), self.split)


def get_root_corpus(corpus_name: str) -> str:
    """Return the name of the loaded corpus that a corpus of pieces was cut from."""
    return corpus_name.partition("/")[0]


def find_requested_splits(
    instances: Sequence[Instance], outputs: Sequence[Target]
) -> dict[str, set[str]]:
    """Return the splits that steps, inputs and outputs request, by root corpus."""
    requests = [(target.instance.corpus, target.split) for target in outputs]
    for instance in instances:
        requests.append((instance.corpus, instance.split))
        requests += [(edge.source.corpus, edge.split) for edge in instance.edges.values()]
    splits: dict[str, set[str]] = {}
    for corpus_name, split in requests:
        if split:
            splits.setdefault(get_root_corpus(corpus_name), set()).add(split)
    return splits


class Provenance:
    """Follows every edge of a graph: inputs, fitted models, and the `cut` that made a corpus."""

    def __init__(
        self,
        instances: Sequence[Instance],
        outputs: Sequence[Target],
        corpora: Mapping[str, Corpus],
    ) -> None:
        """If `corpora` lacks the main corpus, it is assumed to have every requested split."""
        self._corpora = corpora
        self._cuts = {
            instance.corpus: instance.cut_step for instance in instances if instance.cut_step
        }
        self._roles: dict[str, Mapping[str, str | None]] = {}
        for name, corpus in corpora.items():
            self._roles[name] = corpus.roles or ({NO_SPLIT: None} if len(corpus) else {})
        if MAIN not in corpora:
            requested = find_requested_splits(instances, outputs).get(MAIN, set()) - {"same"}
            self._roles[MAIN] = {split: get_role(split) for split in (*SPLITS, *requested)}
        self._trace_rows = cache(self._compute_row_slices)
        self._trace_barrier = cache(self._compute_barrier_slices)
        self.find_fits = cache(self._compute_fits)

    def get_role(self, partition: Partition) -> str | None:
        return self._roles[partition.corpus][partition.split]

    def select_splits(self, corpus_name: str, requested: str | None) -> list[str]:
        """Return the splits of a corpus that `split: requested` selects."""
        roles = self._roles.get(get_root_corpus(corpus_name), {})
        if requested is None or NO_SPLIT in roles:
            return sorted(roles)
        return sorted(split for split, role in roles.items() if requested in (split, role))

    def trace(self, instance: Instance, split: str | None, *, models: bool) -> frozenset[Slice]:
        """Return the data that the results of `instance` depend on.

        Args:
            instance: A step at one point of the sweep.
            split: The rows for which a `map` is evaluated. A barrier has its own split.
            models: Whether to include the data behind upstream `fit` and `reduce` steps.
        """
        if instance.barrier:
            return self._trace_barrier(instance, models)
        splits = self.select_splits(instance.corpus, split)
        return _union(self._trace_rows(instance, name, models) for name in splits)

    def _compute_barrier_slices(self, barrier: Instance, models: bool) -> frozenset[Slice]:
        splits = self.select_splits(barrier.corpus, barrier.split)
        edges = barrier.edges.values()
        return _union(self._trace_edge(barrier, edge, splits, models) for edge in edges)

    def _compute_row_slices(
        self, source: Instance | Column, split: str, models: bool
    ) -> frozenset[Slice]:
        slices = {Slice(source.corpus, split)}
        # The time span and the columns of a piece depend on all inputs of its cut step.
        if source.corpus in self._cuts:
            slices |= self._trace_rows(self._cuts[source.corpus], split, models)
        if isinstance(source, Column):
            slices.add(Slice(source.corpus, split, source.name))
        else:
            for edge in source.edges.values():
                slices |= self._trace_edge(source, edge, [split], models)
        return frozenset(slices)

    def _trace_edge(
        self, dependent: Instance, edge: Edge, splits: list[str], models: bool
    ) -> frozenset[Slice]:
        source = edge.source
        if is_barrier(source):
            return self._trace_barrier(source, models) if models else frozenset()
        if edge.others and edge.split == "same":
            requested = self._translate_split(dependent.corpus, splits[0], source.corpus)
            splits = self.select_splits(source.corpus, requested)
        elif edge.others:
            splits = self.select_splits(source.corpus, edge.split)
        return _union(self._trace_rows(source, split, models) for split in splits)

    def _translate_split(self, corpus_name: str, split: str, other_name: str) -> str | None:
        corpus = self._corpora.get(get_root_corpus(corpus_name))
        other = self._corpora.get(get_root_corpus(other_name))
        if split == NO_SPLIT:
            return None
        if corpus is None or other is None:
            return split
        return corpus.translate_split(split, other)

    def _compute_fits(self, source: Instance | Column) -> tuple[Instance, ...]:
        """Return the `fit` steps upstream of `source`, each after its own dependencies."""
        fits: list[Instance] = []
        if source.corpus in self._cuts:
            fits += self.find_fits(self._cuts[source.corpus])
        if isinstance(source, Instance):
            for edge in source.edges.values():
                fits += self.find_fits(edge.source)
            if source.step_type == "fit":
                fits.append(source)
        return tuple(dict.fromkeys(fits))


def _union(sets: Iterable[frozenset[Slice]]) -> frozenset[Slice]:
    return frozenset().union(*sets)
