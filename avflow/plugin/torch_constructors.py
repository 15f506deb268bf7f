"""Find the classes and constructors of stored PyTorch modules, without importing any by name."""

import copy
import json
import sys
from types import FunctionType, MethodType
from typing import Any

from ..support.errors import UsageError

# The base classes of transformers' configurations, each with the module that defines it.
CONFIGURATION_BASES = (
    ("transformers.configuration_utils", "PretrainedConfig"),
    ("transformers.generation.configuration_utils", "GenerationConfig"),
)
MODEL_BASE = ("transformers.modeling_utils", "PreTrainedModel")
# Any other implementation needs a GPU, or names a kernel that transformers would download and run.
PORTABLE_IMPLEMENTATIONS = ("eager", "sdpa")


def get_loaded_classes(*names: tuple[str, str]) -> tuple[type, ...]:
    """Return the class for each (module, class) pair of `names` whose module is imported."""
    return tuple(
        getattr(sys.modules[module_name], class_name)
        for module_name, class_name in names
        if module_name in sys.modules
    )


def find_subclass(bases: tuple[type, ...], module_name: str, class_name: str) -> Any:
    """Return the loaded subclass of one of `bases` that has this module and qualified name.

    Raises:
        UsageError: If there is none.
    """
    matches = []
    classes = list(bases)
    for cls in classes:
        classes += cls.__subclasses__()
        if (cls.__module__, cls.__qualname__) == (module_name, class_name):
            matches.append(cls)
    if not matches:
        raise UsageError(
            f"no loaded plugin defines the PyTorch module {class_name}, of {module_name}"
        )
    # A reloaded plugin leaves its earlier classes behind.
    current_class = getattr(sys.modules.get(module_name), class_name, None)
    return current_class if current_class in matches else matches[-1]


def load_transformers_class(module_name: str, class_name: str) -> None:
    """Resolve a public name of transformers, which defines each architecture on first use.

    A plugin that uses `AutoModel` imports transformers, but not the architecture.
    """
    if module_name.startswith("transformers.") and module_name not in sys.modules:
        getattr(sys.modules.get("transformers"), class_name, None)


def serialize_configuration(configuration: Any) -> str:
    """Return a transformers configuration as JSON, without the directory that it came from."""
    settings = json.loads(configuration.to_json_string(use_diff=False))
    settings.pop("_name_or_path", None)
    implementation = getattr(configuration, "_attn_implementation", None)
    if implementation:
        settings["attn_implementation"] = implementation
    return json.dumps(settings)


def parse_configuration(cls: Any, text: str) -> Any:
    """Return the configuration of class `cls` that `serialize_configuration` wrote as `text`."""

    def remove_custom_kernels(settings: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in settings.items()
            if "_implementation" not in name or value in PORTABLE_IMPLEMENTATIONS
        }

    return cls.from_dict(json.loads(text, object_hook=remove_custom_kernels))


def construct_template(cls: type, configuration: Any) -> Any:
    """Return `cls(configuration)` without allocating its tensors or drawing random numbers."""
    import torch

    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        return cls(copy.deepcopy(configuration))


def is_same_function(first: Any, second: Any) -> bool:
    """Return whether two callables have the same code, defaults and captured scalars."""
    if isinstance(first, MethodType) and isinstance(second, MethodType):
        return first.__func__ is second.__func__
    if isinstance(first, FunctionType) and isinstance(second, FunctionType):
        return first.__code__ is second.__code__ and _list_scalars(first) == _list_scalars(second)
    return first is second


def _list_scalars(function: FunctionType) -> list[Any]:
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    values += function.__defaults__ or ()
    return [value for value in values if isinstance(value, int | float | str)]
