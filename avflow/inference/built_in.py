"""The built-in model and graphs that the media commands use."""

from collections.abc import Iterable
from pathlib import Path

from ..graph.load import BUILT_IN_DIRECTORY
from ..graph.overrides import Settings, as_strings
from ..plugin.registry import Registry
from .served import ServedGraph

GENERAL_MODEL = BUILT_IN_DIRECTORY / "general_enhancer.model"


def load_built_in_graph(
    name: str,
    model: Path | str | None,
    settings: Settings,
    plugins: Iterable[Path | str],
    listeners: Iterable[object],
) -> ServedGraph:
    """Load a built-in graph that needs no training.

    Args:
        name: The graph's name, such as `separate`.
        model: The value of the graph's parameter `model`, or None for its default.
        settings: Overrides, as for `--set`.
        plugins: Single-file plugins to load.
        listeners: Objects that implement the hook `avflow_event`.
    """
    registry = Registry(plugins)
    for listener in listeners:
        registry.manager.register(listener)
    model_settings = as_strings({"model": str(model)}) if model else []
    return ServedGraph.from_built_in(name, [*model_settings, *as_strings(settings)], registry)
