"""The step `full_band`: its default node above 8 kHz, and replacing that node."""

import re
from pathlib import Path

import numpy as np
import pytest

import avflow

SAMPLE_RATE = 48000
PLUGIN = """
import numpy as np

from avflow import Features, node, note

@node(stage="full_band")
def scale(original: Features, *, gain: float = 0.25) -> Features:
    note("scaled")
    return original.with_values(gain * original.values)

@node(stage="full_band")
def raises(original: Features) -> Features:
    raise ValueError("no")

@node(stage="full_band")
def truncates(original: Features) -> Features:
    return original.with_values(original.values[:5])

@node(stage="full_band")
def returns_nan(original: Features) -> Features:
    return original.with_values(original.values * np.nan)

@node(stage="full_band")
def returns_array(original: Features):
    return original.values

@node(stage="full_band")
def modifies_input(original: Features) -> Features:
    original.values[:] = 0
    return original
"""


def compute_gain_db(output, component):
    """Return the gain with which `component` appears in `output`."""
    return 20 * np.log10(abs(output @ component) / (component @ component))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def low_band(speech):
    """The synthetic speech, which has no content above 8 kHz."""
    return speech.resample(SAMPLE_RATE).samples


@pytest.fixture
def high_band(low_band, bandpass, rng):
    """Frication from 8 to 16 kHz, with the envelope of the speech's fricatives."""
    fricative_power = bandpass(low_band, SAMPLE_RATE, 4000, 8000) ** 2
    envelope = np.convolve(fricative_power, np.ones(480) / 480, "same") ** 0.5
    return bandpass(rng.normal(size=len(low_band)), SAMPLE_RATE, 8000, 16000) * envelope


@pytest.fixture
def enhance_samples(write_media, read_samples):
    """A function that applies the general model to (time,) samples."""

    def enhance(samples, settings=()):
        write_media("in.mkv", [samples], SAMPLE_RATE, has_video=True)
        avflow.enhance("in.mkv", "out.wav", set=settings, jobs=1)
        return read_samples("out.wav", SAMPLE_RATE)[0]

    return enhance


@pytest.mark.parametrize("noise_type", ["tone", "white", "high-passed"])
def test_stationary_noise_above_8_khz_is_suppressed_and_speech_is_kept(
    enhance_samples, low_band, high_band, bandpass, rng, noise_type
):
    times = np.arange(len(low_band)) / SAMPLE_RATE
    noise = {
        "tone": 0.02 * np.sin(2 * np.pi * 11025.3 * times),
        "white": rng.normal(0, 0.003, len(times)),
        "high-passed": bandpass(rng.normal(0, 0.003, len(times)), SAMPLE_RATE, 8500, np.inf),
    }[noise_type]
    clean = low_band + high_band

    output = enhance_samples(clean + noise)

    output, clean, noise = bandpass(np.array([output, clean, noise]), SAMPLE_RATE, 8000, np.inf)
    pause = slice(SAMPLE_RATE // 20, SAMPLE_RATE // 3)
    assert 20 * np.log10(output[pause].std() / noise[pause].std()) < -20
    assert output @ clean > 0
    assert abs(compute_gain_db(output, clean)) < 2


def test_bursts_above_8_khz_are_suppressed_and_speech_is_kept(
    enhance_samples, low_band, high_band, bandpass, rng
):
    clean = low_band + high_band
    is_burst = np.arange(len(clean)) / SAMPLE_RATE % 1 < 0.2
    bursts = rng.normal(0, 0.3 * clean.std(), len(clean)) * is_burst
    bursts = bandpass(bursts, SAMPLE_RATE, 8500, 16000)

    output = enhance_samples(clean + bursts)

    output, clean = bandpass(np.array([output, clean]), SAMPLE_RATE, 8000, np.inf)
    assert compute_gain_db(output, bursts) < -15
    assert output @ clean > 0
    assert abs(compute_gain_db(output, clean)) < 2


def test_fricatives_that_peak_above_8_khz_are_kept(enhance_samples, low_band, high_band):
    frication = 20 * high_band
    scale = 0.9 / np.abs(low_band + frication).max()

    output = enhance_samples(scale * (low_band + frication)) / scale

    assert output @ frication > 0
    assert abs(compute_gain_db(output, frication)) < 1


def test_min_high_band_gain_of_1_keeps_noise_above_8_khz(enhance_samples, low_band):
    tone = 0.02 * np.sin(2 * np.pi * 11000 * np.arange(len(low_band)) / SAMPLE_RATE)

    output = enhance_samples(low_band + tone, {"full_band.with.min_high_band_gain": 1})

    assert abs(compute_gain_db(output, tone)) < 0.1


@pytest.mark.parametrize(("sample_rate", "channel_count"), [(16000, 1), (44100, 2)])
def test_enhance_uses_swapped_node_and_its_parameters(
    halving, write, write_media, read_samples, rng, sample_rate, channel_count
):
    noise = rng.normal(0, 0.1, (channel_count, 16 * sample_rate))
    write_media("in.wav", noise, sample_rate, "pcm_f32le")
    settings = ["--set=full_band.with.gain=0.1", "--set=full_band.map=lab.scale"]

    result = halving("in.wav", "-o", "out.wav", "--plugin", write("lab.py", PLUGIN), *settings)

    assert np.allclose(read_samples("out.wav", sample_rate), 0.1 * noise, atol=1e-6)
    assert result.err.count("in.wav: scaled") == 1


def test_separate_uses_swapped_node(write, read_samples, clip, speech):
    plugins = [write("lab.py", PLUGIN)]

    avflow.separate(clip, "out", set={"full_band.map": "lab.scale"}, plugins=plugins, jobs=1)

    track = read_samples("out/in/person1.wav", 16000)[0]
    assert np.allclose(track, 0.25 * speech.samples, atol=1e-3)


def test_manual_example_upsamples_estimate(root, halving, write, write_media, read_samples, speech):
    (code,) = re.findall(r"(?s)```python\n(.*?)```", (root / "docs/values.md").read_text("utf-8"))
    samples = speech.resample(SAMPLE_RATE).samples
    write_media("in.wav", [samples, 0.5 * samples], SAMPLE_RATE, "pcm_f32le")
    swap = ["--plugin", write("mylab.py", code), "--set=full_band.map=mylab.upsample"]

    assert halving("in.wav", "-o", "out.wav", *swap).code == 0

    half_of_downmix = 0.375 * samples
    assert np.abs(read_samples("out.wav", SAMPLE_RATE) - half_of_downmix).max() < 0.01


@pytest.mark.parametrize(
    ("node_name", "message"),
    [
        ("raises", "raised ValueError: no"),
        ("truncates", "must return the shape (41600, 1), got (5, 1)"),
        ("returns_nan", "returned NaN or infinity"),
        ("returns_array", "must return Features, got ndarray"),
        ("modifies_input", "raised ValueError: assignment destination is read-only"),
    ],
)
def test_faulty_node_fails_the_file_without_output(halving, write, clip, node_name, message):
    swap = ["--plugin", write("lab.py", PLUGIN), f"--set=full_band.map=lab.{node_name}"]

    result = halving(clip, "-o", "out.wav", *swap)

    assert result.code == 1
    assert f"in.mkv: full_band: 'lab.{node_name}' {message}" in result.err
    assert not Path("out.wav").exists()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("full_band.map=post.polish", "'post.polish' is not of the stage full_band"),
        ("full_band.with.max_gian=1", "did you mean 'max_gain'"),
        ("full_band.with.max_gain=0", "parameter 'max_gain'"),
        ("full_band.max_gain=1", "expected full_band.map=NODE or full_band.with.NAME=VALUE"),
    ],
)
def test_invalid_setting_is_a_usage_error(setting, message):
    with pytest.raises(avflow.UsageError, match=re.escape(message)):
        avflow.enhance("in.wav", "out.wav", set=[setting])
