"""A whole model file as one separator."""

from pathlib import Path

import numpy as np

from avflow import GENERAL_MODEL, Audio, Face, Faces, Features, Lips, Video, node

from ..common.models import load_cached_model


@node(stage="separator", context=8, backend="onnxruntime")
def stored(
    audio: Audio,
    mouth: Video | None = None,
    confidence: Features | None = None,
    faces: Faces | None = None,
    *,
    model: Path = GENERAL_MODEL,
) -> Audio:
    """Apply a model file as `avflow enhance` does. The default is the general model.

    It uses `faces`, or one `mouth`. With neither, it is audio-only.
    """
    if faces and faces.people and mouth is None:
        mouth, confidence = faces.people[0].mouth, faces.people[0].confidence
    if mouth is None:
        frame_count = max(1, round(audio.duration * 25))
        mouth = Video(np.zeros((frame_count, 48, 64), np.uint8), 25, audio.start)
        confidence = Features(np.zeros(frame_count), 25, audio.start)
    visibility = confidence or Features(np.ones(len(mouth)), mouth.rate, mouth.start)
    empty_boxes = visibility.with_values(np.zeros((len(visibility), 3)))
    visible_faces = (
        [Face(mouth, visibility, empty_boxes, np.zeros(0))] if visibility.values.any() else []
    )
    tracked = {
        "face_tracker": faces or Faces(visible_faces),
        "lip_tracker": Lips(mouth, empty_boxes, visibility),
    }
    return load_cached_model(model).apply("enhance", audio, stages=tracked).resample_like(audio)
