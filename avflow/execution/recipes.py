"""The part of a result's key that is the same for every item of an instance."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ..cache.digests import FileDigests, hash_json
from ..cache.files import FileVersion, list_covered_files, to_absolute_name
from ..cache.libraries import Libraries
from ..cache.packs import Key
from ..graph.instances import Column, Instance
from ..graph.parameters import as_data
from ..plugin.nodes import Node
from ..plugin.pretrained import Pretrained
from ..plugin.seeds import uses_global_generators
from ..plugin.sources import compute_code_digests


@dataclass(frozen=True)
class Recipe:
    """Everything that determines an instance's results, except the values of its inputs.

    Attributes:
        description: JSON data with the keys `node`, `step_type`, `code`, `parameters`, `edges` and
            `seed`. The seed is None for a deterministic node.
        key: The digest of `description`.
        parameter_files: The version of each file that the parameters cover, as of before hashing.
    """

    description: dict[str, Any]
    key: Key
    parameter_files: dict[str, FileVersion]

    @property
    def namespace(self) -> str:
        """The cache namespace of the instance's results."""
        return self.key.hex()


class Recipes:
    """Builds the recipe of each instance once. `include_code` is False for a temporary cache."""

    def __init__(self, files: FileDigests, *, include_code: bool) -> None:
        self._files = files
        self._include_code = include_code
        self._libraries = Libraries()
        self._pin_revision = cache(Pretrained.pin_revision)
        self._uses_global_generators = cache(uses_global_generators)
        self._code_digests: dict[Node, dict[str, str]] = {}
        self._recipes: dict[Instance, Recipe] = {}

    def __getitem__(self, instance: Instance) -> Recipe:
        if instance not in self._recipes:
            self._recipes[instance] = self._build_recipe(instance)
        return self._recipes[instance]

    def _build_recipe(self, instance: Instance) -> Recipe:
        for name, value in instance.params.items():
            if isinstance(value, Pretrained):
                # The workers, the run record and a saved model then name the same revision.
                instance.params[name] = self._pin_revision(value)
                instance.param_data[name] = as_data(instance.params[name])
        parameter_files = {}
        for path in instance.paths:
            for file in (path, *list_covered_files(path)):
                name = to_absolute_name(file)
                parameter_files[name] = self._files.get_version(name)
        description = self._describe_instance(instance)
        # `hash_json` sorts mappings, but a node sees the order of a parameter's items.
        parameters = description["parameters"]
        ordered_values = [json.dumps(parameters[name]) for name in sorted(parameters)]
        return Recipe(description, hash_json([description, ordered_values]), parameter_files)

    def _describe_instance(self, instance: Instance) -> dict[str, Any]:
        parameters = {}
        for name, value in instance.params.items():
            data = as_data(value, self._describe_path)
            parameters[name] = instance.param_data.get(name) if data is NotImplemented else data
        edges = {}
        for name, edge in instance.edges.items():
            column_kind = edge.source.kind if isinstance(edge.source, Column) else ""
            edges[name] = [column_kind, *edge.fields]
        node = instance.node
        is_random = "rng" in instance.signature.supplied or self._uses_global_generators(node)
        return {
            "node": node.name,
            "step_type": instance.step_type,
            "code": self._get_code_digests(node),
            "parameters": parameters,
            "edges": edges,
            "seed": instance.seed if is_random else None,
        }

    def _get_code_digests(self, node: Node) -> dict[str, str]:
        if self._include_code and node not in self._code_digests:
            self._code_digests[node] = compute_code_digests(node, self._libraries)
        return self._code_digests.get(node, {})

    def _describe_path(self, path: Path) -> str:
        digest = self._files.hash_covered_files(path).hex() if path.exists() else None
        return f"{path.name} {digest}"
