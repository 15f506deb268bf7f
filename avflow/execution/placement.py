"""Decide which steps of a run take a GPU."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..cache.records import process_record
from ..graph.instances import Instance
from ..plugin.sources import find_node_code
from .devices import GPU_RESOURCE, count_gpu_resources, read_requested_device, select_device

if TYPE_CHECKING:
    from .schedulers import Scheduler

# The backend behind each library. The first that a node imports counts, since a node that runs an
# exported model may also import PyTorch to train or convert it.
BACKEND_BY_LIBRARY = {
    "ctranslate2": "ctranslate2",
    "faster_whisper": "ctranslate2",
    "onnxruntime": "onnxruntime",
    "torch": "torch",
    "lightning": "torch",
    "transformers": "torch",
}


def place_steps(
    instances: Sequence[Instance], scheduler: Scheduler, *, is_deferred: bool
) -> list[dict[str, Any]]:
    """Return the `resources`, the requested `device` and the `backend` of each instance.

    Args:
        is_deferred: The scheduler is not known yet, so no GPU is assigned unless it is requested.

    Raises:
        UsageError: If the requested device is invalid, or this machine needs it and lacks it.
    """
    if process_record.call:  # A node runs a graph of its own, on the node's device.
        return [{"device": process_record.call.device, "is_nested": True} for _ in instances]
    requested = read_requested_device()
    if requested != "auto" and scheduler.is_local and not is_deferred:
        select_device(requested, None)
    return [_place_step(instance, requested, scheduler, is_deferred) for instance in instances]


def _place_step(
    instance: Instance, requested: str, scheduler: Scheduler, is_deferred: bool
) -> dict[str, Any]:
    has_backend = instance.step_type != "fit" and instance.node.options.backend
    if not has_backend and "device" not in instance.signature.supplied:
        return {"device": "cpu"}
    resources = instance.resources
    if requested == "cpu":
        resources = {name: resources[name] for name in resources if name.upper() != GPU_RESOURCE}
        return {"device": "cpu", "resources": resources}
    if count_gpu_resources(resources):
        return {"device": requested, "backend": _find_backend(instance)}
    if requested != "auto":
        return {"device": requested, "resources": resources | {GPU_RESOURCE: 1}}
    # A step whose library cannot use the GPU must keep every core, and not one process.
    if not is_deferred and scheduler.has_gpu(None):
        backend = _find_backend(instance)
        if scheduler.has_gpu(backend):
            return {
                "device": "auto",
                "backend": backend,
                "resources": resources | {GPU_RESOURCE: 1},
            }
    return {"device": "cpu"}


def _find_backend(instance: Instance) -> str | None:
    is_fit = instance.step_type == "fit"
    if instance.node.options.backend and not is_fit:
        return instance.node.options.backend
    libraries = find_node_code(instance.node, observed=False).libraries
    backends = [backend for name, backend in BACKEND_BY_LIBRARY.items() if name in libraries]
    if is_fit and "torch" in backends:
        return "torch"
    return backends[0] if backends else None


def select_step_device(step: dict[str, Any]) -> str:
    """Return this machine's device for a serialized step that `place_steps` has updated."""
    if step.get("is_nested"):
        return step["device"]
    return select_device(step["device"], step.get("backend"))
