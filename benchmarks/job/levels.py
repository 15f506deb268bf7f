"""A job that trains on audio, with nodes that cost little more than decoding it."""

from dataclasses import dataclass

from avflow import Audio, Many, node


@node
def measure(audio: Audio) -> float:
    return float(audio.samples.std())


@node
@dataclass(frozen=True)
class center:
    mean: float

    @classmethod
    def fit(cls, level: Many[float]) -> center:
        return cls(sum(level) / len(level))

    def __call__(self, level: float) -> float:
        return level - self.mean
