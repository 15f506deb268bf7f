"""Synthesize many faces from a few portraits, by blending, accessories, rotation and lighting."""

from typing import Any

import cv2
import numpy as np

from avflow import Array

from ..common.poses import LANDMARK_REGION, ImagePyramid, make_similarity
from .landmark_warping import (
    deform_elastically,
    mirror_face,
    morph_portrait,
    rotate_pitch,
    rotate_yaw,
    sample_smooth_noise,
)
from .portraits import (
    CANVAS_REGION,
    CANVAS_SIDE,
    COLUMNS,
    LIP_VERTICES,
    ROWS,
    Portrait,
    blur_image,
    compute_mesh_landmarks,
)


class FaceSynthesizer:
    """Draws random faces and backgrounds on the canvas, from each person's portraits."""

    def __init__(self, portraits_by_person: list[list[Portrait]]) -> None:
        self._portraits_by_person = portraits_by_person

    def sample_background(self, rng: np.random.Generator) -> Array:
        """Return a canvas with no face: a part of a frame, or random shapes."""
        if rng.random() >= 0.7:
            return _sample_shapes(rng)
        portrait = self._sample_portrait(rng)
        frame = portrait.background
        is_chest = rng.random() < 0.3
        x, y = rng.random(2) * frame.shape[::-1]
        angle = rng.uniform(-3.2, 3.2) if rng.random() < 0.4 else 0
        pose = make_similarity(x, y, max(frame.shape) * 2 ** rng.uniform(-4.3, -1.3), angle)
        if is_chest:
            x, y, log_scale = rng.normal([0, 1.4, 0], [0.15, 0.35, 0.3])
            pose = portrait.pose @ make_similarity(x, y, np.exp(log_scale))
        return ImagePyramid(frame).extract(CANVAS_REGION, pose).astype(np.float32)

    def sample_face(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return a canvas (128, 128) with a synthetic face, and its landmarks (4, 2)."""
        portrait = self._sample_portrait(rng)
        image = portrait.image
        landmarks = compute_mesh_landmarks(portrait.mesh)
        if rng.random() < 0.7:
            other_image = morph_portrait(self._sample_portrait(rng), portrait)
            image = _blend(image, other_image, (0.5 + sample_smooth_noise(rng, 4)).clip(0, 1))
        image = self._augment_appearance(rng, image, portrait, landmarks)

        depth = portrait.depth * rng.uniform(0.8, 1.3)
        layers = np.dstack([image, depth]).astype(np.float32)
        layers, landmarks = deform_elastically(rng, layers, landmarks)
        if rng.random() < 0.6:
            direction = int(rng.choice([1, -1]))
            layers, landmarks = rotate_pitch(layers, landmarks, rng.uniform(0, 0.5), direction)
        # Yaw is always to the right, so the face is mirrored at random before and after it.
        yaw = rng.uniform(0, 1.2) * (rng.random() < 0.55)
        if rng.random() < 0.5:
            layers, landmarks = mirror_face(layers, landmarks)
        if yaw:
            layers, landmarks = rotate_yaw(layers, landmarks, yaw)
        if rng.random() < 0.5:
            layers, landmarks = mirror_face(layers, landmarks)

        image = np.ascontiguousarray(layers[..., 0])
        for _ in range(rng.poisson(0.35)):
            center, radii = rng.uniform(30, 100, 2), 2 ** rng.uniform(1.5, 4.3, 2)
            image = _blend(image, self.sample_background(rng), _make_ellipse_mask(center, radii))
        return image, landmarks

    def _sample_portrait(self, rng: np.random.Generator) -> Portrait:
        portraits = self._portraits_by_person[rng.integers(len(self._portraits_by_person))]
        return portraits[rng.integers(len(portraits))]

    def _augment_appearance(
        self, rng: np.random.Generator, image: Array, portrait: Portrait, landmarks: Array
    ) -> Array:
        """Randomize the lips, beard, glasses, background, hair, skin tone and lighting."""
        left_eye, right_eye, nose, mouth = landmarks
        skin_mask = np.zeros((CANVAS_SIDE, CANVAS_SIDE), np.float32)
        cv2.fillConvexPoly(skin_mask, cv2.convexHull(portrait.mesh.astype(np.int32)), (1,))
        skin_mask = blur_image(skin_mask, 2)
        lip_radii = np.ptp(portrait.mesh[LIP_VERTICES], axis=0) / 2 + 1
        lip_mask = _make_ellipse_mask(mouth, lip_radii, 0.3)

        image = image * (1 + lip_mask * rng.uniform(-0.35, 0.3))
        if rng.random() < 0.3:
            image = _add_beard(rng, image, nose, mouth, skin_mask, lip_mask)
        if rng.random() < 0.3:
            image = _add_glasses(rng, image, (left_eye, right_eye))
        if rng.random() < 0.5:
            center, radii = (64, rng.uniform(50, 90)), rng.uniform([25, 35], [42, 60])
            head_mask = np.maximum(skin_mask, _make_ellipse_mask(center, radii))
            image = _blend(image, self.sample_background(rng), 1 - head_mask)
        if rng.random() < 0.4:
            image = _add_hair(rng, image)

        relative_brightness = image / (image[50:85, 48:80].mean() + 1) + 0.01
        skin = image * relative_brightness ** rng.uniform(-0.4, 0.7)
        image = _blend(image, skin * 2 ** rng.uniform(-1.2, 0.3), skin_mask)
        y_slope, x_slope = np.gradient(portrait.depth)
        shading = np.tanh(x_slope * rng.normal(0, 0.5) + y_slope * rng.normal(0, 0.4))
        return image * np.exp(0.7 * shading)


def simulate_camera(rng: np.random.Generator, canvas: Array, pose: Array) -> Array:
    """Return the uint8 `LANDMARK_REGION` patch at `pose`, with random exposure, blur and noise."""
    illumination = np.exp(0.2 * sample_smooth_noise(rng, 3)[::2, ::2])
    patch = LANDMARK_REGION.extract(canvas, pose).clip(0) * illumination
    gamma = 2 ** rng.uniform(-0.7, 0.6)
    patch = 128 * (patch / (patch.mean() + 1)) ** gamma
    patch = patch * 2 ** rng.uniform(-1.8, 0.6) + 50 * rng.random() ** 3
    patch = blur_image(patch, 0.3 + 1.2 * rng.random() ** 3)
    noise = rng.standard_normal(patch.shape, np.float32) * 3 * rng.random() ** 3
    return (patch + noise).clip(0, 255).astype(np.uint8)


def _sample_shapes(rng: np.random.Generator) -> Array:
    """Return a canvas of overlapping rectangles and ellipses, with patches of texture."""
    image = np.full((CANVAS_SIDE, CANVAS_SIDE), rng.uniform(0, 255), np.float32)
    for size in np.sort(2 ** rng.uniform(1, 6, rng.integers(5, 60)))[::-1]:
        center = rng.uniform(0, CANVAS_SIDE, 2)
        box: Any = (center, size * 2 ** rng.uniform(-2, 1, 2), rng.uniform(0, 180))
        if rng.random() < 0.5:
            cv2.fillConvexPoly(image, cv2.boxPoints(box).astype(np.int32), (rng.uniform(0, 255),))
        else:
            cv2.ellipse(image, box, (rng.uniform(0, 255),), -1)
    texture = sample_smooth_noise(rng, int(2 ** rng.uniform(2.5, 6))) * 60 * rng.random()
    textured = image + texture * (sample_smooth_noise(rng, 4) > 0)
    return blur_image(textured.clip(0, 255), rng.uniform(0.5, 2))


def _add_beard(
    rng: np.random.Generator,
    image: Array,
    nose: Array,
    mouth: Array,
    skin_mask: Array,
    lip_mask: Array,
) -> Array:
    chin_center = (mouth[0], nose[1] + 17)
    chin_mask = _make_ellipse_mask(chin_center, (rng.uniform(12, 34), 17), 0.25) * skin_mask
    mustache_center = (mouth[0], (nose[1] + mouth[1]) / 2)
    mustache_mask = _make_ellipse_mask(mustache_center, (rng.uniform(9, 14), 4), 0.4)
    mask = np.maximum(chin_mask * (rng.random() < 0.7), mustache_mask) * (1 - lip_mask)
    beard = image.mean() * rng.uniform(0.1, 1.4) * (1 + 0.15 * sample_smooth_noise(rng, 64))
    return _blend(image, beard, mask * rng.uniform(0.4, 1))


def _add_glasses(rng: np.random.Generator, image: Array, eyes: tuple[Array, Array]) -> Array:
    drawing = np.zeros((CANVAS_SIDE, CANVAS_SIDE), np.uint8)
    lens_size = rng.uniform([15, 8], [22, 17])
    # A thickness of -1 fills the lenses, as in sunglasses.
    thickness = rng.choice([1, 1, 2, 2, -1]).item()
    for eye in eyes:
        lens: Any = (eye + np.array([0, 1]), lens_size, 0)
        cv2.ellipse(drawing, lens, (255,), thickness, cv2.LINE_AA)
    mask = blur_image(drawing / 255, 0.5) * rng.uniform(0.4, 0.95)
    return _blend(image, rng.uniform(0, 1) ** 3 * 200, mask)


def _add_hair(rng: np.random.Generator, image: Array) -> Array:
    face_center = (rng.uniform(58, 70), rng.uniform(68, 78))
    face_mask = _make_ellipse_mask(face_center, rng.uniform([21, 28], [30, 42]))
    hair_center = (64, rng.uniform(45, 70))
    mask = _make_ellipse_mask(hair_center, rng.uniform([32, 38], [48, 60])) * (1 - face_mask)
    mask *= np.clip((rng.uniform(45, 130) - ROWS) / 10, 0, 1)
    return _blend(image, rng.uniform(5, 200) * (1 + 0.15 * sample_smooth_noise(rng, 24)), mask)


def _make_ellipse_mask(center: Any, radii: Any, edge_width: float = 0.15) -> Array:
    """Return a soft mask from (x, y) pairs in pixels. `edge_width` is a fraction of the radii."""
    distances = np.hypot((COLUMNS - center[0]) / radii[0], (ROWS - center[1]) / radii[1])
    return np.clip((1 - distances) / edge_width, 0, 1)


def _blend(image: Array, overlay: Array | float, alpha: Array) -> Array:
    return (image + alpha * (overlay - image)).astype(np.float32)
