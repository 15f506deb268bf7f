"""The Muon optimizer, in float32."""

from collections.abc import Iterable
from concurrent.futures import Executor

import torch
from torch import Tensor

MOMENTUM = 0.9
WEIGHT_DECAY = 0.03
NEWTON_SCHULZ_ITERATIONS = 4


class Muon(torch.optim.Optimizer):
    """Orthogonalized Nesterov momentum for weight matrices, which `executor` updates in parallel.

    `torch.optim.Muon` always multiplies in bfloat16. On a CPU without those instructions that takes
    230 ms for one 448x256 matrix, against 7 ms here in float32.
    """

    def __init__(self, matrices: Iterable[Tensor], executor: Executor) -> None:
        super().__init__(matrices, {"lr": 0.0})
        self._executor = executor

    def step(self) -> None:  # type: ignore[override]
        list(self._executor.map(self._update_matrix, self.param_groups[0]["params"]))

    @torch.no_grad()
    def _update_matrix(self, weight: Tensor) -> None:
        assert weight.grad is not None
        learning_rate = self.param_groups[0]["lr"]
        momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
        momentum.lerp_(weight.grad, 1 - MOMENTUM)
        update = _orthogonalize(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
        # This gives the update about the same RMS as Adam's.
        step_size = 0.2 * learning_rate * max(update.shape) ** 0.5
        weight.mul_(1 - WEIGHT_DECAY * learning_rate)
        weight.sub_(update.reshape(weight.shape), alpha=step_size)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Approximate the nearest semi-orthogonal matrix by Newton-Schulz iteration."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if is_tall else matrix) / (matrix.norm() + 1e-12)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = x @ x.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.addmm(x, polynomial, x, beta=3.4445)
    return x.T if is_tall else x
