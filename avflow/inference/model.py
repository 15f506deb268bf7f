"""A model: fitted values, and the part of a graph that applies them. It holds no code or pickle."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..corpus.corpus import Group
from ..execution.engine import Engine
from ..execution.plan import Plan
from ..formats.model_archive import (
    ArchiveMembers,
    ModelHeader,
    load_model_archive,
    report_model_errors,
    write_model_archive,
)
from ..formats.version import FORMAT_VERSION
from ..graph.built_in_files import resolve_file_name
from ..graph.instances import Instance, Target, list_upstream
from ..graph.overrides import Settings
from ..graph.parameters import as_data
from ..graph.serialization import deserialize_instances, serialize_instances
from ..plugin.codec import Serializer
from ..plugin.pretrained import Pretrained
from ..plugin.registry import Registry
from ..storage.files import escape_file_name
from ..storage.inputs import InputFiles
from ..storage.output_manifest import Command
from ..storage.outputs import OutputFile
from ..support.version import VERSION
from ..types.signals import Audio, Video
from .in_memory import apply_graph
from .served import ServedGraph, override_steps

# In the header, `{"$file": MEMBER}` replaces a path parameter.
FILE_KEY = "$file"


@dataclass
class Model:
    """The result of `fit` or `load_model`.

    Attributes:
        header: The content of `model.json`, in the current format.
        members: The encoded fitted values and the embedded files, by archive member name.
        registry: The plugins that provide its nodes and value types.
        name: What error messages call it.
        failures: After `fit`, the utterances that failed and were left out.
        inputs: The files that it was made from, which `save` never replaces.
        command: The identity that it is saved under.
        item_ids: The items of the corpora that it was fitted on.
    """

    header: ModelHeader
    members: ArchiveMembers
    registry: Registry
    name: str = "the model"
    failures: Sequence[Any] = ()
    inputs: InputFiles = field(default_factory=InputFiles)
    command: Command = field(default_factory=lambda: Command("save"))
    item_ids: Sequence[str] = ()

    @classmethod
    def from_plan(
        cls, graph_name: str, engine: Engine, plan: Plan, results: dict[str, Target]
    ) -> Model:
        """Collect a model from the cache, after `engine` has computed the fits in `plan`.

        Args:
            results: What the model computes for `enhance`, for `recognize`, or for both.
        """
        result_instances = [target.instance for target in results.values()]
        instances = list_upstream(result_instances, past_barriers=False)
        steps = serialize_instances(instances)
        members: ArchiveMembers = {}
        for instance, step in zip(instances, steps, strict=True):
            if not instance.barrier:
                embedded = _serialize_parameters(instance, partial(_embed_path, members))
                step["with"] = step["with"] | embedded
                continue
            step |= {"with": None, "in": {}, "values": []}
            step["fitted_with"] = _serialize_parameters(instance, lambda path: path.name)
            for group in plan.demand.get_group_rows(instance):
                payload = engine.read_payload(plan, instance, group)
                assert payload is not None
                member_name = f"values/{len(members)}"
                step["values"].append([group, member_name])
                members[member_name] = payload
        header = {
            "format": FORMAT_VERSION,
            "avflow": VERSION,
            "graph": graph_name,
            "seed": instances[-1].seed,
            "steps": steps,
            "results": {
                command_name: [instances.index(target.instance), target.fields]
                for command_name, target in results.items()
            },
        }
        return cls(header, members, engine.registry)

    def __reduce__(self) -> tuple[Any, ...]:
        metadata = self.name, self.failures, self.inputs, self.command, self.item_ids
        return _unpickle_model, (self.header, self.members, self.registry.files, *metadata)

    def save(self, path: Path | str, *, overwrite: bool = False) -> None:
        """Write the model file.

        Args:
            path: A path or a URL.
            overwrite: Also replace a file that is not from the same graph and corpus.
        """
        output = OutputFile(path, self.command, self.inputs, overwrite=overwrite)
        failed_ids = {failure.item for failure in self.failures}
        with output.write_file(self.item_ids, failed_ids) as temporary_path:
            write_model_archive(temporary_path, self.header, self.members)

    @cached_property
    def fitted(self) -> dict[str, dict[Group, Any]]:
        """The fitted values, by step name and group. A step without `by` has the group `()`."""
        decode = Serializer(self.registry).decode
        values: dict[str, dict[Group, Any]] = {}
        with report_model_errors(self.name):
            # A missing plugin is reported by its node, which is clearer than by a value's type.
            for step in self.header["steps"]:
                self.registry.get_node(step["node"])
            for step in self.header["steps"]:
                for group, payload in self._get_payloads(step).items():
                    values.setdefault(step["step"], {})[group] = decode(payload)
        return values

    def apply(
        self,
        verb: str,
        audio: Audio | None = None,
        video: Video | None = None,
        *,
        stages: Mapping[str, Any] | None = None,
        columns: Mapping[str, Any] | None = None,
        until_stage: str | None = None,
    ) -> Any:
        """Run the model's `enhance` or `recognize` graph on values in memory, in this process.

        Args:
            stages: Results to use in place of the steps of these stages, such as `face_tracker`.
            columns: The values of other columns that the model reads, such as `{"face": 1}`.
            until_stage: Return the result of the first step of this stage, such as `splitter`.
        """
        _, served = self._unpacked
        streams = {"audio": audio, "video": video, **(columns or {})}
        return apply_graph(served, verb, streams, stages or {}, until_stage)

    @cached_property
    def _unpacked(self) -> tuple[TemporaryDirectory[str], ServedGraph]:
        """The served graph, and the directory of its files, which lasts as long as the model."""
        directory = TemporaryDirectory(prefix="avflow-")
        served = self.unpack(Path(directory.name))
        if not any(Path(directory.name).iterdir()):
            directory.cleanup()
        return directory, served

    def unpack(self, directory: Path, settings: Settings = ()) -> ServedGraph:
        """Return the model's graph, after writing its embedded files under `directory`.

        Args:
            settings: Overrides of the forms `STEP.map=NODE` and `STEP.with.NAME=VALUE`.

        Raises:
            UsageError: If the model is corrupt, a plugin is missing, or an override is invalid.
        """
        self.fitted  # noqa: B018  (Decoding detects a corrupt value before any work starts.)
        with report_model_errors(self.name):
            self._extract_files(directory)
            steps = [
                step | {"with": _resolve_embedded_paths(step["with"], directory)}
                for step in self.header["steps"]
            ]
            instances = deserialize_instances(steps, self.registry)
            payloads = {}
            for instance, step in zip(instances, steps, strict=True):
                if instance.barrier:
                    payloads[instance] = self._get_payloads(step)
                for parameter_name in step["with"] or ():
                    _require_self_contained(instance.params[parameter_name], directory)
            override_steps(instances, settings, self.registry)
            targets = {
                command_name: Target(instances[index], fields=tuple(fields))
                for command_name, (index, fields) in self.header["results"].items()
            }
        return ServedGraph(self.name, self.registry, targets, payloads, [Path(self.name)])

    def _get_payloads(self, step: dict[str, Any]) -> dict[Group, bytes]:
        """Return the encoded fitted values of a step of the header, by group."""
        if step["verb"] == "map":
            return {}
        return {tuple(group): self.members[name] for group, name in step["values"]}

    def _extract_files(self, directory: Path) -> None:
        for member_name, content in self.members.items():
            if member_name.startswith("files/"):
                path = _get_member_path(member_name, directory)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)


def load_model(path: Path | str, plugins: Iterable[Any] = ()) -> Model:
    """Read a model file of the current or an earlier format.

    Args:
        path: A local file, or the name of a built-in one, such as `lip_guided.model`.
        plugins: The single-file plugins that it was fitted with.

    Raises:
        UsageError: If the file is not a model, is corrupt, or needs a newer avflow.
    """
    path = resolve_file_name(Path(path), Path())
    registry = Registry(plugins)
    header, members = load_model_archive(path, registry)
    inputs = InputFiles([path.absolute()])
    command = Command("save", [path.absolute()])
    return Model(header, members, registry, str(path), inputs=inputs, command=command)


def _unpickle_model(
    header: ModelHeader, members: ArchiveMembers, plugin_paths: list[Path], *metadata: Any
) -> Model:
    return Model(header, members, Registry(plugin_paths), *metadata)


def _serialize_parameters(
    instance: Instance, convert_path: Callable[[Path], Any]
) -> dict[str, Any]:
    """Return those of the instance's parameters that JSON can represent."""
    parameters = {name: as_data(value, convert_path) for name, value in instance.params.items()}
    return {name: data for name, data in parameters.items() if data is not NotImplemented}


def _embed_path(members: ArchiveMembers, path: Path) -> dict[str, str]:
    """Add the file or the directory tree at `path` to `members`, and return a reference to it."""
    prefix = f"files/{len(members)}"
    file_paths = [path]
    if path.is_dir():
        file_paths = sorted(child for child in path.rglob("*") if child.is_file())
    for file_path in file_paths:
        relative_name = file_path.relative_to(path.parent).as_posix()
        members[f"{prefix}/{relative_name}"] = file_path.read_bytes()
    return {FILE_KEY: f"{prefix}/{path.name}"}


def _get_member_path(member_name: str, directory: Path) -> Path:
    return directory.joinpath(*map(escape_file_name, member_name.split("/")))


def _resolve_embedded_paths(data: Any, directory: Path) -> Any:
    """Return `data` with each reference to an embedded file replaced by its extracted path."""
    if isinstance(data, list):
        return [_resolve_embedded_paths(item, directory) for item in data]
    if not isinstance(data, dict):
        return data
    if FILE_KEY in data:
        return str(_get_member_path(data[FILE_KEY], directory))
    return {key: _resolve_embedded_paths(item, directory) for key, item in data.items()}


def _require_self_contained(parameter: Any, directory: Path) -> None:
    """Reject a parameter that would make opening the model read or download other files."""
    paths: list[Path] = []
    as_data(parameter, paths.append)
    for path in paths:
        if not path.resolve().is_relative_to(directory.resolve()):
            raise ValueError(f"it names a file outside itself: {path}")
    if isinstance(parameter, Pretrained):
        parameter.require_fetched()
