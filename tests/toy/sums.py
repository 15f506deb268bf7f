from dataclasses import dataclass
from typing import Any

import numpy as np
from toy_log import log_call

from avflow import Many, node


@node
def total(values: Many[Any]) -> float:
    log_call("total")
    return sum(values)


@node
def distance(value: float, *, to: float = 0.0) -> float:
    return abs(value - to)


@node
def sum_others(value: int, rest: Many[int]) -> int:
    return sum(rest)


@node
def draw(value: int, *, rng: np.random.Generator, offset: float = 0.0) -> float:
    return offset + rng.random()


@node
@dataclass(frozen=True)
class center:
    mean: float

    @classmethod
    def fit(cls, value: Many[int], *, bias: float = 0.0) -> center:
        log_call("fit")
        return cls(sum(value) / len(value) + bias)

    def __call__(self, value: int) -> float:
        return value - self.mean
