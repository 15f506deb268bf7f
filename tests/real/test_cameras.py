"""`enhance` on imitations of the files of cameras and recorders, verified with ffprobe."""

from pathlib import Path

import numpy as np
import pytest

import avflow
from avflow_plugins import metrics

pytestmark = [pytest.mark.xdist_group("cameras"), pytest.mark.filterwarnings("ignore::UserWarning")]

FILES = """
avchd_ac3.MTS avchd_lpcm.MTS avchd_lpcm2.m2ts bwf_timecode.wav channels_change.ts chrome_h264.webm
edit_list.mp4 float_over.wav gopro_telemetry.mp4 iphone_hdr.mov iphone_hdr.mp4 iphone_spatial.mov
mono_tracks.mxf obs_mic_second.mkv phone_tags.mov prores_4444.mov prores_timecode.mov
rate_changes.mp3 rf64.wav size_changes.webm sony_xavc.MP4 sound_gap.ts stereo.mp3 stereo_mp3.avi
""".split()
EXPECTED_NOTES = {
    "channels_change.ts": "has 6 channels",
    "gopro_telemetry.mp4": "stream 3 (data) is left out",
    "iphone_hdr.mov": "Dolby Vision",
    "iphone_spatial.mov": "stream 3 (audio) is left out",
    "mono_tracks.mxf": "track 1 and 2 of 4",
    "obs_mic_second.mkv": "track 2 of 2",
}
FILES_WHOSE_STREAMS_CHANGE = ("channels_change.ts", "iphone_hdr.mov", "obs_mic_second.mkv")
TAGS = "timecode,time_reference,comment,encoded_by,title,com.apple.quicktime.model"
PROBED_SECTIONS = (
    "stream=codec_name,profile,channels",
    f"stream_tags={TAGS}",
    f"format_tags={TAGS}",
    "stream_side_data=dv_profile",
)


@pytest.fixture(scope="module")
def input_directory(generate_media):
    return generate_media("make_camera_media.sh")


@pytest.fixture
def probe_streams_and_tags(ffprobe):
    """A function that returns a file's decodable streams, and its container tags."""

    def probe(path):
        info = ffprobe(path, PROBED_SECTIONS)
        streams = [s for s in info["streams"] if s.get("codec_name") not in (None, "bin_data")]
        return streams, info["format"].get("tags", {})

    return probe


@pytest.mark.parametrize("name", FILES)
def test_streams_and_tags_are_kept_or_reported(
    input_directory, halving, probe_streams_and_tags, name
):
    input_path = input_directory / name

    result = halving(input_path, "-o", name)

    assert result.code == 0
    if name in EXPECTED_NOTES:
        assert EXPECTED_NOTES[name] in result.err
    else:
        assert result.err == ""
    if name not in FILES_WHOSE_STREAMS_CHANGE:
        assert probe_streams_and_tags(name) == probe_streams_and_tags(input_path)

    track = 1 if name == "obs_mic_second.mkv" else 0
    original = avflow.open_audio(input_path, track=track).samples
    output = avflow.open_audio(name, track=track).samples
    assert abs(len(output) - len(original)) < 0.04 * 16000
    original, output = original[: len(output)], output[: len(original)]
    assert original @ output / (original @ original) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    ("name", "output_name", "message"),
    [
        ("clock_restarts.ts", "x.ts", "its timestamps restart after 3.0 s"),
        ("prores_4444.mov", "x.ts", "lose the prores stream"),
        ("edit_list.mp4", "x.mkv", "the frames that it hides"),
        ("mono_tracks.mxf", "x.wav", "choose one with --track"),
    ],
)
def test_lossy_remux_fails_without_output(input_directory, halving, name, output_name, message):
    result = halving(input_directory / name, "-o", output_name)

    assert result.code == 1
    assert message in result.err
    assert not Path(output_name).exists()


def test_video_timecode_becomes_wav_time_reference(
    input_directory, halving, probe_streams_and_tags
):
    # The drop-frame timecode 01:12:20;06 has skipped two frame numbers in each of 65 minutes.
    frame_count = (72 * 60 + 20) * 30 + 6 - 2 * 65

    assert halving(input_directory / "prores_timecode.mov", "-o", "x.wav").code == 0

    _, tags = probe_streams_and_tags("x.wav")
    assert int(tags["time_reference"]) == round(frame_count * 1001 / 30000 * 48000)


@pytest.mark.parametrize("name", ["dual_mono.mov", "dual_mono_rival.mov"])
def test_clean_channel_is_unaffected_by_noisy_channel(input_directory, name):
    avflow.enhance(input_directory / name, "x.wav", jobs=1)

    original = avflow.open_audio(input_directory / name, channel=0)
    assert metrics.si_sdr(avflow.open_audio("x.wav", channel=0), original) > 18


def test_only_track_with_speech_is_enhanced(input_directory, ffmpeg):
    inputs = ["-f", "lavfi", "-i", "sine=440:d=3", "-i", input_directory / "stereo.mp3"]
    ffmpeg(*inputs, "-map", "0", "-map", "1", "-c:a", "flac", "in.mka")

    avflow.enhance("in.mka", "out.mka", jobs=1)

    tone, speech = (avflow.open_audio("in.mka", track=track).samples for track in (0, 1))
    assert np.array_equal(avflow.open_audio("out.mka", track=0).samples, tone)
    leading_noise = avflow.open_audio("out.mka", track=1).samples[:4000]
    assert leading_noise.std() < speech[:4000].std() / 3
