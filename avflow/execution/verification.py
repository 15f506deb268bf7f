"""Recompute a sample of cached results, and compare it with the cache."""

import dataclasses
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..cache.store import MissingResultError
from ..graph.instances import Instance
from ..support.errors import UsageError, format_suggestion
from ..types.signals import get_field_values
from .demand import Unit
from .engine import Engine
from .plan import Plan

DEFAULT_SAMPLE_COUNT = 5
# Relative to an array's largest value. Another batch or processor changes the last digits.
RELATIVE_TOLERANCE = 1e-5


@dataclass
class StepVerification:
    label: str
    """The step, with its sweep values."""
    checked_count: int = 0
    mismatches: dict[str, str] = field(default_factory=dict)
    """What is wrong, by item or group."""


def verify_cache(engine: Engine, sample_count: int, step: str | None) -> list[StepVerification]:
    """Check up to `sample_count` random results of each step in `engine.plans`, or of `step`.

    Each is recomputed from its cached inputs, so a mismatch names the step that causes it. No
    result is stored.

    Raises:
        UsageError: If an argument is invalid, or the cache holds no result to check.
    """
    if sample_count < 1:
        raise UsageError(f"sample_count must be at least 1, got {sample_count}")
    step_names = {instance.step for plan in engine.plans for instance in plan.instances}
    if step is not None and step not in step_names:
        raise UsageError(f"no output needs a step '{step}'{format_suggestion(step, step_names)}")
    verifications: dict[str, StepVerification] = {}
    for plan in engine.plans:
        samples = {}
        for instance in plan.instances:
            cached_units = _list_cached_units(engine, plan, instance)
            if (
                cached_units
                and step in (None, instance.step)
                and instance.label not in verifications
            ):
                count = min(sample_count, len(cached_units))
                samples[instance] = sorted(random.sample(cached_units, count))
        for verification in _verify_samples(engine, plan, samples):
            verifications[verification.label] = verification
    if not any(verification.checked_count for verification in verifications.values()):
        raise UsageError(
            f"cache '{engine.cache.location}' holds no current result of this graph; run it first"
        )
    return list(verifications.values())


def _list_cached_units(engine: Engine, plan: Plan, instance: Instance) -> list[Unit]:
    index = engine.cache.get_namespace(engine.recipes[instance].namespace).refresh()
    return [unit for unit, key in plan.keys[instance].items() if key in index]


def _verify_samples(
    engine: Engine, plan: Plan, samples: dict[Instance, list[Unit]]
) -> Iterator[StepVerification]:
    if not samples:
        return
    worker = engine.create_worker(plan, is_verification=True)
    for instance, units in samples.items():
        outcome = engine.run_units(plan, defaultdict(list, {instance: units}), worker)
        namespace = engine.cache.get_namespace(engine.recipes[instance].namespace)
        verification = StepVerification(instance.label)
        for unit in units:
            key: Any = plan.keys[instance][unit]
            name = plan.demand.get_unit_name(instance, unit)
            if key in outcome.failures:
                verification.mismatches[name] = f"it now fails: {outcome.failures[key].message}"
            elif key not in outcome.payloads:
                continue  # One of its inputs is no longer in the cache.
            else:
                try:
                    cached_payload = namespace.read(key)
                except MissingResultError:
                    continue  # It was corrupt and has been deleted, so the next run computes it.
                if not _are_payloads_close(engine, cached_payload, outcome.payloads[key]):
                    verification.mismatches[name] = "the recomputed value differs from the cache"
            verification.checked_count += 1
        yield verification


def _are_payloads_close(engine: Engine, first: bytes, second: bytes) -> bool:
    return first == second or _are_close(
        engine.serializer.decode(first), engine.serializer.decode(second)
    )


def _are_close(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if hasattr(first, "state_dict"):  # A PyTorch module.
        return _are_close(first.state_dict(), second.state_dict())
    if dataclasses.is_dataclass(first):
        return _are_close(get_field_values(first), get_field_values(second))
    if isinstance(first, dict):
        return _are_close(list(first.items()), list(second.items()))
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_are_close, first, second, strict=True))
    if isinstance(first, float) or hasattr(first, "__array__"):
        return _are_arrays_close(np.asarray(first), np.asarray(second))
    return bool(first == second)


def _are_arrays_close(first: np.ndarray, second: np.ndarray) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    if first.dtype.kind not in "fc":
        return np.array_equal(first, second)
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=RELATIVE_TOLERANCE * scale, equal_nan=True)
