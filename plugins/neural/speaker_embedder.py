"""Train the network of the speaker embedding stage."""

from itertools import chain
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Ge

from avflow import Audio, File, Many, node

STATISTICS_BATCH_COUNT = 100


@node(requires="avflow[train]")
def speaker_embedder(
    audio: Many[Audio],
    noise: Many[Audio],
    music: Many[Audio] | None = None,
    *,
    rng: np.random.Generator,
    checkpoint: Path,
    steps: Annotated[int, Ge(1)] = 1800,
    threads: Annotated[int, Ge(1)] = 1,
) -> File:
    """Train a network for `sync.speaker_embeddings`, as an ONNX file. It needs the `train` extra.

    Each recording of `audio` holds one speaker, who is in no other.

    threads: the number of CPU threads, of which two are useful. It does not change the result.
    """
    import torch

    from .speaker_network import export_embedder
    from .speaker_training import ExampleSampler, SpeakerClassifier
    from .training import train_network

    sampler = ExampleSampler(audio, chain(noise, music or []))
    seed = int(rng.integers(2**32))
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        classifier = SpeakerClassifier(len(audio))
    train_network(
        classifier,
        lambda classifier, rng: classifier(*sampler.sample_batch(rng)),
        step_count=steps,
        learning_rate=0.005,
        seed=seed,
        checkpoint_path=checkpoint / "speaker_embedder.pt",
        batches_per_step=2,
        thread_count=threads,
    )
    # The threads have updated the running statistics of batch normalization in any order.
    batches = (sampler.sample_batch(rng) for _ in range(STATISTICS_BATCH_COUNT))
    torch.optim.swa_utils.update_bn(batches, classifier.network)
    return File(".onnx", export_embedder(classifier.network))
