"""What a worker reports about its batches."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..cache.packs import Key
from ..cache.store import PackSizes
from ..plugin.hooks import Event


class Note(NamedTuple):
    step: str
    item: str
    message: str


@dataclass(frozen=True)
class Failure:
    """A result that could not be computed. `step` includes the sweep values."""

    step: str
    item: str
    message: str
    traceback: str = ""


@dataclass
class Outcome:
    """The report on part of a batch, on a batch, or on a whole run.

    Attributes:
        finished_count: How many items of the batch were processed, with or without success.
        seconds: The time in nodes, by step.
        counts: The number of computed results, by step.
        failures: By the key of the result that failed.
        missing_keys: The results that failed or were skipped. The driver plans their dependents
            again.
        packs: The packs that were written.
        reused_traces: The trace of each result that was found in the cache and not computed.
        has_lost_input: An input was no longer in the cache.
        payloads: The results of a verification.
    """

    finished_count: int = 0
    seconds: Any = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    failures: dict[Key, Failure] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    missing_keys: set[Key] = field(default_factory=set)
    packs: PackSizes = field(default_factory=dict)
    reused_traces: dict[Key, Key] = field(default_factory=dict)
    has_lost_input: bool = False
    payloads: dict[Key, bytes] = field(default_factory=dict)

    def add(self, other: Outcome) -> None:
        """Add everything in `other` except its `finished_count`."""
        self.add_statistics(other)
        self.add_packs(other.packs)
        self.failures |= other.failures
        self.notes += other.notes
        self.missing_keys |= other.missing_keys
        self.reused_traces |= other.reused_traces
        self.has_lost_input |= other.has_lost_input
        self.payloads |= other.payloads

    def add_statistics(self, other: Outcome) -> None:
        self.seconds.update(other.seconds)
        self.counts.update(other.counts)

    def add_packs(self, packs: PackSizes) -> None:
        for namespace, sizes in packs.items():
            self.packs.setdefault(namespace, {}).update(sizes)

    def list_events(self) -> list[Event]:
        events = [Event("computed", step, count=count) for step, count in self.counts.items()]
        events += [Event("note", *note) for note in self.notes]
        for failure in self.failures.values():
            events.append(Event("failed", failure.step, failure.item, failure.message))
        return events


def merge_outcomes(*outcomes: Outcome) -> Outcome:
    merged = Outcome()
    for outcome in outcomes:
        merged.add(outcome)
    return merged
