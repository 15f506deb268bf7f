"""Convert PyTorch's tensors and modules to safetensors and a tree of plain values, without pickle.

The tree says how to construct each module. A transformers model is constructed from its
configuration, and a parametrized module from its base class and its parametrizations. The
attributes are then restored, so that changes after construction are kept. A class must already be
loaded, by a library or by a plugin, so that opening a model imports nothing that it names.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Any

from ..support.errors import AvflowError, UsageError
from .torch_constructors import (
    CONFIGURATION_BASES,
    MODEL_BASE,
    construct_template,
    find_subclass,
    get_loaded_classes,
    is_same_function,
    load_transformers_class,
    parse_configuration,
    serialize_configuration,
)

CONTAINER_TYPES = {"list": list, "tuple": tuple, "set": set}
# The forward pre-hooks of `torch.nn.utils.weight_norm` and `torch.nn.utils.spectral_norm`.
NORMALIZATION_HOOKS = (
    ("torch.nn.utils.weight_norm", "WeightNorm"),
    ("torch.nn.utils.spectral_norm", "SpectralNorm"),
)
# These hooks only translate the keys of checkpoints, and do not affect a module's output.
STATE_DICT_HOOK_TABLES = frozenset({"_state_dict_hooks", "_load_state_dict_pre_hooks"})


def is_torch_type(value_type: Any) -> bool:
    """Return whether `value_type` is a tensor or module class, without importing PyTorch."""
    torch: Any = sys.modules.get("torch")
    if torch is None or not isinstance(value_type, type):
        return False
    return issubclass(value_type, (torch.Tensor, torch.nn.Module))


def encode_torch_value(value: Any, *, include_data: bool = True) -> list[Any]:
    """Return a tree of lists, each of which starts with a tag. Tied weights stay tied.

    Args:
        include_data: False omits the tensors' elements, to test cheaply that `value` is storable.

    Raises:
        TypeError: If a module has a local class, or holds a function that cannot be restored.
    """
    import safetensors.torch
    import torch

    encoder = _Encoder()
    tree = encoder.encode(value)
    tensors = {}
    for name, tensor in encoder.tensors.items() if include_data else ():
        # safetensors rejects shared memory, and lacks some complex dtypes.
        tensor = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        tensors[name] = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return ["safetensors", tree, safetensors.torch.save(tensors)]


class _Encoder:
    """Builds trees, and collects in `tensors` those that they refer to by name."""

    def __init__(self) -> None:
        self.tensors: dict[str, Any] = {}
        self._object_indices: dict[int, int] = {}

    def encode(self, value: Any, template: Any = None) -> list[Any]:
        """Return the tree of `value`. `template` is its counterpart in a constructed model."""
        import torch

        configuration_types = get_loaded_classes(*CONFIGURATION_BASES)
        if isinstance(value, (torch.Tensor, torch.nn.Module, *configuration_types)):
            if id(value) in self._object_indices:
                return ["again", self._object_indices[id(value)]]
            self._object_indices[id(value)] = len(self._object_indices)
        if isinstance(value, torch.Tensor):
            name = str(len(self.tensors))
            self.tensors[name] = value
            requires_grad = value.requires_grad if isinstance(value, torch.nn.Parameter) else None
            return ["weight", name, value.is_complex(), requires_grad]
        if isinstance(value, torch.nn.Module):
            return self._encode_module(value, template)
        if isinstance(value, configuration_types):
            return ["configuration", *_get_class_name(type(value)), serialize_configuration(value)]
        if isinstance(value, get_loaded_classes(*NORMALIZATION_HOOKS)):
            return ["hook", *_get_class_name(type(value)), vars(value)]
        if isinstance(value, dict):
            templates = template if isinstance(template, dict) else {}
            items = {key: self.encode(item, templates.get(key)) for key, item in value.items()}
            return ["dict", items]
        if isinstance(value, set):
            return ["set", [self.encode(item) for item in sorted(value)]]
        if isinstance(value, list):
            return ["list", [self.encode(item) for item in value]]
        if isinstance(value, tuple):
            return ["tuple", [self.encode(item) for item in value]]
        if isinstance(value, torch.dtype):
            return ["dtype", str(value)]
        if isinstance(value, torch.device):
            return ["plain", "cpu"]
        if isinstance(value, Enum):
            return ["enum", *_get_class_name(type(value)), value.name]
        if callable(value):
            return _encode_function(value, template)
        return ["plain", value]

    def _encode_module(self, module: Any, template: Any) -> list[Any]:
        from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations

        cls: Any = type_before_parametrizations(module)
        configuration = None
        if template is None or type_before_parametrizations(template) is not cls:
            template = None
            if "<locals>" in cls.__qualname__:
                raise TypeError(
                    f"a {cls.__name__} cannot be stored: define it outside any function"
                )
            if _is_transformers_model(cls):
                configuration = self.encode(module.config)
                template = construct_template(cls, module.config)

        # A parametrized class overrides `__getstate__` to raise.
        attributes = _get_state_class(cls).__getstate__(module)
        pre_hooks = attributes.pop("_forward_pre_hooks").values()
        templates = vars(template) if template is not None else {}
        state = {}
        for name, item in attributes.items():
            is_empty_hook_table = "hook" in name and isinstance(item, dict) and not item
            if name not in STATE_DICT_HOOK_TABLES and not is_empty_hook_table:
                state[name] = self.encode(item, templates.get(name))
        description = {
            "configuration": configuration,
            "attributes": state,
            "pre_hooks": [self.encode(hook) for hook in pre_hooks],
            "parametrized": list(module.parametrizations) if is_parametrized(module) else [],
        }
        return ["constructor", *_get_class_name(cls), description]


def _get_class_name(cls: type) -> tuple[str, str]:
    return cls.__module__, cls.__qualname__


def _get_state_class(cls: type) -> Any:
    """Return the class whose `__getstate__` applies. A local one's would also store its code."""
    import torch

    return torch.nn.Module if "<locals>" in cls.__qualname__ else cls


def _is_transformers_model(cls: Any) -> bool:
    """Return False for a subclass with its own constructor, which may need further arguments."""
    has_library_constructor = cls.__init__.__module__.startswith("transformers.")
    return has_library_constructor and issubclass(cls, get_loaded_classes(MODEL_BASE))


def _encode_function(function: Any, template: Any) -> list[Any]:
    import torch

    name = getattr(function, "__name__", type(function).__name__)
    if getattr(torch.nn.functional, name, None) is function:
        return ["function", name]
    if is_same_function(function, template):
        return ["constructed"]
    raise TypeError(
        f"a module that holds the function '{name}' cannot be stored: "
        "call it in forward, or use one from torch.nn.functional"
    )


def decode_torch_value(tree: list[Any]) -> Any:
    """Return the value that `encode_torch_value` converted to `tree`.

    Raises:
        UsageError: If PyTorch is not installed, or a module's class is not loaded.
        ValueError: If `tree` is corrupt.
    """
    try:
        import safetensors.torch
    except ImportError:
        raise UsageError("this needs PyTorch: install avflow with its 'train' extra") from None

    match tree:
        case ["safetensors", structure, content]:
            try:
                return _Decoder(safetensors.torch.load(content)).decode(structure)
            except safetensors.SafetensorError as error:
                raise ValueError(f"the stored PyTorch weights are corrupt: {error}") from error
    return _Decoder({}).decode(tree)


class _Decoder:
    def __init__(self, tensors: dict[str, Any]) -> None:
        self._tensors = tensors
        self._objects: list[Any] = []

    def decode(self, tree: list[Any], template: Any = None) -> Any:
        """Return the value of `tree`. `template` is its counterpart in a constructed model."""
        import torch

        match tree:
            case ["again", index]:
                return self._objects[index]
            case ["weight", name, is_complex, requires_grad]:
                tensor = self._tensors[name]
                tensor = torch.view_as_complex(tensor) if is_complex else tensor
                return self._add_tensor(tensor, requires_grad)
            case ["constructor", module_name, class_name, description]:
                return self._decode_module(module_name, class_name, template, **description)
            case ["configuration", module_name, class_name, text]:
                load_transformers_class(module_name, class_name)
                bases = get_loaded_classes(*CONFIGURATION_BASES)
                cls = find_subclass(bases, module_name, class_name)
                self._objects.append(parse_configuration(cls, text))
                return self._objects[-1]
            case ["hook", module_name, class_name, attributes]:
                bases = get_loaded_classes(*NORMALIZATION_HOOKS)
                hook = object.__new__(find_subclass(bases, module_name, class_name))
                vars(hook).update(attributes)
                return hook
            case ["enum", module_name, class_name, member_name]:
                return find_subclass((Enum,), module_name, class_name)[member_name]
            case ["constructed"] if template is not None:
                return template
            case ["dict", items]:
                templates = template if isinstance(template, dict) else {}
                return {key: self.decode(item, templates.get(key)) for key, item in items.items()}
            case ["list" | "tuple" | "set" as tag, items]:
                return CONTAINER_TYPES[tag](map(self.decode, items))
            case ["dtype", name]:
                dtype = getattr(torch, name.removeprefix("torch."))
                if isinstance(dtype, torch.dtype):
                    return dtype
            case ["function", name] if not name.startswith("_"):
                function = getattr(torch.nn.functional, name)
                if callable(function):
                    return function
            case ["plain", value]:
                return value
            # Earlier releases wrote the next two tags.
            case ["tensor", dtype_name, shape, requires_grad, data]:
                flat = torch.from_numpy(data) if len(data) else torch.zeros(0, dtype=torch.uint8)
                tensor = flat.view(self.decode(["dtype", dtype_name])).reshape(shape)
                return self._add_tensor(tensor, requires_grad)
            case ["module", module_name, class_name, attributes]:
                return self._decode_module(module_name, class_name, None, attributes=attributes)
        raise ValueError("a stored PyTorch value has an unknown tag, dtype or function")

    def _add_tensor(self, tensor: Any, requires_grad: bool | None) -> Any:
        import torch

        if requires_grad is not None:
            tensor = torch.nn.Parameter(tensor, requires_grad)
        self._objects.append(tensor)
        return tensor

    def _decode_module(
        self,
        module_name: str,
        class_name: str,
        template: Any,
        *,
        attributes: dict[str, Any],
        configuration: list[Any] | None = None,
        pre_hooks: tuple[Any, ...] = (),
        parametrized: tuple[str, ...] = (),
    ) -> Any:
        import torch
        from torch.nn.utils.parametrize import type_before_parametrizations

        cls: Any = type_before_parametrizations(template)
        # Only the template identifies a class that its library creates inside a function.
        if template is None or _get_class_name(cls) != (module_name, class_name):
            load_transformers_class(module_name, class_name)
            cls = find_subclass((torch.nn.Module,), module_name, class_name)
        module = object.__new__(cls)
        object_index = len(self._objects)
        self._objects.append(module)
        if configuration and issubclass(cls, get_loaded_classes(MODEL_BASE)):
            template = construct_template(cls, self.decode(configuration))
        if template is not None and type_before_parametrizations(template) is cls:
            module = self._objects[object_index] = template
            module.__class__ = cls
            module._forward_pre_hooks.clear()
        else:
            torch.nn.Module.__init__(module)

        state = {}
        for name, item in attributes.items():
            value = self.decode(item, vars(module).get(name))
            # Empty hook tables keep the ordered dictionaries that `__init__` created.
            if "hook" not in name or value != {}:
                state[name] = value
        if parametrized:
            _restore_parametrizations(module, parametrized, state)
        else:
            _get_state_class(cls).__setstate__(module, state)
        for hook in pre_hooks:
            module.register_forward_pre_hook(self.decode(hook))
        return module


def _restore_parametrizations(module: Any, names: tuple[str, ...], state: dict[str, Any]) -> None:
    """Give `module` a computed property for each of the tensors `names`, and then its `state`."""
    import torch

    torch.nn.Module.__init__(module)
    for name in names:
        module.register_buffer(name, torch.zeros(0))
        torch.nn.utils.parametrize.register_parametrization(module, name, torch.nn.Identity())
    module.__setstate__(state)


@contextmanager
def reject_unstorable_modules(encode: Callable[[Any], bytes]) -> Iterator[None]:
    """Raise `AvflowError` at a module's first training step, if `encode` cannot store it."""
    import torch

    checked_ids: set[int] = set()
    is_checking = False

    def check_module(module: Any, _inputs: Any) -> None:
        nonlocal is_checking
        if is_checking or id(module) in checked_ids or not torch.is_grad_enabled():
            return
        checked_ids.update(map(id, module.modules()))
        if any(weight.requires_grad for weight in module.parameters()):
            is_checking = True  # A constructor may call modules.
            try:
                encode(encode_torch_value(module, include_data=False))
            except (TypeError, RuntimeError) as error:
                raise AvflowError(f"before training: {error}") from error
            finally:
                is_checking = False

    with torch.nn.modules.module.register_module_forward_pre_hook(check_module):
        yield
