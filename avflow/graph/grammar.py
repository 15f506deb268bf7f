"""The grammar of graph files, as pydantic models. The parser and the JSON Schema both use them.

The parser validates one section at a time, after it has substituted `$name` and resolved `switch`.
A nested section is therefore marked `SkipValidation`, which keeps it in the schema. A field's
description completes the error message "'KEY' must be ...".
"""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, SkipValidation, ValidationError

from ..formats.version import FORMAT_VERSION
from ..support.errors import UsageError, format_suggestion, raise_usage_errors
from .instances import DEFAULT_TOLERATED_FRACTION
from .yaml_reader import get_location

# The step types whose value is the name of a node.
NODE_STEP_TYPES = ("map", "fit", "reduce", "cut")
_NODE_KEYS = ("in", "with", "timeout", "resources")
KEYS_BY_STEP_TYPE = {
    "cut": (*_NODE_KEYS, "batch"),
    "map": (*_NODE_KEYS, "batch", "by", "tolerate", "allow_seen"),
    "fit": (*_NODE_KEYS, "split", "by", "tolerate"),
    "apply": (*_NODE_KEYS, "batch", "allow_seen"),
    "reduce": (*_NODE_KEYS, "split", "by", "tolerate", "allow_seen"),
    "select": ("over", "split", "best", "take", "tolerate", "allow_seen"),
}

# Validating as `str` would copy a `LocatedString`, and lose its location.
Name = InstanceOf[str]
OptionalName = Annotated[Name | None, Field(description="a name")]
NameList = Annotated[Name | list[Name | int], Field(description="a name or a list of names")]
SplitName = Annotated[Name | None, Field(description="a name such as train")]
NamedValues = Annotated[dict[Name, Any], Field(description="a mapping of names to values")]


class Section(BaseModel):
    """A mapping with fixed keys. A key whose value is null counts as absent."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)

    @classmethod
    def list_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]


class AllReferenceSpec(Section):
    """A step's values for the other utterances."""

    all: SkipValidation[Name] = Field(description="a step or a column")
    split: Name | int | None = Field(None, description="a name such as train, or same")


class ParentReferenceSpec(Section):
    """After a cut, a step's value for the utterance that the piece was cut from."""

    parent: SkipValidation[Name] = Field(description="a step")


class FallbackReferenceSpec(Section):
    """A column, or a step if the corpus lacks that column."""

    column: SkipValidation[Name] = Field(description="a column such as corpus.text")
    otherwise: SkipValidation[Name] = Field(description="a step")
    unless: SkipValidation[OptionalName] = None


ReferenceSpec = Name | AllReferenceSpec | ParentReferenceSpec | FallbackReferenceSpec
NamedReferences = Annotated[
    dict[Name, SkipValidation[ReferenceSpec | None]],
    Field(description="a mapping of inputs to steps"),
]


class StepSpec(Section):
    """A step. `KEYS_BY_STEP_TYPE` says which keys go together."""

    map: OptionalName = None
    fit: OptionalName = None
    reduce: OptionalName = None
    cut: OptionalName = None
    apply: OptionalName = None
    select: OptionalName = None
    inputs: NamedReferences = Field({}, alias="in")
    parameters: NamedValues = Field({}, alias="with")
    split: SplitName = None
    by: NameList = []
    over: NameList = []
    take: OptionalName = None
    best: Literal["max", "min"] | None = Field(None, description="max or min")
    timeout: float | None = Field(None, gt=0, le=1e8, description="a number of seconds above 0")
    tolerate: float = Field(
        DEFAULT_TOLERATED_FRACTION, ge=0, le=1, description="a fraction from 0 to 1"
    )
    batch: int | None = Field(None, ge=1, le=100_000, description="an integer from 1 to 100,000")
    resources: dict[str, Annotated[float, Field(ge=0)]] = Field(
        {}, description="a mapping such as {GPU: 1}"
    )
    allow_seen: bool = Field(False, description="true or false")


class IncludeSpec(Section):
    """The steps of another graph."""

    include: OptionalName = None
    inputs: NamedReferences = Field({}, alias="in")
    parameters: NamedValues = Field({}, alias="with")


class SwitchSpec(Section):
    """A step that depends on the value of a parameter or of a sweep axis."""

    switch: SkipValidation[Name | None] = Field(None, description="a $name")
    cases: dict[Name, SkipValidation[AnyStepSpec]] = Field(
        {}, description="a mapping of values to steps"
    )
    otherwise: SkipValidation[AnyStepSpec | None] = Field(None, description="a step")


class AnyStepSpec(SwitchSpec, IncludeSpec, StepSpec):
    """An entry of `steps`."""


class OutputSpec(Section):
    """A step whose results are saved."""

    step: Name = Field(description="the name of a step")
    split: SplitName = None
    first: int | None = Field(None, ge=1, description="an integer of 1 or more")


class ServeSpec(Section):
    """What `avflow fit` saves as a model."""

    inputs: dict[Name, Annotated[str, Field(pattern=r"^(audio$|video$|corpus\.)")]] = Field(
        {}, alias="in", description="a mapping of steps to audio, video or columns"
    )
    axis_values: NamedValues = Field({}, alias="with")
    enhance: OptionalName = None
    recognize: OptionalName = None


class GraphSpec(Section):
    """An avflow graph."""

    model_config = ConfigDict(
        title="avflow graph", json_schema_extra={"required": ["avflow", "steps"]}
    )

    avflow: int = Field(FORMAT_VERSION, ge=1, le=FORMAT_VERSION, description="the format version")
    steps: dict[Name, SkipValidation[AnyStepSpec]] = Field(
        {}, description="a mapping of names to steps"
    )
    params: NamedValues = {}
    sweep: NamedValues = {}
    corpora: NamedValues = {}
    inputs: NamedReferences = {}
    plugins: NameList = []
    seed: int | list[int] = Field(0, description="an integer, or a list of integers")
    test_fallback: bool = Field(False, description="true or false")
    outputs: SkipValidation[Name | OutputSpec | list[Name | OutputSpec]] = Field(
        [], description="a step, or a list of steps"
    )
    manifest: NamedReferences = Field({}, description="a mapping of columns to steps")
    serve: SkipValidation[ServeSpec | None] = Field(None, description="a mapping")


def find_unknown_keys(
    mapping: Any, known_keys: Collection[str], subject: str, parent_key: object
) -> list[str]:
    """Return an error message for each key of `mapping` that is not in `known_keys`.

    Args:
        subject: What the messages call `mapping`.
        parent_key: Gives the source location where `mapping` has none.

    Raises:
        UsageError: If `mapping` is not a mapping.
    """
    if not isinstance(mapping, dict):
        location = get_location(mapping, parent_key)
        raise UsageError(f"{location}: {subject} must be a mapping, got {mapping!r}")
    errors = []
    for key in mapping:
        if key not in known_keys:
            hint = format_suggestion(key, known_keys)
            errors.append(f"{get_location(key, parent_key)}: {subject}: unknown key '{key}'{hint}")
    return errors


def parse_section[S: Section](
    section_type: type[S], mapping: Any, subject: str, parent_key: object
) -> S:
    """Validate `mapping`. `subject` and `parent_key` are as for `find_unknown_keys`.

    Raises:
        UsageError: With the file and line of each unknown key and each invalid value.
    """
    raise_usage_errors(find_unknown_keys(mapping, section_type.list_keys(), subject, parent_key))
    values = {str(key): value for key, value in mapping.items() if value is not None}
    try:
        return section_type.model_validate(values)
    except ValidationError as error:
        invalid_keys = {details["loc"][0] for details in error.errors()}
    located_keys = {key: key for key in mapping}
    errors = []
    for key, field in zip(
        section_type.list_keys(), section_type.model_fields.values(), strict=True
    ):
        if key in invalid_keys:
            value = mapping.get(key)
            location = get_location(value, located_keys.get(key), parent_key)
            errors.append(
                f"{location}: {subject}: '{key}' must be {field.description}, got {value!r}"
            )
    raise UsageError("\n".join(errors))
