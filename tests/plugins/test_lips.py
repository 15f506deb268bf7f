"""The trackers, on a synthetic face whose mouth opening is known."""

import cv2
import numpy as np
import pytest

from avflow import AvflowError, Pretrained, Video
from avflow.demo.examples import create_example
from avflow_plugins.lips import faces, track, yunet

FRAMES = create_example(0)["video"].frames
MOUTH_OPENING = (FRAMES[:, 108:140, 68:108] < 70).sum(axis=(1, 2))
BACKGROUND = 95
CUT_INDEX = 30
# Each maps a frame index to the face's angle in degrees, its scale and its x offset in pixels.
MOTIONS = {
    "still": lambda index: (0, 1, 200),
    "rotated": lambda index: (24, 1.3, 200),
    "moving": lambda index: (18 * np.sin(index / 9), 1 + index / 130, 100 + 4 * index),
    "cut": lambda index: (0, 1, 60) if index < CUT_INDEX else (0, 1.6, 360),
}


def assert_crop_tracks_mouth(lips, frames=slice(None)):
    dark_pixel_counts = (lips.mouth.frames[:, 8:40, 8:56] < 70).sum(axis=(1, 2))
    assert np.corrcoef(dark_pixel_counts[frames], MOUTH_OPENING[frames])[0, 1] > 0.95
    assert lips.confidence.values[frames].all()


def render_motion(name):
    frames = []
    for index, frame in enumerate(FRAMES):
        angle, scale, x = MOTIONS[name](index)
        transform = cv2.getRotationMatrix2D((88, 88), angle, scale)
        transform[:, 2] += (x, 90)
        frames.append(cv2.warpAffine(frame, transform, (640, 360), borderValue=BACKGROUND))
    return np.array(frames)


@pytest.mark.parametrize("motion", MOTIONS)
def test_crop_tracks_mouth_under_motion(motion):
    lips = track(Video(render_motion(motion), 25))
    assert_crop_tracks_mouth(lips, slice(CUT_INDEX))
    assert_crop_tracks_mouth(lips, slice(CUT_INDEX, None))


def test_track_resumes_after_blank_frames_and_reports_gap():
    frames = FRAMES.copy()
    frames[:12] = frames[20:35] = 128
    with pytest.warns(UserWarning, match="no face at 0.8-1.4 s"):
        lips = track(Video(frames, 25))
    assert np.flatnonzero(lips.confidence.values == 0).tolist() == [*range(12), *range(20, 35)]
    assert_crop_tracks_mouth(lips, slice(35, None))


@pytest.fixture
def listener_and_speaker():
    listener = np.repeat(FRAMES[:1], len(FRAMES), axis=0)
    return Video(np.concatenate([listener, FRAMES], axis=2), 25)


def test_track_selects_speaking_face_by_default(listener_and_speaker):
    with pytest.warns(UserWarning, match="tracking face 2 from the left"):
        lips = track(listener_and_speaker)
    assert_crop_tracks_mouth(lips)


def test_track_selects_requested_face(listener_and_speaker):
    assert track(listener_and_speaker, face=1).mouth.frames.std(axis=0).max() < 2


def test_faces_joins_tracks_across_cut_with_landmarks_in_frame_pixels():
    frames = render_motion("cut")
    second_shot = frames[CUT_INDEX:]
    second_shot[second_shot == BACKGROUND] = 20
    result = faces(Video(np.array([cv2.resize(frame, (1920, 1080)) for frame in frames]), 25))
    (person,) = result.people
    assert result.cuts == [CUT_INDEX / 25]
    assert (person.confidence.values > 0).mean() > 0.95
    mouth_positions = person.points.values[[10, 50], 3]
    assert np.abs(mouth_positions - 3 * np.array([[148, 213], [448, 234]])).max() < 18


@pytest.mark.parametrize("pixels_per_frame", [0, 0.5])
def test_faces_ignores_still_portrait(pixels_per_frame):
    shifts = (pixels_per_frame * np.arange(len(FRAMES))).astype(int)
    portrait = np.array([np.roll(FRAMES[0], shift, axis=1) for shift in shifts])
    (person,) = faces(Video(np.concatenate([portrait, FRAMES], axis=2), 25)).people
    assert person.points.values[:, :, 0].min() > FRAMES.shape[2]


def test_yunet_rejects_invalid_model_file(write):
    with pytest.raises(AvflowError, match="not a YuNet model"):
        yunet(Video(FRAMES, 25), model=Pretrained(write("x.onnx", "text")))
