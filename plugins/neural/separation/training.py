"""Trains the separator on a CPU or a GPU, and resumes from its last checkpoint."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import torch
from torch import Tensor

from .loss import SeparationLoss
from .mixer import EXAMPLE_LENGTH, Mixer, TrainingData
from .network import SOURCE_COUNT, SeparatorNetwork
from .optimizer import Optimizer

CHECKPOINT_INTERVAL_SECONDS = 30
# The mixer draws the scenes of this many steps at once.
STEPS_PER_DRAW = 8
MAX_WARM_UP_STEPS = 300
# The learning rate falls to zero over this last fraction of the steps.
DECAY_FRACTION = 0.7
MIN_BALANCED_FRACTION = 0.15
MAX_ROOM_COUNT = 2048


@dataclass(frozen=True)
class Schedule:
    step_count: int
    scenes_per_step: int
    learning_rate: float
    curriculum_step_count: int
    """The steps over which balanced two-speaker scenes give way to ordinary ones. Without them,
    a new network learns to put all speech in one source."""
    seed: int

    def get_learning_rate(self, step: int) -> float:
        warm_up = (step + 1) / min(MAX_WARM_UP_STEPS, self.step_count / 10)
        decay = (1 - step / self.step_count) / DECAY_FRACTION
        return self.learning_rate * min(warm_up, 1, decay)

    def get_balanced_fraction(self, step: int) -> float:
        if step >= self.curriculum_step_count:
            return MIN_BALANCED_FRACTION
        return max(MIN_BALANCED_FRACTION, 1.5 * (1 - step / self.curriculum_step_count))


class Trainer:
    """Runs optimizer steps on batches of one size. On CUDA a step is compiled into one graph."""

    def __init__(self, network: SeparatorNetwork, scenes_per_step: int, device: str) -> None:
        self.network, self.device = network.to(device), device
        self.loss = SeparationLoss().to(device)
        self.optimizer = Optimizer(network)
        self.targets = torch.randn(2 * scenes_per_step, SOURCE_COUNT, EXAMPLE_LENGTH, device=device)
        self.mixtures = self.targets.sum(dim=1)
        self.loss_sum = torch.zeros((), device=device)

        # A step at a learning rate of zero creates the optimizer's state, which is then cleared.
        self.step_function: Callable[[], None] = self.compute_step
        if self.targets.is_cuda:
            self.step_function = self.capture_step()
        else:
            self.compute_step()
        for tensor in self.optimizer.get_state()[len(self.optimizer.parameters) :]:
            tensor.zero_()
        self.loss_sum.zero_()

    def compute_step(self) -> None:
        self.network.zero_grad()
        loss = self.loss(*self.network(self.mixtures), self.targets)
        loss.backward()
        self.optimizer.step()
        self.loss_sum += loss.detach()

    def capture_step(self) -> Callable[[], None]:
        torch.set_float32_matmul_precision("high")
        network = self.network
        blocks = [*network.mixture_blocks, *network.source_blocks]
        for module in (network.encoder, *blocks, network.decoder, self.loss):
            module.compile(dynamic=False)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                self.compute_step()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.compute_step()
        return graph.replay

    def run_step(self, mixtures: Tensor, targets: Tensor, learning_rate: float) -> None:
        self.mixtures.copy_(mixtures)
        self.targets.copy_(targets)
        self.optimizer.learning_rate.fill_(learning_rate)
        self.step_function()

    def save_checkpoint(self, path: Path, step: int) -> None:
        temporary_path = path.with_suffix(".tmp")
        torch.save((step, self.optimizer.get_state()), temporary_path)
        temporary_path.replace(path)

    @torch.no_grad()
    def load_checkpoint(self, path: Path) -> int:
        """Restore the weights and the optimizer, and return the number of completed steps."""
        step, saved_state = torch.load(path, map_location="cpu", weights_only=True)
        for tensor, saved in zip(self.optimizer.get_state(), saved_state, strict=True):
            tensor.copy_(saved)
        return step

    def train(self, data: TrainingData, schedule: Schedule, checkpoint_path: Path) -> None:
        """Train the network in place. Each draw has its own seed, so an interruption changes
        no example.

        Raises:
            FloatingPointError: If the loss is not finite. The last checkpoint is kept.
        """
        torch.manual_seed(schedule.seed)
        room_count = min(MAX_ROOM_COUNT, 8 + schedule.step_count // 4)
        mixer = Mixer(data, self.device, room_count)
        step = self.load_checkpoint(checkpoint_path) if checkpoint_path.exists() else 0
        saved_step, saved_time = step, monotonic()
        while step < schedule.step_count:
            torch.manual_seed(schedule.seed + 1 + step)
            draw_step_count = min(STEPS_PER_DRAW, schedule.step_count - step)
            mixtures, targets = mixer.draw_scenes(
                draw_step_count * schedule.scenes_per_step, schedule.get_balanced_fraction(step)
            )
            for start in range(0, len(mixtures), len(self.mixtures)):
                rows = slice(start, start + len(self.mixtures))
                self.run_step(mixtures[rows], targets[rows], schedule.get_learning_rate(step))
                step += 1
            elapsed_seconds = monotonic() - saved_time
            if elapsed_seconds < CHECKPOINT_INTERVAL_SECONDS and step < schedule.step_count:
                continue
            if not self.loss_sum.isfinite():
                raise FloatingPointError(f"the training loss is not finite at step {step}")
            self.save_checkpoint(checkpoint_path, step)
            minutes_per_step = elapsed_seconds / 60 / (step - saved_step)
            print(
                f"separator: step {step} of {schedule.step_count}, "
                f"loss {self.loss_sum.item() / (step - saved_step):.2f} dB, "
                f"{minutes_per_step * (schedule.step_count - step):.0f} min left",
                file=sys.stderr,
            )
            self.loss_sum.zero_()
            saved_step, saved_time = step, monotonic()
