"""The storable classes, with the name and the codec of each."""

import dataclasses
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..types.faces import Face, Faces, MouthRegions
from ..types.fragments import Explanation, Fragments, Pitches, Ratemap
from ..types.gaussians import Gaussians
from ..types.grammar import Slot
from ..types.labels import Labels
from ..types.language_model import LanguageModel
from ..types.pieces import Piece
from ..types.results import Bigram, Decoding, File, Lips, Masker, Picture, Table
from ..types.signals import Audio, Features, Video, get_field_values
from ..types.topology import Topology
from ..types.voices import Choice, LipCue, Speaker, Speakers, Voices
from .annotations import resolve_type_hints
from .hooks import Codec
from .torch_values import is_torch_type
from .type_checks import list_classes

CORE_PLUGIN = "avflow"
CORE_TYPES = (
    *(Audio, Video, Features, Labels, Lips, Bigram, Decoding, Table, Picture, Masker),
    *(Topology, Slot, LanguageModel, Gaussians, Ratemap, Pitches, Fragments, Explanation),
    *(Face, Faces, MouthRegions, LipCue, Voices, Choice, Speaker, Speakers, Piece, File),
)
# `Serializer` stores these and their subclasses without a codec.
PLAIN_TYPES = (int, float, str, bytes, list, tuple, dict, type(None), Path, np.ndarray, np.generic)
# A value with one of these annotations may be storable.
ABSTRACT_TYPES = (Any, object, Mapping, Sequence)


class ValueTypes:
    """Initially the core types.

    Attributes:
        codecs: By stored name, which is `PLUGIN.CLASS`, or the node's name for a fitted model.
    """

    def __init__(self) -> None:
        self.codecs: dict[str, Codec] = {}
        self._names: dict[type, str] = {}
        for core_type in CORE_TYPES:
            self.add_dataclasses(CORE_PLUGIN, core_type)

    def get_name(self, value_type: type) -> str:
        """Return the first name that `value_type` was added under, or raise `TypeError`."""
        if value_type not in self._names:
            raise TypeError(_describe_unstorable(value_type))
        return self._names[value_type]

    def add_codec(self, name: str, codec: Codec) -> None:
        if self.codecs.setdefault(name, codec).type is not codec.type:
            raise TypeError(f"two value types are called '{name}'")
        self._names.setdefault(codec.type, name)

    def add_dataclasses(self, plugin_name: str, annotation: Any, name: str = "") -> None:
        """Add each dataclass in `annotation` and in their fields.

        Args:
            name: The stored name of `annotation` itself, in place of `PLUGIN.CLASS`.
        """
        for argument in typing.get_args(annotation):
            self.add_dataclasses(plugin_name, argument)
        if not (isinstance(annotation, type) and dataclasses.is_dataclass(annotation)):
            return
        is_core_plugin = plugin_name == CORE_PLUGIN
        name = name or f"{plugin_name}.{annotation.__name__}"
        if name in self.codecs or (annotation in CORE_TYPES and not is_core_plugin):
            return
        self.add_codec(name, Codec(annotation, get_field_values, lambda data: annotation(**data)))
        if not is_core_plugin:
            for hint in resolve_type_hints(annotation).values():
                self.add_dataclasses(plugin_name, hint)

    def require_storable_fields(self, field_types: Mapping[str, Any]) -> None:
        """Raise `TypeError` if an annotation in `field_types` has a class that cannot be stored."""
        for field_name, annotation in field_types.items():
            for cls in list_classes(annotation):
                if not self._may_be_storable(cls):
                    raise TypeError(f"its field '{field_name}': {_describe_unstorable(cls)}")

    def _may_be_storable(self, cls: type) -> bool:
        if cls in ABSTRACT_TYPES or issubclass(cls, PLAIN_TYPES) or is_torch_type(cls):
            return True
        return any(cls in registered.__mro__ for registered in self._names)


def _describe_unstorable(cls: type) -> str:
    return (
        f"a {cls.__name__} cannot be stored: use arrays, PyTorch modules and plain values, "
        "a dataclass that a node's annotations name, or the avflow_codecs hook"
    )
