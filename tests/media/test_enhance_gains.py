"""`enhance --keep` and `enhance --level-speakers`, with a model that halves the audio."""

import numpy as np
import pytest

from avflow.demo.examples import create_example

SAMPLE_RATE = 16000


def test_keep_leaves_segments_unchanged_and_out_of_removed_audio(
    halving, write_media, read_samples
):
    samples = np.random.default_rng(0).normal(0, 0.1, (1, 25 * SAMPLE_RATE)).astype(np.float32)
    write_media("in.wav", samples, SAMPLE_RATE, "pcm_f32le")
    segments = ["--keep=-1.5", "--keep=9-0:11.25", "--keep=0:00:24-", "--keep=1:00-2:00"]

    result = halving("in.wav", "-o", "out.wav", "--removed=removed.wav", *segments)

    assert "--keep starts at 60 s, and the file ends at 25.0 s" in result.err
    output = read_samples("out.wav", SAMPLE_RATE)
    times = np.arange(samples.shape[1]) / SAMPLE_RATE
    is_kept = (times <= 1.5) | ((times >= 9) & (times <= 11.25)) | (times >= 24)
    is_enhanced = ((times > 1.6) & (times < 8.9)) | ((times > 11.35) & (times < 23.9))
    np.testing.assert_array_equal(output[:, is_kept], samples[:, is_kept])
    np.testing.assert_allclose(output[:, is_enhanced], samples[:, is_enhanced] / 2, atol=1e-6)
    assert np.abs(np.diff(output / samples)).max() < 0.01
    removed = read_samples("removed.wav", SAMPLE_RATE)
    np.testing.assert_allclose(output + removed, samples, atol=1e-6)


@pytest.mark.parametrize("segment", ["5", "-", "a-b", "5-2", "3-3", "1-2-3", "nan-4"])
def test_invalid_keep_segment_is_rejected(cli, clip, segment):
    result = cli("enhance", clip, "-o", "out.mkv", f"--keep={segment}")

    assert result.code == 2
    assert "keep" in result.err


@pytest.mark.parametrize("channel_count", [1, 2])
def test_level_speakers_raises_quiet_turn(halving, write_media, read_samples, channel_count):
    speech = create_example(0)["audio"].samples
    channels = np.kron([[1, 0], [0, 10 ** (-22 / 20)]], speech)
    if channel_count == 1:
        channels = channels.sum(axis=0, keepdims=True)
    write_media("in.wav", channels, SAMPLE_RATE, "pcm_s16le")

    assert halving("in.wav", "-o", "out.wav", "--level-speakers").code == 0

    turns = read_samples("out.wav", SAMPLE_RATE).sum(axis=0).reshape(2, -1)
    np.testing.assert_allclose(turns.std(axis=1), speech.std() / 2, rtol=0.06)
