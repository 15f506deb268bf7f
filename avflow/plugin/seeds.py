"""Seed the global generators of Python, NumPy and PyTorch for nodes that draw from them."""

import importlib
import pickle
import random
import sys
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from .nodes import Node
from .sources import find_node_code, is_built_in

# These draw no random numbers unless the calling code contains `random`.
DETERMINISTIC_LIBRARIES = frozenset({"annotated_types", "av", "cloudpickle", "numpy"})
TORCH_LIBRARIES = frozenset({"torch", "transformers"})


def uses_global_generators(node: Node) -> bool:
    """Return whether `node` may draw from a global generator. Built-in nodes use `rng` instead."""
    if node.options.random is not None:
        return node.options.random
    if is_built_in(node):
        return False
    code = find_node_code(node, observed=False)
    if code.libraries - DETERMINISTIC_LIBRARIES:
        return True
    return any(source.mentions_random for sources in code.sources.values() for source in sources)


def create_global_seeder(node: Node) -> Callable[[int], None] | None:
    """Return a function that takes a 32-bit seed, or None if `node` uses no global generator."""
    if not uses_global_generators(node):
        return None
    # PyTorch can be seeded only once it is imported, which the node may defer to its first call.
    for library in find_node_code(node, observed=False).libraries & TORCH_LIBRARIES:
        with suppress(ImportError):
            importlib.import_module(library)
            importlib.import_module("torch")
    return _seed_global_generators


def get_generator_states() -> list[object]:
    """Return a value that changes whenever a global generator is drawn from."""
    states: list[object] = [random.getstate(), pickle.dumps(np.random.get_state())]
    torch = sys.modules.get("torch")
    if torch:
        states.append(torch.get_rng_state().tolist())
        if torch.cuda.is_initialized():
            states.append(torch.cuda.get_rng_state().tolist())
    return states


def _seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch = sys.modules.get("torch")
    if torch:
        torch.manual_seed(seed)
