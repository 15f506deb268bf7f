"""Assign the missing splits of a job's corpora, and find the job's leaks."""

from collections.abc import Sequence

from ..corpus.corpus import MAIN
from ..corpus.holdout import divide_auxiliary_corpus, resolve_overlaps
from ..execution.copies import CopyFinder
from ..execution.engine import Engine
from ..graph.instances import Instance, Target
from ..graph.leaks import find_leaks, uses_training_data
from ..graph.provenance import find_requested_splits


class SplitGuard:
    def __init__(
        self, engine: Engine, instances: Sequence[Instance], outputs: Sequence[Target]
    ) -> None:
        """`instances` and `outputs` are all those of the graph."""
        self._corpora = engine.corpora
        self._copy_finder = CopyFinder(engine)
        self.instances = instances
        self.outputs = outputs

    def assign_splits(self) -> None:
        """Divide each corpus that needs splits, and keep copies out of different splits."""
        requested_splits = find_requested_splits(self.instances, self.outputs)
        for name, corpus in self._corpora.items():
            if name in requested_splits and len(corpus) and "split" not in corpus.columns:
                divide_auxiliary_corpus(corpus)
        is_training = uses_training_data(self.instances, self._corpora)
        for corpus in self._corpora.values():
            if not corpus.has_assigned_splits:
                continue
            resolve_overlaps(corpus, self._copy_finder.match_bytes, prefer_train=True)
            # Only a graph that trains compares audio. It moves rows out of train and never into
            # it, so the test split of a later graph that only scores has no training data.
            if is_training:
                resolve_overlaps(corpus, self._copy_finder.match_audio, prefer_train=False)

    def report_leaks(self) -> None:
        """Add the leaks to the main corpus's problems, which the engine raises before any work."""
        leaks = find_leaks(
            self.instances, self.outputs, self._corpora, self._copy_finder.match_audio
        )
        self._corpora[MAIN].problems += leaks
