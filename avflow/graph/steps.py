"""A graph with its includes flattened and its names resolved, before any plugin is loaded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

# A point of the sweep: the index of each axis's value, by axis name.
type SweepPoint = dict[str, int]


class StepReference(NamedTuple):
    """The name of a step, and the source location that refers to it."""

    name: str
    location: str


@dataclass(frozen=True)
class InputReference:
    """A value of `in`: a step, or a column of a corpus.

    Attributes:
        source: The name of the step or of the column.
        location: The source location of the reference.
        corpus: For a column, the name of its corpus.
        fields: The path of a nested field, as in `lips:mouth`.
        others: It is `{all: ...}`: the values of the other utterances in `split`.
        otherwise: Replaces a column that the corpus lacks, if it also lacks the column `unless`.
        is_piece_column: `corpus` is the name of a `cut` step.
        is_parent: It is `{parent: ...}`: the value for the utterance that a piece was cut from.
    """

    source: str
    location: str
    corpus: str | None = None
    fields: tuple[str, ...] = ()
    others: bool = False
    split: str | None = None
    otherwise: InputReference | None = None
    unless: str = ""
    is_piece_column: bool = False
    is_parent: bool = False

    def list_dependencies(self) -> list[StepReference]:
        """Return the steps that it refers to."""
        dependencies = []
        if self.is_piece_column or not self.corpus:
            dependencies.append(StepReference(self.corpus or self.source, self.location))
        if self.otherwise:
            dependencies += self.otherwise.list_dependencies()
        return dependencies


@dataclass(frozen=True, kw_only=True)
class StepVariant:
    """A step at one point of its own axes, with `switch` resolved and `$name` substituted.

    The attributes that are not listed are the step's keys of the same names.

    Attributes:
        step_type: `map`, `fit`, `apply`, `reduce`, `cut` or `select`.
        target: The node's name; for `apply`, the name of the `fit` step; empty for `select`.
        location: The source location of `target`.
        axes: The sweep axes that this variant mentions.
        inputs: Its `in`. A `select` has the inputs `values` and `take`.
        parameters: Its `with`, not yet validated.
    """

    step_type: str
    target: str
    location: str
    axes: frozenset[str]
    inputs: dict[str, InputReference]
    parameters: dict[str, Any]
    split: str | None
    by: tuple[str, ...]
    over: tuple[str, ...]
    best: str
    timeout: float | None
    tolerate: float
    allow_seen: bool
    batch: int | None
    resources: dict[str, float]

    def list_dependencies(self) -> list[StepReference]:
        """Return the steps that it needs."""
        dependencies = []
        for reference in self.inputs.values():
            dependencies += reference.list_dependencies()
        if self.step_type == "apply":
            dependencies.append(StepReference(self.target, self.location))
        return dependencies


@dataclass(frozen=True)
class Step:
    """An entry of `steps`, with a variant for each point of `axes`. An invalid step has none."""

    name: str
    location: str
    axes: tuple[str, ...]
    variants: dict[tuple[int, ...], StepVariant]

    def list_dependencies(self) -> list[StepReference]:
        """Return the steps that any of its variants needs."""
        dependencies = []
        for variant in self.variants.values():
            dependencies += variant.list_dependencies()
        return list(dict.fromkeys(dependencies))


@dataclass(frozen=True)
class Output:
    """An entry of `outputs` or, if `column` is set, of `manifest`."""

    name: str
    reference: InputReference
    split: str | None = None
    first: int | None = None
    column: bool = False


@dataclass(frozen=True)
class ServeConfig:
    """The section `serve`.

    Attributes:
        location: The source location of the section.
        replacements: Its `in`: by step or column, the `audio`, `video` or `corpus.NAME` of a new
            recording that replaces it.
        axis_values: Its `with`: the value that the model keeps of each sweep axis.
        results: The steps for `enhance` and `recognize`.
    """

    location: str
    replacements: dict[str, str]
    axis_values: dict[str, Any]
    results: dict[str, InputReference]


@dataclass
class Graph:
    """A loaded graph. Steps and axes of an include `NAME` have the prefix `NAME.`.

    Attributes:
        seed_axis: The sweep axis that sets the seed, if any. `seed` is then its first value.
        test_fallback: A main corpus without a test split is tested on its dev split, or whole.
        cuts: The names of the `cut` steps.
        texts: The content of its files, by the names that error messages use.
        files: Its own file, and those that it includes.
        errors: The errors that did not stop the loading. `check_graph` reports them.
        step_count: The number of steps and includes so far, for the size limit.
        substituted_character_count: The size of what `$name` has expanded to, for the size limit.
    """

    name: str
    path: Path
    seed: int = 0
    seed_axis: str | None = None
    test_fallback: bool = False
    cuts: set[str] = field(default_factory=set)
    texts: dict[str, str] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    sweep: dict[str, list[Any]] = field(default_factory=dict)
    corpora: dict[str, Path | str | None] = field(default_factory=dict)
    plugins: list[str] = field(default_factory=list)
    steps: dict[str, Step] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)
    serve: ServeConfig | None = None
    errors: list[str] = field(default_factory=list)
    step_count: int = 0
    substituted_character_count: int = 0

    def iterate_points(self, axes: Sequence[str]) -> Iterator[SweepPoint]:
        """Yield every combination of the values of `axes`."""
        index_ranges = [range(len(self.sweep[axis])) for axis in axes]
        for indices in product(*index_ranges):
            yield dict(zip(axes, indices, strict=True))

    def get_axis_values(self, point: SweepPoint) -> dict[str, Any]:
        """Return the value of each axis of `point`, in the order of `sweep`."""
        return {axis: values[point[axis]] for axis, values in self.sweep.items() if axis in point}
