"""A resumable training loop for the masking networks and the landmark network."""

import sys
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .fitting import Weights
from .muon import Muon

CHECKPOINT_SECONDS = 30
WARMUP_STEPS = 40
# The learning rate decays linearly to 0 over this final fraction of the steps.
DECAY_FRACTION = 0.8
MAX_GRADIENT_NORM = 5.0
MIN_MUON_DIMENSION = 32

# Draws a batch from the generator, and returns the network's loss on it.
LossFunction = Callable[[nn.Module, np.random.Generator], Tensor]


def create_trainer(
    build_network: Callable[[], nn.Module],
    initial_weights: Weights,
    rng: np.random.Generator,
    checkpoint_directory: Path,
    batches_per_step: int = 1,
    thread_count: int = 1,
) -> Callable[[str, LossFunction, int, float], Weights]:
    """Build a network, and return a function that runs one more training phase with each call.

    That function takes the phase's name, its loss, its step count and its learning rate, and
    returns the weights. Weights that are not in `initial_weights` are initialized from `rng`.
    """
    with torch.random.fork_rng():
        torch.manual_seed(int(rng.integers(2**32)))
        network = build_network()
    state = {name: torch.tensor(weight).float() for name, weight in initial_weights.items()}
    network.load_state_dict(state, strict=False)

    def train_phase(
        name: str, compute_loss: LossFunction, step_count: int, learning_rate: float
    ) -> Weights:
        return train_network(
            network,
            compute_loss,
            step_count=step_count,
            learning_rate=learning_rate,
            seed=int(rng.integers(2**32)),
            checkpoint_path=checkpoint_directory / f"{name}.pt",
            batches_per_step=batches_per_step,
            thread_count=thread_count,
        )

    return train_phase


def train_network(
    network: nn.Module,
    compute_loss: LossFunction,
    *,
    step_count: int,
    learning_rate: float,
    seed: int,
    checkpoint_path: Path,
    batches_per_step: int = 1,
    thread_count: int = 1,
) -> Weights:
    """Train `network` in place, resuming from any checkpoint, and return its weights.

    A step averages the gradients of `batches_per_step` calls of `compute_loss`. Each call has its
    own seed, so the result depends on neither interruptions nor `thread_count`.
    """
    parameters = list(network.parameters())

    def compute_gradients(step: int, batch_index: int) -> tuple[float, tuple[Tensor, ...]]:
        rng = np.random.default_rng([seed, step, batch_index])
        loss = compute_loss(network, rng) / batches_per_step
        return loss.item(), torch.autograd.grad(loss, parameters)

    with ThreadPoolExecutor(thread_count) as executor:
        optimizers = _create_optimizers(network, executor)
        first_step = _load_checkpoint(checkpoint_path, [network, *optimizers])
        start_time = checkpoint_time = monotonic()
        recent_losses: list[float] = []
        for step in range(first_step, step_count):
            batch_indices = range(batches_per_step)
            results = executor.map(compute_gradients, [step] * batches_per_step, batch_indices)
            losses, batch_gradients = zip(*results, strict=True)
            recent_losses.append(sum(losses))
            for parameter, *gradients in zip(parameters, *batch_gradients, strict=True):
                parameter.grad = sum(gradients[1:], gradients[0])
            nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)

            warmup = (step + 1) / WARMUP_STEPS
            decay = (step_count - step) / (DECAY_FRACTION * step_count)
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = learning_rate * min(warmup, 1, decay)
                optimizer.step()

            completed_count = step + 1
            if monotonic() > checkpoint_time + CHECKPOINT_SECONDS or completed_count == step_count:
                _save_checkpoint(checkpoint_path, completed_count, [network, *optimizers])
                checkpoint_time = monotonic()
                step_seconds = (checkpoint_time - start_time) / (completed_count - first_step)
                remaining_minutes = step_seconds * (step_count - completed_count) / 60
                print(
                    f"{checkpoint_path.stem}: step {completed_count} of {step_count}, "
                    f"loss {np.mean(recent_losses):.2f}, {remaining_minutes:.0f} min left",
                    file=sys.stderr,
                )
                recent_losses.clear()
    return {name: weight.detach().numpy() for name, weight in network.named_parameters()}


def _create_optimizers(network: nn.Module, executor: Executor) -> list[torch.optim.Optimizer]:
    """Return Muon for the large hidden matrices, and Adam for the other parameters."""
    adam_parameters, muon_parameters = [], []
    for name, parameter in network.named_parameters():
        is_large = parameter.ndim > 1 and min(parameter.flatten(1).shape) >= MIN_MUON_DIMENSION
        # In an input layer, Muon would amplify the weights of inputs that are nearly always 0.
        if is_large and not name.endswith(".entry.weight"):
            muon_parameters.append(parameter)
        else:
            adam_parameters.append(parameter)
    optimizers: list[torch.optim.Optimizer] = [torch.optim.Adam(adam_parameters, betas=(0.9, 0.98))]
    if muon_parameters:
        optimizers.append(Muon(muon_parameters, executor))
    return optimizers


def _load_checkpoint(path: Path, components: list[Any]) -> int:
    """Restore the state of `components`, and return the completed steps: 0 without a checkpoint."""
    if not path.exists():
        return 0
    completed_count, *states = torch.load(path, weights_only=True)
    for component, state in zip(components, states, strict=True):
        component.load_state_dict(state)
    return completed_count


def _save_checkpoint(path: Path, completed_count: int, components: list[Any]) -> None:
    states = [component.state_dict() for component in components]
    temporary_path = path.with_suffix(".tmp")
    torch.save([completed_count, *states], temporary_path)
    temporary_path.replace(path)
