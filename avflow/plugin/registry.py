"""Find plugins by name, import each on first use, and look up nodes, stages and codecs."""

import importlib.metadata
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from ..cache.records import process_record
from ..support.errors import UsageError, format_suggestion
from . import core_nodes, hooks
from .hooks import Codec, hookimpl
from .nodes import Node, is_node
from .plugin_files import import_file, reset_helper_modules
from .reloading import import_plugin
from .stages import Stage
from .value_types import CORE_PLUGIN, ValueTypes

type PluginSource = ModuleType | Path | importlib.metadata.EntryPoint

ENTRY_POINT_GROUP = "avflow"
# The plugin that declares the built-in stages.
STAGES_PLUGIN = "stages"


class _DefaultNodesHook:
    """Implements `avflow_nodes` for a module that does not."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    @hookimpl
    def avflow_nodes(self) -> Mapping[str, Any]:
        # A node that has several names is registered under the last.
        names = {value: name for name, value in vars(self._module).items() if is_node(value)}
        return {name: target for target, name in names.items()}


class Registry:
    """The installed plugins, and those in `plugins`.

    Args:
        plugins: Paths of single-file plugins, which are named after the file, and nodes of a
            notebook or script, which form the plugin `session`.

    Attributes:
        files: The resolved path of each single-file plugin.
        manager: The pluggy manager, with which listeners are registered.

    Raises:
        UsageError: If a plugin file is missing or cannot be imported.
    """

    def __init__(self, plugins: Iterable[Any] = ()) -> None:
        self.files = _resolve_plugin_files(list(plugins))
        self.manager = pluggy.PluginManager("avflow")
        self.manager.add_hookspecs(hooks)
        self._nodes: dict[str, dict[str, Node]] = {}
        self._stages: dict[str, Stage] = {}
        self._value_types = ValueTypes()
        # By plugin name and then by origin. Several origins are an error once the plugin is used.
        self._sources: dict[str, dict[str, PluginSource]] = {CORE_PLUGIN: {CORE_PLUGIN: core_nodes}}
        for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
            self._sources.setdefault(entry_point.name, {})[entry_point.value] = entry_point
        for file in self.files:
            self._sources.setdefault(file.stem, {})[str(file)] = file
        if self.files:
            reset_helper_modules([file.parent for file in self.files])
        for file in self.files:
            self.load_plugin(file.stem)

    @property
    def plugin_names(self) -> list[str]:
        return sorted(self._sources.keys() - {CORE_PLUGIN})

    def load_plugin(self, plugin_name: str) -> dict[str, Node]:
        """Import a plugin unless it is loaded, and return its nodes by their unqualified names.

        Raises:
            UsageError: If the plugin is unknown, has several origins, or fails to load.
        """
        if plugin_name in self._nodes:
            return self._nodes[plugin_name]
        if plugin_name not in self._sources:
            suggestion = format_suggestion(plugin_name, self.plugin_names)
            raise UsageError(f"no plugin '{plugin_name}'{suggestion}")
        sources = self._sources[plugin_name]
        if len(sources) > 1:
            origins = " and ".join(sources)
            raise UsageError(f"the plugin name '{plugin_name}' is claimed by both {origins}")
        ((origin, source),) = sources.items()
        try:
            self._register_module(plugin_name, _import_source(source))
        except (Exception, SystemExit) as error:
            raise UsageError(
                f"plugin '{plugin_name}' ({origin}) is broken: {type(error).__name__}: {error}"
            ) from error
        return self._nodes[plugin_name]

    def get_node(self, name: str) -> Node:
        """Return the validated node `PLUGIN.NAME`.

        Raises:
            UsageError: If there is no such node, or it is invalid.
        """
        plugin_name, _, short_name = name.rpartition(".")
        if not plugin_name:
            raise UsageError(f"a node is named PLUGIN.NAME, got '{name}'; see 'avflow nodes'")
        if plugin_name not in self._sources:
            raise UsageError(
                f"node '{name}' needs the plugin '{plugin_name}', which is not installed or given "
                f"with --plugin{format_suggestion(plugin_name, self.plugin_names)}"
            )
        nodes = self.load_plugin(plugin_name)
        if short_name not in nodes:
            suggestion = format_suggestion(name, [node.name for node in nodes.values()])
            raise UsageError(f"unknown node '{name}'{suggestion}")
        node = nodes[short_name]
        try:
            node.validate(self.get_stage(node))
            if node.trainable:
                self._value_types.require_storable_fields(node.field_types)
        except (TypeError, NameError, UsageError) as error:
            raise UsageError(f"node '{name}' is broken: {error}") from error
        return node

    def find_node(self, target: Any) -> Node:
        """Return the node of the function or class `target`, which need not be in a plugin."""
        module_name = target.__module__
        for plugin_name, sources in self._sources.items():
            if any(f"{module_name}.".startswith(f"{origin}.") for origin in sources):
                for node in self.load_plugin(plugin_name).values():
                    if node.target is target:
                        return node
        node = Node(target.__name__, target)
        if node.trainable:
            self._value_types.add_dataclasses(module_name, target)
        self._add_output_types(module_name, node)
        # An earlier run may have unloaded the module as out of date.
        self._sources[module_name] = {module_name: importlib.import_module(module_name)}
        self.load_plugin(module_name)
        return node

    def list_nodes(self, on_error: Callable[[UsageError], None]) -> list[Node]:
        """Load every plugin and list the valid nodes. `on_error` gets each failure."""
        nodes = []
        for plugin_name in self.plugin_names:
            try:
                names = sorted(node.name for node in self.load_plugin(plugin_name).values())
            except UsageError as error:
                on_error(error)
                continue
            for name in names:
                try:
                    nodes.append(self.get_node(name))
                except UsageError as error:
                    on_error(error)
        return nodes

    def get_stage(self, node: Node) -> Stage | None:
        """Return the stage of `node`. Plugins are loaded until one declares it.

        Raises:
            UsageError: If no plugin declares the stage.
        """
        stage_name = node.options.stage
        if stage_name is None:
            return None
        for plugin_name in (STAGES_PLUGIN, *self.plugin_names):
            if stage_name in self._stages:
                break
            with suppress(UsageError):
                self.load_plugin(plugin_name)
        if stage_name not in self._stages:
            suggestion = format_suggestion(stage_name, self._stages)
            raise UsageError(f"unknown stage '{stage_name}'{suggestion}")
        return self._stages[stage_name]

    def get_codec_for_type(self, value_type: type) -> tuple[str, Codec]:
        """Return the stored name and the codec of `value_type`, or raise `TypeError`."""
        name = self._value_types.get_name(value_type)
        return name, self._value_types.codecs[name]

    def get_codec(self, name: str) -> Codec:
        """Return the codec of the stored type `PLUGIN.NAME`, after loading that plugin."""
        codecs = self._value_types.codecs
        if name not in codecs:
            self.load_plugin(name.rpartition(".")[0])
        if name not in codecs:
            raise UsageError(f"no installed plugin has the value type '{name}'")
        return codecs[name]

    def _register_module(self, plugin_name: str, module: ModuleType) -> None:
        other_plugins = self.manager.get_plugins() - {module}
        if not self.manager.is_registered(module):
            self.manager.register(module, plugin_name)
        if not hasattr(module, "avflow_nodes"):
            self.manager.register(_DefaultNodesHook(module))

        def call_hook(hook_name: str) -> list[Any]:
            return self.manager.subset_hook_caller(hook_name, other_plugins)()

        for stages in call_hook("avflow_stages"):
            for stage_name, stage in stages.items():
                if self._stages.setdefault(stage_name, stage) != stage:
                    raise TypeError(f"another plugin declares the stage '{stage_name}' too")
        for codecs in call_hook("avflow_codecs"):
            for codec in codecs:
                self._value_types.add_codec(f"{plugin_name}.{codec.type.__name__}", codec)
        nodes = {}
        for targets in call_hook("avflow_nodes"):
            for short_name, target in targets.items():
                if not is_node(target):
                    raise TypeError(f"'{short_name}' from avflow_nodes lacks the @node decorator")
                node = Node(f"{plugin_name}.{short_name}", target, module)
                if node.trainable:
                    self._value_types.add_dataclasses(plugin_name, target, node.name)
                self._add_output_types(plugin_name, node)
                nodes[short_name] = node
        self._nodes[plugin_name] = nodes

    def _add_output_types(self, plugin_name: str, node: Node) -> None:
        try:
            output_type = node.call_signature.output
        except TypeError, NameError:
            return  # `get_node` reports it, so that the plugin's other nodes stay usable.
        self._value_types.add_dataclasses(plugin_name, output_type)


def _resolve_plugin_files(plugins: list[Any]) -> list[Path]:
    files = [Path(plugin).resolve() for plugin in plugins if isinstance(plugin, Path | str)]
    session_nodes = [plugin for plugin in plugins if not isinstance(plugin, Path | str)]
    if session_nodes:
        from .session_nodes import write_session_plugin  # It imports cloudpickle.

        files.append(write_session_plugin(session_nodes))
    for file in files:
        if not file.is_file() or file.suffix != ".py":
            raise UsageError(f"{file}: a plugin file must be an existing .py file")
    return list(dict.fromkeys(files))


def _import_source(source: PluginSource) -> ModuleType:
    if isinstance(source, ModuleType):
        return source
    if isinstance(source, Path):
        return import_plugin(partial(import_file, source))
    process_record.plugin_packages.add(source.module.partition(".")[0])
    return import_plugin(source.load)
