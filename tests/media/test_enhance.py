"""The outputs and options of `enhance`. The model of the fixture `halving` halves its input."""

from pathlib import Path

import av
import numpy as np
import pyloudnorm
import pytest
from scipy.signal import resample

import avflow
from avflow import Audio
from avflow_plugins import metrics


def read_video_packets(name):
    """Return the content and the timestamp of each packet."""
    with av.open(name) as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
        return [(bytes(packet), round(packet.pts * packet.time_base, 3)) for packet in packets]


@pytest.mark.parametrize(
    ("sample_rate", "channel_count"), [(8000, 1), (16000, 1), (44100, 2), (96000, 2)]
)
def test_output_keeps_audio_format_and_video_packets(
    halving, write_media, read_samples, bandpass, sample_rate, channel_count
):
    length = round(2.6 * sample_rate)
    noise = np.random.default_rng(0).normal(0, 0.1, (channel_count, length))
    noise = bandpass(noise, sample_rate, 0, 7000) * np.hanning(length) ** 0.2
    write_media("in.mkv", noise, sample_rate, has_video=True)

    result = halving("in.mkv", "-o", "out.mkv")

    assert result.code == 0
    assert result.err == ""
    output = read_samples("out.mkv", sample_rate)
    assert output.shape == noise.shape
    assert np.abs(output - noise / 2).max() < 0.02
    assert read_video_packets("out.mkv") == read_video_packets("in.mkv")


@pytest.mark.parametrize(
    ("sample_rate", "channel_count"), [(16000, 1), (44100, 1), (44100, 2), (48000, 2)]
)
@pytest.mark.parametrize(
    "codec_and_suffix",
    "libmp3lame.mp3 libmp3lame.avi libmp3lame.mp4 aac.m4a aac.ts flac.flac pcm_s24le.mov "
    "pcm_s16be.aiff alac.mov mp2.mpg pcm_f32le.wav wavpack.mkv".split(),
)
def test_output_is_time_aligned_for_each_codec_and_container(
    halving, write_media, read_samples, speech, codec_and_suffix, sample_rate, channel_count
):
    codec, suffix = codec_and_suffix.split(".")
    samples = [speech.resample(sample_rate).samples] * channel_count
    write_media(f"in.{suffix}", samples, sample_rate, codec)

    assert halving(f"in.{suffix}", "-o", f"out.{suffix}").code == 0

    original = read_samples(f"in.{suffix}", sample_rate)
    output = read_samples(f"out.{suffix}", sample_rate)
    assert len(output) == channel_count
    assert abs(output.shape[1] - original.shape[1]) < 0.08 * sample_rate
    original, output = original[0, : 2 * sample_rate], output[0, : 2 * sample_rate]
    assert original @ output / (original @ original) == pytest.approx(0.5, abs=0.04)


def test_lossy_audio_beside_video_is_time_aligned(halving, write_media, read_samples, speech):
    samples = speech.resample(48000).samples
    write_media("in.mp4", [samples], 48000, "aac", has_video=True)

    assert halving("in.mp4", "-o", "out.mp4").code == 0

    original = Audio(read_samples("in.mp4", 48000)[0], 48000)
    output = Audio(read_samples("out.mp4", 48000)[0], 48000)
    assert abs(len(output) - len(samples)) < 1024
    assert metrics.si_sdr(output, original) > 15


def test_long_file_has_no_artifacts_at_chunk_boundaries(
    halving, write_media, read_samples, bandpass
):
    noise = bandpass(np.random.default_rng(0).normal(0, 0.1, (1, 22050 * 190)), 22050, 0, 7000)

    assert halving(write_media("in.flac", noise, 22050), "-o", "out.wav").code == 0

    errors = np.abs(read_samples("out.wav", 22050) - noise / 2)[0, 50:-50]
    assert np.flatnonzero(errors > 0.02).tolist() == []


def test_long_file_output_does_not_depend_on_job_count(write_media, speech):
    samples = np.tile(resample(speech.samples, 2 * len(speech)), 55)
    mixture = samples + np.random.default_rng(0).normal(0, 0.01, len(samples))
    write_media("long.flac", [mixture], 32000)

    avflow.enhance("long.flac", "serial.wav", jobs=1)
    avflow.enhance("long.flac", "parallel.wav", jobs=2)

    serial = avflow.open_audio("serial.wav")
    assert serial.duration > 120
    assert np.array_equal(avflow.open_audio("parallel.wav").samples, serial.samples)


def test_float_samples_above_full_scale_are_not_clipped(halving, write_media, read_samples, speech):
    samples = 8 * speech.samples / np.abs(speech.samples).max()

    result = halving(write_media("in.wav", [samples], 16000, "pcm_f32le"), "-o", "out.wav")

    assert np.allclose(read_samples("out.wav", 16000), samples / 2)
    assert "clipped" not in result.err


def test_audio_much_shorter_than_video_is_reported(halving, write_media, speech):
    write_media("in.mkv", [speech.samples[:16000]], 16000, has_video=True)

    assert "the audio lasts 1.0 s" in halving("in.mkv", "-o", "out.mkv").err


def test_general_model_removes_rumble(write_media, read_samples, bandpass, speech):
    rumble = bandpass(np.random.default_rng(0).normal(size=len(speech)), 16000, 0, 30)
    rumble *= 0.3 * speech.samples.std() / rumble.std()
    write_media("in.mkv", [speech.samples + rumble], 16000, has_video=True)

    avflow.enhance("in.mkv", "out.wav", jobs=1)

    residual_rumble = bandpass(read_samples("out.wav", 16000)[0], 16000, 0, 30)
    assert residual_rumble.std() < 0.1 * rumble.std()


def test_strength_splits_input_between_output_and_removed(halving, read_samples, clip, speech):
    assert halving(clip, "-o", "out.mkv", "--removed=rest.wav", "--strength=0.5").code == 0

    assert np.allclose(read_samples("out.mkv", 16000)[0], 0.75 * speech.samples, atol=1e-3)
    assert np.allclose(read_samples("rest.wav", 16000)[0], 0.25 * speech.samples, atol=1e-3)


def test_removed_must_differ_from_output(halving, clip):
    result = halving(clip, "-o", "out.wav", "--removed=out.wav")

    assert result.code == 2
    assert "must be different files" in result.err


@pytest.mark.parametrize("target_lufs", [-30, -18])
def test_loudness_target_is_reached_without_clipping(
    halving, write_media, read_samples, speech, target_lufs
):
    samples = speech.resample(48000).samples
    write_media("in.wav", [samples], 48000, "pcm_f32le")

    assert halving("in.wav", "-o", "out.wav", f"--loudness={target_lufs}").code == 0

    output = read_samples("out.wav", 48000)[0]
    lufs = pyloudnorm.Meter(48000).integrated_loudness(output)
    assert lufs == pytest.approx(target_lufs, abs=0.5)
    assert np.abs(output).max() < 0.9
    assert np.corrcoef(samples, output)[0, 1] > 0.8


def test_missing_track_is_reported(halving, clip):
    assert "no audio track 2" in halving(clip, "-o", "out.mkv", "--track=2").err


def test_only_unchanged_earlier_output_is_replaced_without_overwrite(halving, write, clip):
    assert halving(clip, "-o", "out").code == 0
    assert halving(clip, "-o", "out").code == 0

    write("out/in.mkv", "another file")

    assert halving(clip, "-o", "out").code == 2
    assert halving(clip, "-o", "out", "--overwrite").code == 0


@pytest.mark.parametrize("arguments", [["in.mkv"], ["."], ["new/../in.mkv", "--overwrite"]])
def test_input_is_never_overwritten(halving, clip, arguments):
    content = Path(clip).read_bytes()

    assert halving(clip, "-o", *arguments).code == 2
    assert Path(clip).read_bytes() == content


def test_directory_expands_to_its_media_files(halving, write, write_media, speech):
    write("takes/notes.txt", "")
    for name in ("takes/a.mkv", "takes/b.mkv"):
        write_media(name, [speech.samples], 16000)

    assert halving("takes", "-o", "out").out.split() == ["out/a.mkv", "out/b.mkv"]


def test_directory_without_media_files_is_rejected(halving, write):
    write("takes/notes.txt", "")

    assert "contains no media files" in halving("takes", "-o", "out").err
