"""`enhance` with a model that halves the audio, and a plugin that labels fixed segments."""

import numpy as np
import pytest

import avflow
from avflow.inference import session

SAMPLE_RATE = 16000
PLUGIN = """
from avflow import Audio, Labels, node

SEGMENTS = Labels([("music", 1, 9), ("background", 2, 8), ("music", 11, 13)])

@node(stage="segment_detector")
def fixed(mixture: Audio) -> Labels:
    return SEGMENTS.slice(mixture.start, mixture.end)

@node(stage="segment_filter")
def invalid(estimate: Audio) -> Audio:
    return Audio(estimate.samples * float("nan"), estimate.rate, estimate.start)
"""


@pytest.fixture
def enhance_noise(halving, write, write_media, read_samples, monkeypatch):
    """A function that returns the command's result, and the gain between two times."""
    monkeypatch.setattr(session, "CHUNK_DURATION", 5.0)
    samples = np.random.default_rng(0).normal(0, 0.1, (1, 15 * SAMPLE_RATE)).astype(np.float32)
    write_media("in.wav", samples, SAMPLE_RATE, "pcm_f32le")
    plugin_options = f"--plugin={write('lab.py', PLUGIN)}", "--set=segments.map=lab.fixed"

    def measure_gain(start, end):
        rows = slice(int(start * SAMPLE_RATE), int(end * SAMPLE_RATE))
        return read_samples("out.wav", SAMPLE_RATE)[0, rows].std() / samples[0, rows].std()

    return lambda *options: (
        halving("in.wav", "-o", "out.wav", *plugin_options, *options),
        measure_gain,
    )


def test_background_segment_has_one_gain_and_one_note_across_chunks(enhance_noise):
    result, measure_gain = enhance_noise("--keep=12-")

    assert "music was removed at 1.0-9.0 s, 11.0-12.0 s;" in result.err
    for start in (2, 4.5, 7):
        assert measure_gain(start, start + 1) == pytest.approx(0.001, rel=0.1)
    assert measure_gain(8.2, 11.8) == pytest.approx(0.5, rel=0.01)


def test_keep_music_leaves_music_segments_unchanged(enhance_noise, read_samples):
    result, measure_gain = enhance_noise("--keep=music", "--removed=removed.wav")

    assert "music was kept at 1.0-9.0 s, 11.0-13.0 s" in result.err
    assert "music was removed" not in result.err
    assert measure_gain(1, 9) == measure_gain(11, 13) == 1
    assert measure_gain(9.2, 10.8) == pytest.approx(0.5, rel=0.01)
    assert not read_samples("removed.wav", SAMPLE_RATE)[0, SAMPLE_RATE : 9 * SAMPLE_RATE].any()


def test_non_finite_segment_filter_result_fails_file(enhance_noise):
    result, _ = enhance_noise("--set=segment_filter.map=lab.invalid")

    assert result.code == 1
    assert "segment_filter: 'lab.invalid' returned NaN" in result.err


def test_unknown_keep_name_is_rejected(clip):
    with pytest.raises(avflow.UsageError, match="got 'speech'"):
        avflow.enhance(clip, "out.wav", keep="speech")
