"""Connects the `separator` node to the trainer: loads the recordings, and packs the result."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from avflow import Array, Audio, AvflowError, Many

from .fitting import MIN_TRAINING_SECONDS, convert_to_float16, interpolate_weights
from .onnx_separator import OnnxSeparator
from .separation.mixer import TrainingData
from .separation.network import SeparatorNetwork
from .separation.sampling import SAMPLE_RATE
from .separation.training import Schedule, Trainer

# Training holds this much of each corpus in memory, at 0.35 GB an hour. A larger one is sampled.
MAX_CORPUS_SECONDS = 40 * 3600
CURRICULUM_STEP_COUNT = 2500
MAX_DEFAULT_STEP_COUNT = 1000
GRAPH_PATH = Path(__file__).with_name("separator.onnx")


@dataclass(frozen=True)
class FitOptions:
    personal: bool
    step_count: int | None
    scenes_per_step: int
    learning_rate: float
    thread_count: int
    device: str


def load_recordings(corpus: Many[Audio] | None, rng: np.random.Generator) -> list[Array]:
    """Return the 16 kHz samples of the recordings that are not silent."""
    if not corpus:
        return []
    recordings, total_length = [], 0
    for index in rng.permutation(len(corpus)).tolist():
        samples = corpus[index].resample(SAMPLE_RATE).samples
        if samples.any():
            recordings.append(samples)
            total_length += len(samples)
        if total_length > MAX_CORPUS_SECONDS * SAMPLE_RATE:
            break
    return recordings


def fit_network(
    audio: Many[Audio],
    corpora: Mapping[str, Many[Audio] | None],
    initial: OnnxSeparator | None,
    options: FitOptions,
    rng: np.random.Generator,
    checkpoint_directory: Path,
) -> OnnxSeparator:
    """Train from `initial`, or from random weights. `separator.fit` describes the arguments."""
    speech = load_recordings(audio, rng)
    speech_seconds = sum(map(len, speech)) / SAMPLE_RATE
    if speech_seconds < MIN_TRAINING_SECONDS:
        raise AvflowError(
            f"'audio' must hold at least {MIN_TRAINING_SECONDS} s of speech, "
            f"got {speech_seconds:.0f} s"
        )
    recordings = {name: load_recordings(corpus, rng) for name, corpus in corpora.items()}
    talkers = recordings.pop("talkers")
    if options.personal:
        # Joined, so that short clips do not repeat within a scene.
        target_speech = [np.concatenate(speech)]
        data = TrainingData(talkers or target_speech, target_speech=target_speech, **recordings)
    else:
        data = TrainingData(speech + talkers, **recordings)

    default_step_count = min(MAX_DEFAULT_STEP_COUNT, 60 + round(speech_seconds / 2))
    schedule = Schedule(
        step_count=options.step_count or default_step_count,
        scenes_per_step=options.scenes_per_step,
        learning_rate=options.learning_rate,
        curriculum_step_count=0 if initial else CURRICULUM_STEP_COUNT,
        seed=int(rng.integers(2**31)),
    )
    torch.set_num_threads(options.thread_count)
    torch.manual_seed(schedule.seed)
    network = SeparatorNetwork()
    if initial:
        network.load_state_dict({name: torch.tensor(w) for name, w in initial.weights.items()})
    graph = initial.graph if initial else GRAPH_PATH.read_bytes()
    trainer = Trainer(network, schedule.scenes_per_step, options.device)
    trainer.train(data, schedule, checkpoint_directory / "separator.pt")

    weights = {name: w.detach().cpu().numpy() for name, w in network.named_parameters()}
    if initial and options.personal:
        weights = interpolate_weights(weights, initial.weights, speech_seconds)
    return OnnxSeparator(graph, convert_to_float16(weights))
