"""Train the face tracker's landmark network."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge

from avflow import File, Many, Video, node

from ..common.poses import LANDMARK_INPUT_NAME
from .landmark_synthesis import FaceSynthesizer
from .portraits import Portrait, extract_portraits


@node(requires="avflow[train]")
def landmarks(
    video: Many[Video],
    mesh: Many[Path],
    *,
    rng: np.random.Generator,
    checkpoint: Path,
    steps: Annotated[int, Ge(1)] = 9000,
) -> File:
    """Train the landmark network of `lips.faces`, as an ONNX file. It needs the `train` extra.

    mesh: a .npy file of FaceMesh's vertices for each video: (frames, 468, 3), as fractions of the
        frame's longer side.
    """
    import torch

    from .export import strip_metadata
    from .landmark_network import LandmarkNetwork, compute_landmark_loss
    from .training import train_network

    portraits: dict[str, list[Portrait]] = {}
    for speaker, clip, path in zip(video.column("speaker"), video, mesh, strict=True):
        portraits.setdefault(speaker, []).extend(extract_portraits(clip, np.load(path)))
    synthesizer = FaceSynthesizer([group for group in portraits.values() if group])
    network: Any = LandmarkNetwork()
    network.to(memory_format=torch.channels_last)
    train_network(
        network,
        lambda network, rng: compute_landmark_loss(network, synthesizer, rng),
        step_count=steps,
        learning_rate=0.006,
        seed=int(rng.integers(2**32)),
        checkpoint_path=checkpoint / "landmarks.pt",
    )
    example_inputs = (torch.zeros(1, 1, 64, 64),)
    program: Any = torch.onnx.export(
        network.eval(), example_inputs, input_names=[LANDMARK_INPUT_NAME], verbose=False
    )
    return File(".onnx", strip_metadata(program.model_proto).SerializeToString())
