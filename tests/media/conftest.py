"""Fixtures that write and read media files. The content is the synthetic face and voice."""

from pathlib import Path

import av
import numpy as np
import pytest

from avflow.demo.examples import create_example
from avflow.media.audio_encoder import create_audio_frame
from avflow.media.audio_reader import decode_audio


@pytest.fixture(scope="session")
def speech():
    """2.6 s of `Audio` at 16 kHz."""
    return create_example(0)["audio"]


@pytest.fixture(scope="session")
def write_media():
    """A function that encodes (channels, time) samples, and returns the file's name."""

    def write(name, samples, sample_rate, codec="flac", *, has_video=False):
        layout = {1: "mono", 2: "stereo"}[len(samples)]
        options = {"abr": "1", "b": "128k"} if codec == "libmp3lame" else {}
        with av.open(name, "w") as container:
            audio = container.add_stream(codec, rate=sample_rate, layout=layout, options=options)
            if has_video:
                video = container.add_stream("mpeg4", rate=25, width=176, height=176)
                for image in create_example(0)["video"].frames:
                    container.mux(video.encode(av.VideoFrame.from_ndarray(image, format="gray")))
                container.mux(video.encode(None))
            frame = create_audio_frame(np.array(samples), layout, sample_rate)
            frame.pts = 0
            container.mux([*audio.encode(frame), *audio.encode(None)])
        return name

    return write


@pytest.fixture
def clip(write_media, speech):
    """The name of a file that contains `speech` and its video."""
    return write_media("in.mkv", [speech.samples], speech.rate, has_video=True)


@pytest.fixture(scope="session")
def read_samples():
    """A function that decodes a file's default audio track as (channels, time)."""
    return lambda name, sample_rate: np.hstack(list(decode_audio(Path(name), sample_rate)))


@pytest.fixture(scope="session")
def bandpass():
    """A function that applies an ideal band-pass filter along the last axis."""

    def apply_filter(samples, sample_rate, low_hz, high_hz):
        length = samples.shape[-1]
        frequencies = np.fft.rfftfreq(length, 1 / sample_rate)
        is_in_band = (low_hz <= frequencies) & (frequencies < high_hz)
        return np.fft.irfft(np.fft.rfft(samples) * is_in_band, length)

    return apply_filter
