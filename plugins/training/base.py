"""The stored form of a trained `LightningModule`: its constructor's arguments and its weights."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import safetensors.torch
import torch

from avflow import Table

from .fitting import Examples, TrainingOptions, fit_module


@dataclass(eq=False)
class LightningNode:
    """A subclass sets `module`, and defines a `fit` that calls `train`, and `__call__`.

    Attributes:
        module: The `LightningModule` subclass.
        hyperparameters: The keyword arguments of its constructor.
        weights: The state dictionary of the epoch with the lowest validation loss, as safetensors.
        history: The `train_loss` and `val_loss` of each `epoch`, which the report plots.
    """

    module: ClassVar[Any]

    hyperparameters: dict[str, Any]
    weights: bytes = field(repr=False)
    history: Table = field(repr=False)

    def __post_init__(self) -> None:
        self._modules_by_device: dict[str, Any] = {}

    @classmethod
    def train(
        cls,
        training: Examples,
        validation: Any,
        *,
        rng: np.random.Generator,
        checkpoint: Path,
        device: str,
        hyperparameters: dict[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        """Train a new `module`, or resume from `checkpoint`.

        Args:
            training: A map-style dataset, or a function that takes a NumPy generator and returns
                one. The function is called for each epoch, with that epoch's own generator.
            validation: A map-style dataset.
            rng: With `checkpoint` and `device`, what avflow supplies to `fit`.
            hyperparameters: The keyword arguments of the module's constructor.
            options: The fields of `TrainingOptions`.
        """
        hyperparameters = hyperparameters or {}
        seed = int(rng.integers(2**31))
        torch.manual_seed(seed)
        state, history = fit_module(
            cls.module(**hyperparameters),
            training,
            validation,
            TrainingOptions(**options),
            seed=seed,
            checkpoint_directory=checkpoint,
            device=device,
        )
        # safetensors rejects tied weights, which `load_state_dict` ties again.
        tensors = {name: tensor.contiguous().clone() for name, tensor in state.items()}
        return cls(hyperparameters, safetensors.torch.save(tensors), Table(history))

    def load_module(self, device: str = "cpu") -> Any:
        """Return the trained module on `device`, in evaluation mode and without gradients."""
        if device not in self._modules_by_device:
            with torch.random.fork_rng(devices=[]):
                module = type(self).module(**self.hyperparameters)
            module.load_state_dict(safetensors.torch.load(self.weights))
            self._modules_by_device[device] = module.requires_grad_(False).eval().to(device)
        return self._modules_by_device[device]
