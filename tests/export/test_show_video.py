"""Videos as MP4 files, as OpenCV reads them."""

import cv2
import numpy as np
import pytest

from avflow import Video
from avflow.export.value_files import write_value

LIPS_GRAPH = """
    avflow: 2
    steps:
      lips: {map: lips.track, in: {video: corpus.video}}
"""


def read_video(path):
    capture = cv2.VideoCapture(str(path))
    frames = []
    while capture.grab():
        frames.append(cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2GRAY))
    return np.array(frames, float), capture.get(cv2.CAP_PROP_FPS)


@pytest.mark.parametrize("step", ["lips", "lips:mouth"])
def test_show_writes_mouth_as_mp4(cli, write, demo, demo_cache, step):
    command = ["show", write("g.yaml", LIPS_GRAPH), f"--corpus={demo}", f"--cache={demo_cache}"]
    command.append("--id=synthetic00")
    assert cli(*command, "lips:mouth", "-j1", "-o", "mouth.npz").code == 0
    assert cli(*command, step, "-j1", "-o", "mouth.mp4").code == 0
    frames, frame_rate = read_video("mouth.mp4")
    expected = np.load("mouth.npz")["frames"]
    assert (frames.shape, frame_rate) == (expected.shape, 25)
    assert np.abs(frames - expected).mean() < 3


def test_mp4_keeps_fractional_rate_and_pads_odd_size(tmp_path):
    levels = np.array([0, 128, 255], np.uint8)
    video = Video(np.tile(levels[:, None, None], (1, 31, 45)), 30000 / 1001)
    write_value(video, tmp_path / "odd.mp4")
    frames, frame_rate = read_video("odd.mp4")
    assert frames.shape == (3, 32, 46)
    assert frame_rate == pytest.approx(video.rate)
    assert frames.mean(axis=(1, 2)) == pytest.approx(levels, abs=3)
