"""Muon for a network's hidden matrices, and AdamW for its other parameters."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
WEIGHT_DECAY = 0.05
MAX_GRADIENT_NORM = 5.0


def orthogonalize(matrices: Tensor) -> Tensor:
    """Approximate the nearest orthogonal matrix of each in a batch, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    result = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = result @ result.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        result = torch.baddbmm(result, polynomial, result, beta=3.4445)
    return result


class Optimizer:
    """Updates matrices of one shape as a batch. A step can be captured in a CUDA graph.

    `torch.optim.Muon` takes one matrix at a time and always multiplies in bfloat16, which is
    30 times slower on a CPU without those instructions.
    """

    def __init__(self, network: nn.Module) -> None:
        self.parameters = list(network.parameters())
        self.learning_rate = torch.zeros((), device=self.parameters[0].device)
        groups, others = defaultdict(list), []
        for name, parameter in network.named_parameters():
            if name.endswith(".weight"):
                groups[parameter.shape].append(parameter)
            else:
                others.append(parameter)
        self.groups: list[list[Any]] = list(groups.values())
        self.momenta = [torch.zeros_like(torch.stack(group)) for group in self.groups]
        self.adam = torch.optim.AdamW(
            others,
            self.learning_rate,
            betas=(0.9, 0.98),
            fused=self.learning_rate.is_cuda,
            capturable=self.learning_rate.is_cuda,
        )

    @torch.no_grad()
    def step(self) -> None:
        nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        self.adam.step()
        for group, momentum in zip(self.groups, self.momenta, strict=True):
            gradients = torch.stack([parameter.grad for parameter in group])
            momentum.lerp_(gradients, 1 - MOMENTUM)
            direction = orthogonalize(gradients.lerp(momentum, MOMENTUM))
            # This scale gives the update the size of AdamW's, so both share one learning rate.
            scale = 0.2 * max(direction.shape[1:]) ** 0.5
            updates = (scale * direction + WEIGHT_DECAY * torch.stack(group)) * self.learning_rate
            torch._foreach_sub_(group, list(updates.contiguous().unbind()))

    def get_state(self) -> list[Tensor]:
        """Return the tensors that a checkpoint needs. They exist after the first step."""
        adam_state = [tensor for state in self.adam.state.values() for tensor in state.values()]
        return [*self.parameters, *self.momenta, *adam_state]
