"""`enhance --sound` on a video that has no audio stream."""

import numpy as np
import pytest
from scipy.io import wavfile

import avflow


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_silent_video_gets_the_enhanced_recording(halving, ffmpeg, demo, suffix):
    source_path = demo.with_name("synthetic00.mkv")
    ffmpeg("-i", source_path, "-an", "-c:v", "libx264", f"silent{suffix}")
    samples = avflow.open_audio(source_path).samples
    wavfile.write("mixed.wav", 16000, samples)
    result = halving(f"silent{suffix}", "--sound=mixed.wav", "-o", f"out{suffix}")
    assert result.code == 0, result.err
    assert "assumed to start with it" in result.err

    output = avflow.open_audio(f"out{suffix}").samples
    assert len(output) == pytest.approx(len(samples), abs=1024)
    error = output[: len(samples)] - samples / 2
    assert np.std(error) < 0.05 * np.std(samples)
    frames = avflow.open_video(f"silent{suffix}").frames
    assert np.array_equal(avflow.open_video(f"out{suffix}").frames[: len(frames)], frames)
