"""The network that locates a face's landmarks and classifies a patch as a face, and its loss."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from avflow import Array

from ..common.poses import (
    LANDMARK_REGION,
    estimate_pose,
    make_similarity,
    normalize_landmark_patches,
    transform_points,
)
from .landmark_synthesis import FaceSynthesizer, simulate_camera
from .portraits import CANVAS_REGION

# A batch has this many faces and backgrounds, each at this many poses.
FACE_COUNT = 13
BACKGROUND_COUNT = 7
POSES_PER_CANVAS = 3
HEATMAP_SIDE = 16
# The weights of the eyes, the nose and the mouth in the position loss.
LANDMARK_WEIGHTS = [0.8, 0.8, 0.6, 1.8]


def _make_block(
    input_channels: int, output_channels: int, stride: int = 1, dilation: int = 1
) -> nn.Module:
    convolution = nn.Conv2d(
        input_channels, output_channels, 3, stride, padding=dilation, dilation=dilation, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(output_channels), nn.ReLU())


class LandmarkNetwork(nn.Module):
    """Predicts a heatmap for each landmark, which needs far less data than direct regression."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            _make_block(1, 16, stride=2), _make_block(16, 32, stride=2), _make_block(32, 32)
        )
        self.coarse = nn.Sequential(
            _make_block(32, 48, stride=2), _make_block(48, 48), _make_block(48, 32, dilation=2)
        )
        self.maps = nn.Sequential(_make_block(32, 16), nn.Conv2d(16, 4, 1))
        self.verdict = nn.Sequential(_make_block(32, 32, stride=2), nn.Flatten(), nn.Linear(512, 1))

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Run on normalized patches (batch, 1, 64, 64).

        Returns:
            The landmarks in pixels (batch, 4, 2), the log odds of a face (batch,), and the
            heatmaps' log probabilities (batch, 4, HEATMAP_SIDE**2).
        """
        fine = self.fine(patches)
        coarse = self.coarse(fine)
        heatmaps = self.maps(fine + functional.interpolate(coarse, scale_factor=2)).flatten(2)
        landmarks = heatmaps.softmax(2) @ _compute_cell_positions()
        return landmarks, self.verdict(coarse)[:, 0], heatmaps.log_softmax(2)


def _compute_cell_positions() -> Tensor:
    """Return each heatmap cell's x and y in patch pixels: (HEATMAP_SIDE**2, 2)."""
    cells = np.indices((HEATMAP_SIDE, HEATMAP_SIDE), np.float32).reshape(2, -1)
    rows, columns = cells * LANDMARK_REGION.width / HEATMAP_SIDE
    return torch.from_numpy(np.column_stack([columns, rows]))


def compute_landmark_loss(
    network: nn.Module, synthesizer: FaceSynthesizer, rng: np.random.Generator
) -> Tensor:
    """Return the loss on one synthesized batch."""
    patches, reference_landmarks = _sample_batch(synthesizer, rng)
    inputs = torch.from_numpy(normalize_landmark_patches(patches))
    landmarks, log_odds, log_heatmaps = network(inputs)
    references = torch.tensor(reference_landmarks, dtype=torch.float32)
    positive_count = len(references)

    errors = (landmarks[:positive_count] - references).norm(dim=2)
    position_loss = (errors * torch.tensor(LANDMARK_WEIGHTS)).mean()
    squared_distances = (references[:, :, None] - _compute_cell_positions()).square().sum(3)
    reference_heatmaps = (-squared_distances / 12).softmax(2)
    heatmap_loss = -(reference_heatmaps * log_heatmaps[:positive_count]).sum(2).mean()
    is_face = (torch.arange(len(log_odds)) < positive_count).float()
    face_loss = functional.binary_cross_entropy_with_logits(log_odds, is_face, weight=2 - is_face)
    return 0.5 * position_loss + heatmap_loss + 3 * face_loss


def _sample_batch(synthesizer: FaceSynthesizer, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return patches (batch, 64, 64) with the faces first, and their landmarks (faces, 4, 2)."""
    positives, negatives, patch_landmarks = [], [], []
    for index in range(FACE_COUNT):
        canvas, landmarks = synthesizer.sample_face(rng)
        face_pose = estimate_pose(landmarks)
        for _ in range(POSES_PER_CANVAS):
            pose = face_pose @ _sample_pose_error(rng)
            positives.append(simulate_camera(rng, canvas, pose))
            canvas_to_patch = np.linalg.inv(pose @ LANDMARK_REGION.patch_to_face)
            patch_landmarks.append(transform_points(landmarks, canvas_to_patch))
        if index < BACKGROUND_COUNT:
            negatives.append(simulate_camera(rng, canvas, face_pose @ _sample_misalignment(rng)))

    centered_pose = np.linalg.inv(CANVAS_REGION.patch_to_face)
    for index in range(BACKGROUND_COUNT):
        canvas = synthesizer.sample_background(rng)
        if index % 3 == 0:
            # Symmetric objects, such as ties and badges, are common false positives.
            canvas = np.hstack([canvas[:, :64], canvas[:, 63::-1]])
        for _ in range(POSES_PER_CANVAS):
            negatives.append(simulate_camera(rng, canvas, centered_pose @ _sample_pose_error(rng)))
    return np.array(positives + negatives), np.array(patch_landmarks)


def _sample_pose_error(rng: np.random.Generator) -> Array:
    """Return the error of a detector's box, or the smaller error of a tracked pose."""
    magnitude = rng.choice([0.4, 1.0])
    x, y, log_scale, angle = magnitude * rng.normal(0, [0.13, 0.11, 0.22, 0.27]).clip(-0.55, 0.55)
    return make_similarity(x, y, np.exp(log_scale), angle)


def _sample_misalignment(rng: np.random.Generator) -> Array:
    """Return a pose error that makes a face a negative: off center, inverted or magnified."""
    offset = np.exp(1j * rng.uniform(0, 7)) * rng.uniform(0.7, 1)
    off_center = make_similarity(offset.real, offset.imag, 2 ** rng.uniform(-1, 0))
    inverted = make_similarity(0, 0, 1, rng.uniform(1.8, 4.5))
    magnified = make_similarity(offset.real / 3, offset.imag / 3, 0.3)
    return [off_center, off_center, inverted, magnified][rng.integers(4)]
