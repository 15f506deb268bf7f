"""Find this machine's GPUs, choose a device, and give each GPU to one task at a time."""

import math
import os
import platform
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from ..support.errors import UsageError

DEVICE_VARIABLE = "AVFLOW_DEVICE"
DEVICE_NAMES = ("auto", "cpu", "cuda", "mps")
GPU_RESOURCE = "GPU"
PROBE_TIMEOUT_SECONDS = 120
# For a library and a device, an expression that is true if the installed build can use the device.
PROBES = {
    ("torch", "cuda"): "torch.cuda.is_available()",
    ("torch", "mps"): "torch.backends.mps.is_available()",
    ("onnxruntime", "cuda"): "'CUDAExecutionProvider' in onnxruntime.get_available_providers()",
    ("onnxruntime", "mps"): "'CoreMLExecutionProvider' in onnxruntime.get_available_providers()",
    ("ctranslate2", "cuda"): "ctranslate2.get_cuda_device_count()",
}


def read_requested_device() -> str:
    """Return the one of `DEVICE_NAMES` that `--device` or its environment variable names."""
    name = os.environ.get(DEVICE_VARIABLE) or "auto"
    if name not in DEVICE_NAMES:
        names = ", ".join(DEVICE_NAMES)
        raise UsageError(f"{DEVICE_VARIABLE} must be one of {names}, got '{name}'")
    return name


def count_gpu_resources(resources: Mapping[str, float]) -> int:
    """Return the number of GPUs in a step's or a worker's `resources`. A fraction is a GPU."""
    amounts = [amount for name, amount in resources.items() if name.upper() == GPU_RESOURCE]
    return math.ceil(sum(amounts))


def find_gpu_device() -> str | None:
    """Return "cuda" or "mps" if this machine has such a GPU. No library is imported."""
    if sys.platform == "darwin" and platform.machine() == "arm64":
        return "mps"
    if not _are_cuda_gpus_hidden() and _count_nvidia_gpus(os.environ.get("PATH")):
        return "cuda"
    return None


def select_device(requested: str, backend: str | None) -> str:
    """Return this machine's device for a step that may use a GPU.

    Args:
        requested: One of `DEVICE_NAMES`.
        backend: The library that the step computes with, if it is known.

    Raises:
        UsageError: If `requested` is a GPU that this machine lacks.
    """
    if requested == "cpu":
        return "cpu"
    device = find_gpu_device()
    if requested == "auto":
        return device if device and _is_supported(backend, device) else "cpu"
    if requested != device:
        raise UsageError(
            f"the device '{requested}' was requested, but {platform.node()} has no such GPU; "
            "use --device auto or --device cpu"
        )
    return requested


@cache
def _is_supported(backend: str | None, device: str) -> bool:
    """The probe has its own process, so that this one loads no library and holds no GPU memory."""
    if backend is None:
        return True
    if (backend, device) not in PROBES:
        return False
    script = f"import {backend}; raise SystemExit(not ({PROBES[backend, device]}))"
    return _run_probe([sys.executable, "-P", "-c", script]) is not None


@cache
def _count_nvidia_gpus(_search_path: str | None) -> int:
    listing = _run_probe(["nvidia-smi", "-L"])
    if listing is None:
        return 0
    return max(1, sum(line.startswith("GPU ") for line in listing.splitlines()))


def _run_probe(command: list[str]) -> str | None:
    """Return the output of `command`, or None if it is not installed or fails."""
    try:
        return subprocess.check_output(
            command,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            timeout=PROBE_TIMEOUT_SECONDS,
        )
    except OSError, subprocess.SubprocessError:
        return None


def _are_cuda_gpus_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def list_gpu_ids(declared_count: int) -> list[str]:
    """Return the IDs of the GPUs that this process may use, or one ID if it has none.

    Args:
        declared_count: A Dask worker's `GPU` resource, or 0 to count the machine's GPUs.
    """
    if "CUDA_VISIBLE_DEVICES" in os.environ and not _are_cuda_gpus_hidden():
        visible_ids = [name.strip() for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]
        return visible_ids[: declared_count or None]
    count = declared_count or _count_nvidia_gpus(os.environ.get("PATH")) or 1
    return [str(index) for index in range(count)]


def build_gpu_environment(gpu_ids: tuple[str, ...]) -> dict[str, str]:
    """Return the variables with which "cuda" means the first of `gpu_ids` in a child process."""
    if not gpu_ids or _are_cuda_gpus_hidden():
        return {}
    return {"CUDA_VISIBLE_DEVICES": ",".join(gpu_ids)}


class GpuAllocator:
    """Tracks which GPUs the tasks of this process are using."""

    def __init__(self) -> None:
        self._busy_ids: set[str] = set()
        self._condition = threading.Condition()

    @contextmanager
    def acquire_gpus(self, gpu_ids: list[str], count: int) -> Iterator[tuple[str, ...]]:
        """Wait until `count` of `gpu_ids` are free, or all if there are fewer, and yield them."""

        def list_free_ids() -> list[str]:
            return [gpu_id for gpu_id in gpu_ids if gpu_id not in self._busy_ids]

        with self._condition:
            self._condition.wait_for(lambda: len(list_free_ids()) >= min(count, len(gpu_ids)))
            acquired_ids = tuple(list_free_ids()[:count])
            self._busy_ids.update(acquired_ids)
        try:
            yield acquired_ids
        finally:
            with self._condition:
                self._busy_ids.difference_update(acquired_ids)
                self._condition.notify_all()


gpu_allocator = GpuAllocator()
