"""The expanded graph that the engine runs: an instance for each step at each point of its axes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..corpus.corpus import MAIN
from ..plugin.nodes import Node
from ..plugin.signatures import Signature
from ..types.labels import Labels
from ..types.signals import Audio, Video
from .parameters import as_data

# The types that a column can be read as. The values of a file kind are paths or URLs.
FILE_KINDS: dict[str, type] = {"path": Path, "audio": Audio, "video": Video, "labels": Labels}
KINDS: dict[str, type] = FILE_KINDS | {"text": str, "int": int, "float": float}
DEFAULT_TOLERATED_FRACTION = 0.05


@dataclass(frozen=True)
class Column:
    """A column of a corpus, as the source of an edge.

    Attributes:
        kind: The key of `KINDS` that its values are read as.
        served: It is the audio or the video of a new recording that a model is applied to.
    """

    corpus: str
    name: str
    kind: str
    served: bool = False

    @property
    def label(self) -> str:
        return f"{self.corpus}.{self.name}"


@dataclass(frozen=True)
class Edge:
    """Connects a source to one input of an instance.

    Attributes:
        fields: The path of the nested field of the source's value that the input gets.
        optional: An empty value in the column leaves the input at its default.
        others: The input gets the values of the other utterances, from `{all: ...}`.
        split: For `others`: a split's name, `same`, or None for the whole corpus.
    """

    source: Instance | Column
    fields: tuple[str, ...] = ()
    optional: bool = False
    others: bool = False
    split: str | None = None


@dataclass(eq=False)
class Instance:
    """A step at one point of the sweep, bound to its node.

    The attributes that are not listed are the step's keys of the same names.

    Attributes:
        step: The step's name.
        step_type: `map`, with a result for each utterance; `fit` or `reduce`, for each group.
        location: The step's source location. It is empty for a step that avflow adds.
        point: The values of the sweep axes that it depends on.
        param_data: The parameters as JSON data, from which `params` can be rebuilt.
        params: The parameters as the node takes them, including the defaults.
        edges: By input name. The model of a trainable node is the input `self`.
        corpus: The name of the corpus whose utterances it runs on.
        cut_step: The `cut` whose pieces are that corpus, if any.
    """

    step: str
    step_type: str
    node: Node
    location: str = ""
    point: dict[str, Any] = field(default_factory=dict)
    param_data: dict[str, Any] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)
    edges: dict[str, Edge] = field(default_factory=dict)
    corpus: str = MAIN
    split: str | None = None
    by: tuple[str, ...] = ()
    timeout: float | None = None
    tolerate: float = DEFAULT_TOLERATED_FRACTION
    allow_seen: bool = False
    seed: int = 0
    batch: int = 1
    resources: dict[str, float] = field(default_factory=dict)
    cut_step: Instance | None = None

    @property
    def barrier(self) -> bool:
        """Whether it waits for all the utterances of a group, as a `fit` or a `reduce` does."""
        return self.step_type != "map"

    @property
    def signature(self) -> Signature:
        """The signature of the function that it calls."""
        return self.node.fit_signature if self.step_type == "fit" else self.node.call_signature

    @property
    def label(self) -> str:
        """The step's name and its point, such as `noisy[snr=0]`."""
        axis_values = ", ".join(f"{axis}={value}" for axis, value in self.point.items())
        return f"{self.step}[{axis_values}]" if axis_values else self.step

    @property
    def paths(self) -> list[Path]:
        """The files and directories that its parameters name."""
        paths: list[Path] = []
        for value in self.params.values():
            as_data(value, paths.append)
        return paths

    @property
    def sources(self) -> list[Instance]:
        """The instances that it has an edge from."""
        return [edge.source for edge in self.edges.values() if isinstance(edge.source, Instance)]

    def is_parent_edge(self, edge: Edge) -> bool:
        """Return whether `edge` gives each piece a result of the utterance that it was cut from."""
        if self.cut_step is None or self.barrier or edge.others:
            return False
        source = edge.source
        is_map = isinstance(source, Instance) and not source.barrier
        return is_map and source.corpus == self.cut_step.corpus


@dataclass(frozen=True)
class Target:
    """A request for the results of an instance.

    Attributes:
        split: Only the utterances of this split.
        first: Only this many utterances.
        fields: The path of the nested field of each result.
        ids: Only these utterances or groups.
        column: The results are a column of the corpus that the run writes.
    """

    instance: Instance
    split: str | None = None
    first: int | None = None
    fields: tuple[str, ...] = ()
    ids: tuple[str, ...] | None = None
    column: bool = False


def is_barrier(source: Instance | Column) -> bool:
    return isinstance(source, Instance) and source.barrier


def list_upstream(instances: Iterable[Instance], *, past_barriers: bool = True) -> list[Instance]:
    """Return `instances` and all their dependencies, each after its own sources.

    Args:
        past_barriers: Also include the dependencies of `fit` and `reduce` instances.
    """
    ordered: dict[Instance, None] = {}

    def visit_instance(instance: Instance) -> None:
        if instance in ordered:
            return
        if past_barriers or not instance.barrier:
            for source in instance.sources:
                visit_instance(source)
        ordered[instance] = None

    for instance in instances:
        visit_instance(instance)
    return list(ordered)
