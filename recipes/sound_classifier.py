"""Train the network of `post.detect_segments` on the output of `sound_data.py`.

    python recipes/sound_classifier.py DATA.npz plugins/post/sound_classifier.onnx

Examples are mixed as band powers, which add for uncorrelated signals.
"""

import argparse
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import nn

from avflow_plugins.common.filters import close_gaps, dilate_mask
from avflow_plugins.neural.export import strip_metadata
from avflow_plugins.neural.muon import Muon
from avflow_plugins.post.sound_classifier import BAND_COUNT, CLASS_NAMES, compress_powers

FRAME_COUNT, BATCH_SIZE = 200, 24
STEP_COUNT, WARMUP_STEP_COUNT, LEARNING_RATE = 3400, 50, 0.008
CHANNEL_COUNT = 64
# Each collection's probability of being in an example, and the range of its level in dB.
COLLECTIONS = {
    "speech": (0.45, (-8, 0)),
    "vocal": (0.27, (-10, 0)),
    "music": (0.38, (-20, 4)),
    "noise": (0.7, (-35, 0)),
    "babble": (0.12, (-25, -3)),
}
# A class is present at this ratio to the other sounds or above. Below it, the loss ignores it.
MIN_RATIOS_DB = {"speech": -10, "vocal": -4, "music": -22}
EQUALIZER_BASIS = np.cos(np.outer(np.arange(1, 6), np.linspace(0, np.pi, BAND_COUNT)))

rng = np.random.default_rng(0)


class SoundNetwork(nn.Module):
    """Convolutions over time and frequency, and then over 1.4 s on either side."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs, size, stride in (
            (1, 16, 5, (2, 2)),
            (16, 32, 3, (1, 2)),
            (32, 32, 3, (1, 2)),
        ):
            convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
        self.encoder = nn.Sequential(*layers, nn.Conv2d(32, CHANNEL_COUNT, (1, BAND_COUNT // 8)))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(CHANNEL_COUNT, CHANNEL_COUNT, 3, padding=dilation, dilation=dilation),
                nn.BatchNorm1d(CHANNEL_COUNT),
                nn.ReLU(),
            )
            for dilation in (1, 2, 4, 8, 16)
        )
        self.output = nn.Conv1d(CHANNEL_COUNT, len(CLASS_NAMES), 1)

    def forward(self, powers: torch.Tensor) -> torch.Tensor:
        """Map (batch, frames, BAND_COUNT) to logits (batch, frames / 2, classes)."""
        hidden = self.encoder(powers[:, None])[..., 0]
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.output(hidden).transpose(1, 2)


def sample_equalizer(deviation: float) -> np.ndarray:
    return np.exp(rng.normal(0, deviation, len(EQUALIZER_BASIS)) @ EQUALIZER_BASIS)


def sample_source(clips: list[np.ndarray], collection: str) -> tuple[np.ndarray, np.ndarray]:
    """Return an excerpt's powers (FRAME_COUNT, BAND_COUNT), and whether each frame is active."""
    clip = clips[rng.integers(len(clips))]
    clip = clip[np.arange(0, len(clip), rng.uniform(0.85, 1.2)).astype(int) % len(clip)]
    length = FRAME_COUNT
    if rng.random() < (0.5 if collection == "speech" else 0.25):
        length = rng.integers(20 if collection == "speech" else 50, FRAME_COUNT)
    offset = rng.integers(max(1, len(clip) - length))
    excerpt = clip[offset : offset + length] * sample_equalizer(0.5)
    frame_powers = excerpt.sum(axis=1)
    is_active = frame_powers > 0.003 * frame_powers.max()

    start = rng.choice(
        [0, FRAME_COUNT - len(excerpt), rng.integers(FRAME_COUNT - len(excerpt) + 1)]
    )
    padding = (start, FRAME_COUNT - len(excerpt) - start)
    level = frame_powers @ is_active / max(1, is_active.sum()) + 1e-20
    powers = np.pad(excerpt / level, (padding, (0, 0)))
    is_active = close_gaps(np.pad(is_active, padding), 51 if collection == "music" else 15)
    return powers, dilate_mask(is_active, 3)


def sample_example(clips: dict[str, list[np.ndarray]]) -> tuple[np.ndarray, ...]:
    """Return a mixture's network input, and the labels and loss weights of its frames."""
    names = [name for name, (probability, _) in COLLECTIONS.items() if rng.random() < probability]
    sources = {}
    for name in names or ["noise"]:
        powers, is_active = sample_source(clips[name], name)
        sources[name] = powers * 10 ** (rng.uniform(*COLLECTIONS[name][1]) / 10), is_active
    mixture = sum(powers for powers, _ in sources.values())

    labels = np.zeros((FRAME_COUNT, len(CLASS_NAMES)), np.float32)
    weights = np.ones_like(labels)
    for index, name in enumerate(CLASS_NAMES):
        if name in sources:
            powers, is_active = sources[name]
            labels[:, index] = is_active
            own_power = powers[is_active].sum()
            other_power = mixture[is_active].sum() - own_power
            weights[is_active, index] = own_power > other_power * 10 ** (MIN_RATIOS_DB[name] / 10)

    if rng.random() < 0.6:
        noise_floor = sample_equalizer(1.0) * rng.standard_gamma(3, mixture.shape, np.float32)
        mixture += noise_floor * mixture.mean() * 10 ** rng.uniform(-5.5, -2.5)
    if rng.random() < 0.2:
        mixture[:, rng.integers(46, BAND_COUNT) :] *= 1e-5
    level = mixture.mean() * 10 ** rng.uniform(-0.4, 0.8)
    return compress_powers(mixture, level), labels[::2], weights[::2]


def train_network(clips: dict[str, list[np.ndarray]], step_count: int) -> SoundNetwork:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    network = SoundNetwork().to(memory_format=torch.channels_last)
    matrices = [x for x in network.parameters() if x.ndim > 1 and len(x) >= 32]
    others = [x for x in network.parameters() if x.ndim == 1 or len(x) < 32]
    optimizers = Muon(matrices, ThreadPoolExecutor(1)), torch.optim.Adam(others)
    losses = []
    for step in range(1, step_count + 1):
        examples = [sample_example(clips) for _ in range(BATCH_SIZE)]
        inputs, labels, weights = (torch.tensor(np.array(x)) for x in zip(*examples, strict=True))
        loss = nn.functional.binary_cross_entropy_with_logits(network(inputs), labels, weights)
        network.zero_grad()
        loss.backward()
        for optimizer in optimizers:
            schedule = min(step / WARMUP_STEP_COUNT, 1.01 - step / step_count)
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * schedule
            optimizer.step()
        losses.append(loss.item())
        if step % 200 == 0:
            print(f"step {step}: loss {np.mean(losses[-200:]):.3f}", flush=True)
    return network.eval().to(memory_format=torch.contiguous_format)


def export_network(network: SoundNetwork, path: Path) -> None:
    program = torch.onnx.export(
        network,
        (torch.zeros(1, FRAME_COUNT, BAND_COUNT),),
        dynamic_shapes=({1: torch.export.Dim.DYNAMIC},),
        verbose=False,
    )
    path.write_bytes(strip_metadata(program.model_proto).SerializeToString())


def load_clips(path: Path) -> dict[str, list[np.ndarray]]:
    clips = defaultdict(list)
    for name, powers in np.load(path).items():
        clips[name.partition("_")[0]].append(powers)
    return clips


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_path", type=Path)
    parser.add_argument("output_path", type=Path)
    arguments = parser.parse_args()
    network = train_network(load_clips(arguments.data_path), STEP_COUNT)
    export_network(network, arguments.output_path)


if __name__ == "__main__":
    main()
