"""Configure Lightning's trainer: validation, early stopping, checkpoints and the loss history."""

import logging
import math
import signal
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.data import extract_batch_size
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from torch.utils.data import DataLoader

from avflow import AvflowError

type Examples = Any | Callable[[np.random.Generator], Any]
type History = list[dict[str, float]]

TRAINING_LOSS = "train_loss"
VALIDATION_LOSS = "val_loss"


@dataclass(frozen=True)
class TrainingOptions:
    """How `fit_module` trains.

    Attributes:
        early_stopping_epochs: Stop after this many epochs without a lower validation loss.
        threads: The number of PyTorch's CPU threads.
        trainer: Further arguments of `lightning.Trainer`, such as `gradient_clip_val`.
        loader: Further arguments of each `DataLoader`, such as `collate_fn`.
    """

    max_epochs: int = 100
    batch_size: int = 16
    early_stopping_epochs: int = 10
    threads: int = 1
    trainer: Mapping[str, Any] | None = None
    loader: Mapping[str, Any] = field(default_factory=dict)


def fit_module(
    module: Any,
    training: Examples,
    validation: Any,
    options: TrainingOptions,
    *,
    seed: int,
    checkpoint_directory: Path,
    device: str,
) -> tuple[dict[str, Any], History]:
    """Return the state dictionary of the epoch with the lowest validation loss, and the history.

    Raises:
        AvflowError: If `validation` is empty, or the first epoch's validation loss is not finite.
    """
    if len(validation) == 0:
        raise AvflowError("the validation data is empty; the corpus needs a dev split")
    if not is_overridden("validation_step", module):
        module.validation_step = module.training_step
    recorder = _LossRecorder()
    trainer_arguments = dict(options.trainer or {})
    best_path, last_path = checkpoint_directory / "best.ckpt", checkpoint_directory / "last.ckpt"
    callbacks = [
        recorder,
        _ResumableEarlyStopping(VALIDATION_LOSS, patience=options.early_stopping_epochs),
        _create_checkpointer(best_path, monitor=VALIDATION_LOSS),
        _create_checkpointer(last_path, monitor=None),
        *trainer_arguments.pop("callbacks", ()),
    ]
    default_arguments: dict[str, Any] = {
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    with _isolate_trainer(options.threads):
        trainer = lightning.Trainer(
            accelerator=device,
            devices=1,
            max_epochs=options.max_epochs,
            callbacks=callbacks,
            # Otherwise Lightning takes a SLURM job's workers for the ranks of one training run.
            plugins=[LightningEnvironment()],
            default_root_dir=checkpoint_directory,
            reload_dataloaders_every_n_epochs=1,
            num_sanity_val_steps=0,
            **default_arguments | trainer_arguments,
        )
        data = _EpochData(training, validation, options, seed)
        try:
            trainer.fit(module, data, ckpt_path=last_path if last_path.exists() else None)
        except SystemExit:  # Lightning exits on an interrupt, which must not count as a failure.
            raise KeyboardInterrupt from None
    if not any(math.isfinite(row[VALIDATION_LOSS]) for row in recorder.history):
        raise AvflowError(f"training diverged: '{VALIDATION_LOSS}' is NaN or infinite")
    best = torch.load(best_path, map_location="cpu", weights_only=True)
    return best["state_dict"], recorder.history


def _create_checkpointer(path: Path, monitor: str | None) -> ModelCheckpoint:
    return ModelCheckpoint(
        path.parent, path.stem, monitor, enable_version_counter=False, save_on_train_epoch_end=True
    )


@contextmanager
def _isolate_trainer(thread_count: int) -> Iterator[None]:
    """Silence Lightning's advice, and afterwards restore the process state that it changes."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore", category=PossibleUserWarning))
        warnings.filterwarnings("ignore", "Checkpoint directory .* exists and is not empty")
        warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
        for name in ("lightning.pytorch", "lightning.fabric"):
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(thread_count)
        yield


class _EpochData(lightning.LightningDataModule):
    """An epoch's random numbers depend only on its index, so a resumed run repeats them."""

    def __init__(
        self, training: Examples, validation: Any, options: TrainingOptions, seed: int
    ) -> None:
        super().__init__()
        self._training = training
        self._validation = validation
        self._options = options
        self._seed = seed

    def train_dataloader(self) -> DataLoader:
        assert self.trainer is not None
        rng = np.random.default_rng([self._seed, self.trainer.current_epoch])
        torch.manual_seed(int(rng.integers(2**31)))
        dataset = self._training(rng) if callable(self._training) else self._training
        return self._create_loader(dataset, rng.permutation(len(dataset)).tolist())

    def val_dataloader(self) -> DataLoader:
        return self._create_loader(self._validation, range(len(self._validation)))

    def _create_loader(self, dataset: Any, indices: Sequence[int]) -> DataLoader:
        # Each iterator draws a seed, and Lightning creates fewer of them after it resumes.
        generator = torch.Generator().manual_seed(torch.initial_seed())
        options = self._options
        return DataLoader(
            dataset, options.batch_size, sampler=indices, generator=generator, **options.loader
        )


class _ResumableEarlyStopping(EarlyStopping):
    def on_train_start(self, trainer: Any, _module: Any) -> None:
        """Train no further epoch if the checkpoint is of the epoch that stopped training."""
        if self.wait_count >= self.patience:
            trainer.should_stop = True


class _LossRecorder(lightning.Callback):
    """Averages the losses that the steps return. A logged `val_loss` takes precedence."""

    def __init__(self) -> None:
        self.history: History = []
        self._batch_losses: dict[str, list[tuple[Any, int]]] = defaultdict(list)
        self._is_logging_validation_loss = False

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]

    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, *_: Any
    ) -> None:
        # Lightning has divided the loss by the number of accumulated batches.
        self._add_loss(TRAINING_LOSS, outputs, batch, trainer.accumulate_grad_batches)

    def on_validation_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, *_: Any
    ) -> None:
        self._add_loss(VALIDATION_LOSS, outputs, batch, 1)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        """This runs after validation, and before early stopping and the checkpoints."""
        if self._is_logging_validation_loss or VALIDATION_LOSS not in trainer.callback_metrics:
            if not self._batch_losses[VALIDATION_LOSS]:
                raise AvflowError(
                    f"validation_step must return its loss, or log it as '{VALIDATION_LOSS}'"
                )
            self._is_logging_validation_loss = True
            module.log(VALIDATION_LOSS, self._compute_mean_loss(VALIDATION_LOSS), batch_size=1)
        self.history.append(
            {
                "epoch": trainer.current_epoch + 1,
                TRAINING_LOSS: self._compute_mean_loss(TRAINING_LOSS),
                VALIDATION_LOSS: float(trainer.callback_metrics[VALIDATION_LOSS]),
            }
        )
        self._batch_losses.clear()

    def _add_loss(self, name: str, outputs: Any, batch: Any, scale: int) -> None:
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if isinstance(loss, torch.Tensor) and loss.numel() == 1:
            self._batch_losses[name].append((loss.detach() * scale, extract_batch_size(batch)))

    def _compute_mean_loss(self, name: str) -> float:
        if not self._batch_losses[name]:
            return math.nan
        losses, batch_sizes = zip(*self._batch_losses[name], strict=True)
        return float(np.average([float(loss) for loss in losses], weights=batch_sizes))
