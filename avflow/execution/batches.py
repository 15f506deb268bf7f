"""The work that the driver sends to a worker. It holds keys, never results."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..cache.dependencies import Dependency
from ..cache.files import FileVersion
from ..cache.packs import KEY_SIZE, Key
from ..cache.store import PackSizes

# The file in a cache that holds `WorkerSetup.cache_id`.
CACHE_ID_FILE = "mark"


@dataclass(frozen=True, eq=False)
class WorkerSetup:
    """What a worker needs to rebuild a plan's instances, and to check that its code matches.

    Attributes:
        run_id: The prefix of the packs that the run writes.
        start_time_ns: When the run started, since the epoch.
        steps: The serialized instances, each with its `label` and what `place_steps` adds.
        namespaces: The cache namespace of each instance.
        parameter_files: For each instance, the version of each file that its parameters cover.
        code_digests: For each node by name, the digests of its code on the driver.
        plugin_files: The paths of the single-file plugins.
        plugin_names: The installed plugins that the graph loads explicitly.
        cache_location: A path or a URL.
        cache_id: Distinguishes the driver's cache from another at the same path.
        corpus_root: The directory of the main corpus.
        sent_files: The content of the plugin and parameter files by path, for other machines.
        is_inference: A model is applied to new recordings. The cache ends with the run, so nothing
            is traced, and random numbers do not depend on a recording's name.
        is_deferred: The tasks run when, and as often as, the user computes their Dask collection,
            so each one first looks for its results in the cache.
        is_verification: Results are returned in `Outcome.payloads`, and are not stored.
        token: Identifies this setup, so that a process loads it once.
    """

    run_id: str
    start_time_ns: int
    steps: list[dict[str, Any]]
    namespaces: list[str]
    parameter_files: list[dict[str, FileVersion]]
    code_digests: dict[str, dict[str, str]]
    plugin_files: list[str]
    plugin_names: list[str]
    cache_location: str
    cache_id: bytes
    corpus_root: str
    sent_files: dict[str, bytes] = field(default_factory=dict)
    is_inference: bool = False
    is_deferred: bool = False
    is_verification: bool = False
    token: str = field(default_factory=lambda: os.urandom(8).hex())


@dataclass(frozen=True)
class GroupRows:
    """The rows behind one `Many` argument.

    Attributes:
        references: A result's name or a corpus field for each row.
        columns: The rows' metadata, by column.
        scope: The corpus, split, grouping columns and group, as a column dependency names them.
        dependencies: For each column, the dependency of a node that reads it.
    """

    references: list[Any]
    columns: dict[str, list[str]]
    scope: list[Any]
    dependencies: dict[str, Dependency]


@dataclass(frozen=True)
class StepWork:
    """One instance's part of a batch. Each list has an element for each of the batch's items.

    Attributes:
        instance_index: Into `WorkerSetup.steps`.
        keys: The key of each result, or None if the item needs none.
        references: For each input by name: a result's name, a corpus field or `GroupRows`. None
            leaves an optional input at its default.
    """

    instance_index: int
    keys: list[Key | None]
    references: dict[str, list[Any]]


@dataclass(frozen=True, eq=False)
class Batch:
    """Utterances to take through a chain of steps, or one group of a fit or a reduce.

    Attributes:
        name: Unique within the run. It is part of the names of the batch's packs.
        item_names: The ID of each utterance, or the name of the group.
        chain: The steps in order.
        start_times: The offset of each utterance in its file, in seconds, if the corpus has one.
        input_packs: The packs that hold its inputs, which saves listing a remote namespace.
        is_unbatched: Even a batched node gets one utterance at a time.
        is_retry: An earlier attempt may have stored some of its results.
        devices: The device of each step, by instance index. The host chooses them.
    """

    name: str
    item_names: list[str]
    chain: list[StepWork]
    start_times: Sequence[float] = ()
    input_packs: PackSizes = field(default_factory=dict)
    is_unbatched: bool = False
    is_retry: bool = False
    devices: dict[int, str] = field(default_factory=dict)

    @property
    def keys(self) -> set[Key]:
        return {key for work in self.chain for key in work.keys if key}

    def select_items(self, item_indices: Sequence[int]) -> Batch:
        """Return the batch of only the items at `item_indices`."""

        def select(values: Sequence[Any]) -> list[Any]:
            return [values[index] for index in item_indices] if values else []

        chain = []
        for work in self.chain:
            references = {name: select(values) for name, values in work.references.items()}
            chain.append(StepWork(work.instance_index, select(work.keys), references))
        return replace(
            self,
            item_names=select(self.item_names),
            chain=chain,
            start_times=select(self.start_times),
        )

    def drop_dependents(self, missing_keys: set[Key]) -> Batch:
        """Return the batch without the results that need one of `missing_keys`, even indirectly."""
        missing_keys = set(missing_keys)
        # Many items share one `GroupRows`, which is checked once.
        incomplete_groups: dict[int, bool] = {}

        def is_missing(reference: Any) -> bool:
            if not isinstance(reference, GroupRows):
                return isinstance(reference, bytes) and reference[:KEY_SIZE] in missing_keys
            if id(reference) not in incomplete_groups:
                incomplete_groups[id(reference)] = any(map(is_missing, reference.references))
            return incomplete_groups[id(reference)]

        chain = []
        for work in self.chain:
            keys = list(work.keys)
            for index, key in enumerate(keys):
                if key and any(is_missing(values[index]) for values in work.references.values()):
                    missing_keys.add(key)
                    keys[index] = None
            chain.append(replace(work, keys=keys))
        return replace(self, chain=chain)
