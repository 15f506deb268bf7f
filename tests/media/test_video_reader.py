import av
import numpy as np
import pytest

import avflow


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p", "yuv420p10le", "bgr0"])
@pytest.mark.parametrize("color_range", ["tv", "pc"])
def test_grayscale_frames_match_ffmpeg_conversion(ffmpeg, pixel_format, color_range):
    source = ["-f", "lavfi", "-i", "testsrc2=size=202x114:duration=0.2:rate=25"]
    ffmpeg(*source, "-pix_fmt", pixel_format, "-color_range", color_range, "-c", "ffv1", "x.mkv")
    with av.open("x.mkv") as container:
        expected = [frame.to_ndarray(format="gray") for frame in container.decode(video=0)]
    expected_half_size = np.reshape(expected[0], (57, 2, 101, 2)).mean(axis=(1, 3))

    video = avflow.open_video("x.mkv")

    assert np.abs(video.frames - np.array(expected, int)).max() <= 1
    assert np.abs(next(video.stream(longest_side=101)) - expected_half_size).mean() < 1


def test_file_without_video_stream_gives_black_frames(write_media, speech):
    video = avflow.open_video(write_media("in.flac", [speech.samples], speech.rate))

    assert video.size == (16, 16)
    assert np.array_equal(video.frames, np.zeros((65, 16, 16)))
    assert next(video.stream(colour=True)).shape == (16, 16, 3)


def test_frame_above_size_limit_is_rejected():
    with av.open("large.nut", "w") as container:
        stream = container.add_stream("rawvideo", rate=25, width=8200, height=8200, pix_fmt="gray")
        frame = av.VideoFrame.from_ndarray(np.zeros((8200, 8200), np.uint8), format="gray")
        container.mux([*stream.encode(frame), *stream.encode(None)])

    with pytest.raises(avflow.MediaError, match="8192x8192"):
        next(avflow.open_video("large.nut").stream())
